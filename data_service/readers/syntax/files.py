"""From paths, folders and globs to files."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from glob import has_magic
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from cluster.common.errors import InputError
from cluster.storage.folder import Folder

# The limits on what an archive may unpack to.
LARGEST_UNPACKED = 64 * 2**30
ALWAYS_ALLOWED = 256 * 2**20
HIGHEST_RATIO = 200  # Real feeds shrink by a factor under 15.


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
    content: bytes | None = None
    """Of a table that a program has handed over, and that is on no file system."""

    @classmethod
    def of_table(cls, table: Any) -> "File":
        """Take a pandas, Polars or Arrow table as a Parquet file that is named after its hash."""
        sink = pa.BufferOutputStream()
        try:
            arrow = pa.table(table)
            pq.write_table(arrow, sink)
        except (pa.ArrowException, ValueError) as error:
            raise InputError(f"Arrow cannot take this table: {error}") from None
        if any("period" in str(field.type) for field in arrow.schema):  # Arrow has only its number.
            raise InputError("A column holds pandas periods. Give dates, by `.dt.to_timestamp()`.")
        content = sink.getvalue().to_pybytes()
        url = f"python://table-{xxhash.xxh3_64_hexdigest(content)}"
        return cls(Folder(url), url, url, len(content), None, content)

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
            if details["type"] != "directory" and not is_hidden(inner.removeprefix(name)):
                entries[inner] = details
    for name, entry in entries.items():
        if entry.get("islink"):  # A link's own size and time say nothing about its target.
            entries[name] = filesystem.info(name)
    return entries


def is_hidden(path: str) -> bool:
    return any(part.startswith((".", "__MACOSX", "_SUCCESS")) for part in path.split("/"))
