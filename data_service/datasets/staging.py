"""Files in a benchmark's layout, which are checked as a whole and bring their ids and splits."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Folder
from data_service.datasets.benchmark import FILES
from data_service.readers.feeds.options import FileOptions
from data_service.readers.plain.values import are_numbers, tidied
from data_service.readers.recognition import syntax_of
from data_service.readers.splits import PACKED, find_split_folders
from data_service.readers.syntax.archives import copy_within_limit, unpacked
from data_service.readers.syntax.files import File, NotEventsError

# The path of one of the layouts' files, perhaps in a snapshot's folder and perhaps packed.
MEMBER = re.compile(
    r"(?:^|/)(?:(?P<snapshot>\d+)/)?"
    r"(?P<name>(?:train|valid|test|removed|entity2id|relation2id)\.txt)(?:\.gz|\.bz2|\.xz)?$",
    re.IGNORECASE,
)
TELLING_NAMES = ("train.txt", "removed.txt", "entity2id.txt")  # Any of them marks a benchmark.
UNUSED_NAMES = ("stat.txt", "time2id.txt")  # Benchmarks have them, but they add nothing.


def is_benchmark(files: list[File], tables: list[str]) -> bool:
    """Tell the two layouts of docs/data.md from other folders of splits, which are tables."""
    if not files or tables == [files[0].source.url]:
        return False  # A single table, whatever its name.
    matches = {table: match for table in tables if (match := MEMBER.search(table))}
    names = {match["name"].casefold() for match in matches.values()}
    folders = find_split_folders(tables)
    if any(not folder.splits.keys() <= matches.keys() for folder in folders):
        return False
    if "removed.txt" in names:
        return True
    trains = [table for table, match in matches.items() if match["name"].casefold() == "train.txt"]
    if not trains:
        return False
    row = _usual_row(files, trains[0])
    if "entity2id.txt" in names:
        return names >= set(FILES) and len(row) > 3 and are_numbers(row[:4])
    has_maps = any(folder.maps for folder in folders)
    return len(row) <= 3 and not (has_maps and are_numbers(row))


def _usual_row(files: list[File], table: str) -> list[str]:
    """Return the filled cells of one of the table's first rows, and not those of its header."""
    file = next(file for file in files if f"{table}/".startswith(f"{file.url}/"))
    with unpacked(file) as members, suppress(NotEventsError):
        stream = next(stream for name, stream in members if name == table)
        sample = next(syntax_of(file, table, stream, FileOptions()).samples())
        rows = [[cell for cell in tidied(row) if cell] for row in sample]
        return sorted(rows, key=len)[len(rows) // 2] if rows else []
    return []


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
    is_ours = MEMBER.search(file.url) or PACKED.search(file.url)
    return bool(is_ours) or file.url.endswith(UNUSED_NAMES)


def _is_ready(source: Folder, files: list[File]) -> bool:
    """Tell whether the files can be read where they lie."""
    has_layout = any(
        name.casefold() in TELLING_NAMES or name.isdecimal() for name in source.names()
    )
    is_compressed = any(file.url.casefold().endswith((".gz", ".bz2", ".xz")) for file in files)
    return has_layout and not is_compressed and all(file.source == source for file in files)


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
                    copy_within_limit(file, stream, copy)
