"""Files in a benchmark's layout, which are checked as a whole and bring their ids and splits."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Folder
from data_service.readers.syntax.blocks import BLOCK_BYTES
from data_service.readers.syntax.files import File, unpacked

# The path of one of the layouts' files, perhaps in a snapshot's folder and perhaps packed.
MEMBER = re.compile(
    r"(?:^|/)(?:(?P<snapshot>\d+)/)?"
    r"(?P<name>(?:train|valid|test|removed|entity2id|relation2id)\.txt)(?:\.gz)?$",
    re.IGNORECASE,
)
TELLING_NAMES = ("train.txt", "removed.txt", "entity2id.txt")  # Any of them marks a benchmark.
UNUSED_NAMES = ("stat.txt", "time2id.txt")  # Benchmarks have them, but they add nothing.
FEW_FILES = 8  # Among more, a zip is taken for a feed's, and is not opened just to see.


def is_benchmark(files: list[File]) -> bool:
    if len(files) == 1 and files[0].source.is_file() and not _is_zip(files[0]):
        return False  # A single table, whatever its name.
    paths = [file.url for file in files]
    if len(files) <= FEW_FILES:
        for file in filter(_is_zip, files):
            with unpacked(file) as members:
                paths += [path for path, _ in members]
    matches = map(MEMBER.search, paths)
    return any(match and match["name"].casefold() in TELLING_NAMES for match in matches)


@contextmanager
def as_folder(files: list[File]) -> Iterator[Folder]:
    """Give a folder that holds the layout's files unpacked: their own, or a temporary one."""
    source = files[0].source
    others = [file.url for file in files if not _may_belong(file)]
    if others:
        say(f"Left out {len(others):,} files that a benchmark does not have: {others[0]}...")
    if _is_ready(source, files):
        yield source
        return
    with TemporaryDirectory() as scratch:
        _unpack_into(Path(scratch), files)
        try:
            yield Folder(scratch)
        except InputError as error:  # The user knows the files by the place that they named.
            raise InputError(str(error).replace(scratch, source.url)) from None


def _may_belong(file: File) -> bool:
    return bool(MEMBER.search(file.url)) or _is_zip(file) or file.url.endswith(UNUSED_NAMES)


def _is_ready(source: Folder, files: list[File]) -> bool:
    """Tell whether the files can be read where they lie."""
    has_layout = any(
        name.casefold() in TELLING_NAMES or name.isdecimal() for name in source.names()
    )
    has_gzip = any(file.url.casefold().endswith(".gz") for file in files)
    return has_layout and not has_gzip and all(file.source == source for file in files)


def _unpack_into(folder: Path, files: list[File]) -> None:
    origins: dict[Path, str] = {}
    for file in files:
        with unpacked(file) as members:
            for path, stream in members:
                match = MEMBER.search(path)
                if not match:
                    continue
                target = folder / (match["snapshot"] or "") / match["name"]
                if origins.setdefault(target, path) != path:
                    raise InputError(f"Give one of {origins[target]} and {path}.")
                target.parent.mkdir(exist_ok=True)
                with target.open("wb") as copy:
                    while piece := stream.read(BLOCK_BYTES):
                        copy.write(piece)
                        file.check_size(copy.tell())


def _is_zip(file: File) -> bool:
    return file.url.casefold().endswith(".zip")
