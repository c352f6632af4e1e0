"""From a file to the tables in it: the members of archives, and the sheets of workbooks."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO, Any

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service.readers.syntax.blocks import BLOCK_BYTES, Utf8Text
from data_service.readers.syntax.files import File, is_hidden

SMALL_FILE = 16 * 2**20  # Fetched in one request.
DEEPEST_NESTING = 3  # Dataverse sends a zip of zips.
COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
ZIP_START, TAR_START = rb"PK\x03\x04", rb"(?s).{257}ustar(\x00|  \x00)"
ZIP_ENCRYPTED_FLAG = 1
WORKBOOK_MEMBER = "xl/workbook.xml"
DAMAGE = (
    *(zipfile.BadZipFile, gzip.BadGzipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, NotImplementedError),
)

Members = Iterator[tuple[str, IO[bytes]]]


@contextmanager
def unpacked(file: File) -> Iterator[Members]:
    """Give the name and the stream of each table in a file. Taking the next closes a stream."""
    file.check_size(file.size)
    try:
        with _opened(file) as raw:
            yield _members(file, file.url, raw, DEEPEST_NESTING)
    except DAMAGE as error:
        raise InputError(f"{file.url} is damaged or cut short: {error}.") from None
    except OSError as error:
        if str(error) == "Invalid data stream":  # bz2 has no exception type of its own.
            raise InputError(f"{file.url} is damaged: {error}.") from None
        with Folder(file.url).errors("read"):  # Which tells an outage from a wrong request.
            raise


def copy_within_limit(file: File, stream: IO[bytes], target: IO[bytes]) -> None:
    while piece := stream.read(BLOCK_BYTES):
        target.write(piece)
        file.check_size(target.tell())


def _opened(file: File) -> IO[bytes]:
    if file.content is not None:
        return io.BytesIO(file.content)
    filesystem, _ = file.source.locate()
    with Folder(file.url).errors("read"):
        if file.size <= SMALL_FILE:
            return io.BytesIO(filesystem.cat_file(file.path))
        return filesystem.open(file.path)


def _members(file: File, name: str, stream: IO[bytes], depth: int) -> Members:
    """Unpack archives within archives, up to `depth` of them."""
    start = stream.read(tarfile.BLOCKSIZE) if depth else b""
    stream.seek(0)
    for magic, decompressed in COMPRESSIONS.items():
        if re.match(magic, start):
            yield from _members(file, name, decompressed(stream), depth - 1)
            return
    if re.match(ZIP_START, start) and not name.endswith(".ods"):
        yield from _zip_members(file, name, stream, depth)
    elif re.match(TAR_START, start):
        yield from _tar_members(file, name, stream, depth)
    else:
        yield name, stream


def _zip_members(file: File, name: str, stream: IO[bytes], depth: int) -> Members:
    with zipfile.ZipFile(stream) as archive:
        file.check_size(sum(member.file_size for member in archive.infolist()))
        if WORKBOOK_MEMBER in archive.namelist():
            yield from _sheets(file, name, stream)
            return
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            if member.flag_bits & ZIP_ENCRYPTED_FLAG:
                raise InputError(f"{name} needs a password. Unpack it first.")
            if not member.is_dir() and not is_hidden(member.filename.removeprefix("./")):
                with archive.open(member) as inner:
                    yield from _members(file, f"{name}/{member.filename}", inner, depth - 1)


def _tar_members(file: File, name: str, stream: IO[bytes], depth: int) -> Members:
    # Each step back in a compressed stream would decompress it again from its start.
    with TemporaryFile() as copy:
        copy_within_limit(file, stream, copy)
        copy.seek(0)
        with tarfile.open(fileobj=copy, mode="r:") as archive:
            file.check_size(sum(member.size for member in archive))
            for member in sorted(archive, key=lambda member: member.name):
                path = member.name.removeprefix("./")
                inner = archive.extractfile(member) if member.isfile() else None
                if inner and not is_hidden(path):
                    yield from _members(file, f"{name}/{path}", inner, depth - 1)


def _sheets(file: File, name: str, stream: IO[bytes]) -> Members:
    """Give each sheet that has cells as tab-separated text, with a line for each of its rows."""
    from python_calamine import CalamineError, CalamineWorkbook  # A training host may lack it.

    stream.seek(0)
    try:
        workbook = CalamineWorkbook.from_filelike(stream)
        for title in workbook.sheet_names:
            text = Utf8Text()
            for row in workbook.get_sheet_by_name(title).to_python(skip_empty_area=False):
                text.write("\t".join(map(_cell_text, row)).encode() + b"\n")
                file.check_size(text.tell())
            if text.tell():
                text.seek(0)
                yield f"{name}/{title}", text
    except CalamineError as error:
        raise InputError(f"{name} is not a whole workbook: {error}.") from None


def _cell_text(value: object) -> str:
    is_whole = isinstance(value, float) and value.is_integer()  # A sheet has only floats.
    return f"{value:.0f}" if is_whole else re.sub(r"[\t\r\n]", " ", str(value))
