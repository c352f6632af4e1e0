"""From paths, folders and globs to files, and from files to the unpacked streams in them."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from glob import has_magic
from typing import IO, Any

from cluster.common.errors import InputError
from cluster.storage.folder import Folder

SMALL_FILE = 16 * 2**20  # Fetched in one request.
# The limits on what an archive may unpack to.
LARGEST_UNPACKED = 64 * 2**30
ALWAYS_ALLOWED = 256 * 2**20
HIGHEST_RATIO = 200  # Real feeds shrink by a factor under 15.
DEEPEST_NESTING = 3  # Dataverse sends a zip of zips.
GZIP_START = b"\x1f\x8b"
ZIP_START = b"PK\x03\x04"
ZIP_ENCRYPTED_FLAG = 1
DAMAGE = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError)


class NotEventsError(InputError):
    """A file holds no facts. Among other files it is skipped; alone it is refused.

    The message completes the sentence "The file is ...".
    """


@dataclass(frozen=True)
class File:
    """A file that has been listed, but not yet read."""

    source: Folder
    """What the user named, which leads to the file system."""
    path: str
    url: str
    size: int
    stamp: str | None
    """Changes when the file does, so that a known file need not be fetched again."""

    @property
    def limit(self) -> int:
        """The number of bytes that the file may unpack to."""
        return min(max(ALWAYS_ALLOWED, HIGHEST_RATIO * self.size), LARGEST_UNPACKED)

    def check_size(self, unpacked: int) -> None:
        if unpacked > self.limit:
            raise InputError(
                f"{self.url} holds more than {self.limit // 2**20:,} MiB once unpacked. The limit "
                f"is {HIGHEST_RATIO} times a file's size, and {LARGEST_UNPACKED // 2**30} GiB."
            )


def list_files(sources: Iterable[Folder]) -> list[File]:
    """List each file once, in the order of the sources and by name within each."""
    files: dict[str, File] = {}
    for source in sources:
        with source.errors("list"):
            filesystem, path = source.locate()
            found = _entries(filesystem, path)
        if not found:
            raise InputError(f"There is no file at {source}.")
        for name, entry in sorted(found.items()):
            url = name if source.is_local else filesystem.unstrip_protocol(name)
            changed = entry.get("ETag") or entry.get("mtime") or entry.get("updated")
            stamp = f"{url} {entry['size']} {changed}" if changed else None
            files.setdefault(url, File(source, name, url, entry["size"] or 0, stamp))
    return list(files.values())


def find_file(folder: Folder, name: str, present: Sequence[str]) -> str | None:
    """Return the one of the `present` names that is `name` in any letter case."""
    matches = [other for other in present if other.casefold() == name]
    if len(matches) > 1:
        raise InputError(f"{folder} holds both {matches[0]} and {matches[1]}. Keep one.")
    return matches[0] if matches else None


@contextmanager
def unpacked(file: File) -> Iterator[Iterator[tuple[str, IO[bytes]]]]:
    """Give the name and the stream of each table in a file. Taking the next closes a stream."""
    file.check_size(file.size)
    filesystem, _ = file.source.locate()
    try:
        with Folder(file.url).errors("read"):
            if file.size <= SMALL_FILE:
                raw = io.BytesIO(filesystem.cat_file(file.path))
            else:
                raw = filesystem.open(file.path)
        with raw:
            yield _members(file, file.url, raw, DEEPEST_NESTING)
    except DAMAGE as error:
        raise InputError(f"{file.url} is damaged or cut short: {error}.") from None
    except OSError:
        with Folder(file.url).errors("read"):  # Which tells an outage from a wrong request.
            raise


def starts_with(stream: IO[bytes], magic: bytes) -> bool:
    found = stream.read(len(magic))
    stream.seek(0)
    return found == magic


def _entries(filesystem: Any, path: str) -> dict[str, dict[str, Any]]:
    """Return fsspec's details of the files that a path, a folder or a glob stands for."""
    named = {}
    with suppress(FileNotFoundError):
        named = {path: filesystem.info(path)}
    if not named and has_magic(path):
        named = filesystem.glob(path, detail=True)
    entries = {}
    for name, entry in named.items():
        if entry["type"] != "directory":
            entries[name] = entry
            continue
        for inner, details in filesystem.find(name, detail=True).items():
            if details["type"] != "directory" and not _is_hidden(inner.removeprefix(name)):
                entries[inner] = details
    for name, entry in entries.items():
        if entry.get("islink"):  # A link's own size and time say nothing about its target.
            entries[name] = filesystem.info(name)
    return entries


def _is_hidden(path: str) -> bool:
    return any(part.startswith((".", "__MACOSX", "_SUCCESS")) for part in path.split("/"))


def _members(
    file: File, name: str, stream: IO[bytes], depth: int
) -> Iterator[tuple[str, IO[bytes]]]:
    """Unpack archives within archives, up to `depth` of them. A spreadsheet's zip stays shut."""
    if depth and starts_with(stream, GZIP_START):
        inner: Any = gzip.GzipFile(fileobj=stream)
        yield from _members(file, name, inner, depth - 1)
    elif depth and starts_with(stream, ZIP_START) and not name.endswith((".xlsx", ".ods")):
        with zipfile.ZipFile(stream) as archive:
            file.check_size(sum(member.file_size for member in archive.infolist()))
            for member in sorted(archive.infolist(), key=lambda member: member.filename):
                if member.flag_bits & ZIP_ENCRYPTED_FLAG:
                    raise InputError(f"{name} needs a password. Unpack it first.")
                if not member.is_dir() and not _is_hidden(member.filename.removeprefix("./")):
                    with archive.open(member) as inner:
                        yield from _members(file, f"{name}/{member.filename}", inner, depth - 1)
    else:
        yield name, stream
