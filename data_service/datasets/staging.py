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

MEMBER = re.compile(
    r"(?:^|/)(?:(\d+)/)?((?:train|valid|test|removed|entity2id|relation2id)\.txt)(?:\.gz)?$", re.I
)
FEW_FILES = 8  # Among more, a zip is a feed's, and is not opened just to see.
SIGNS = ("train.txt", "removed.txt", "entity2id.txt")


def is_benchmark(files: list[File]) -> bool:
    if len(files) == 1 and files[0].source.is_file() and not _is_zip(files[0]):
        return False  # A single table, whatever its name.
    names = [file.url for file in files]
    for file in filter(_is_zip, files if len(files) <= FEW_FILES else []):
        with unpacked(file) as members:
            names += [name for name, _ in members]
    return any((match := MEMBER.search(name)) and match[2].casefold() in SIGNS for name in names)


@contextmanager
def as_folder(files: list[File]) -> Iterator[Folder]:
    """A folder that holds the layout's files unpacked."""
    source = files[0].source
    others = [file for file in files if not MEMBER.search(file.url) and not _is_zip(file)]
    if others := [file for file in others if not file.url.endswith(("stat.txt", "time2id.txt"))]:
        say(f"Left out {len(others):,} files that a benchmark does not have: {others[0].url}...")
    if any(name.casefold() in SIGNS or name.isdecimal() for name in source.names()) and all(
        file.source == source and not file.url.casefold().endswith(".gz") for file in files
    ):
        yield source
        return
    with TemporaryDirectory() as scratch:
        origins: dict[str, str] = {}
        for file in files:
            with unpacked(file) as members:
                for name, stream in members:
                    if match := MEMBER.search(name):
                        target = Path(scratch, match[1] or "", match[2])
                        if origins.setdefault(str(target), name) != name:
                            raise InputError(f"Give one of {origins[str(target)]} and {name}.")
                        target.parent.mkdir(exist_ok=True)
                        with target.open("wb") as copy:
                            while piece := stream.read(BLOCK_BYTES):
                                file.check_size(copy.tell() + copy.write(piece))
        try:
            yield Folder(scratch)
        except InputError as error:
            raise InputError(str(error).replace(scratch, source.url)) from None


def _is_zip(file: File) -> bool:
    return file.url.casefold().endswith(".zip")
