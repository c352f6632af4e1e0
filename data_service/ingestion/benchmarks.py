"""Files in a benchmark's layout, which are checked as a whole and bring their ids and splits."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cluster.errors import InputError
from cluster.storage import Folder
from data_service.readers.blocks import BLOCK_BYTES
from data_service.readers.files import File, unpacked

MEMBER = re.compile(
    r"(?:^|/)(?:(\d+)/)?((?:train|valid|test|removed|entity2id|relation2id)\.txt)(?:\.gz)?$", re.I
)
SIGNS = ("train.txt", "removed.txt", "entity2id.txt")


def is_benchmark(files: list[File]) -> bool:
    names = [file.url for file in files]
    if len(files) == 1:
        if not files[0].url.casefold().endswith(".zip") and files[0].source.is_file():
            return False  # A single table, whatever its name.
        with unpacked(files[0]) as members:
            names = [name for name, _ in members]
    return any((match := MEMBER.search(name)) and match[2].casefold() in SIGNS for name in names)


@contextmanager
def as_folder(files: list[File]) -> Iterator[Folder]:
    """A folder that holds the layout's files unpacked."""
    sources = {file.source for file in files}
    is_packed = any(file.url.casefold().endswith(".txt.gz") for file in files)
    if len(sources) == 1 and not is_packed and files[0].source.names():
        yield files[0].source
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
            raise InputError(str(error).replace(scratch, files[0].source.url)) from None
