"""Noticing damage. A file is either named after its hash, or holds that hash as a seal."""

import hashlib
import io
import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xxhash

from cluster.storage.errors import DamagedFileError
from cluster.storage.folder import Folder

HASH_DIGITS = 32
HASHED_NAME = re.compile(rf"(?:\w+/)?([0-9a-f]{{{HASH_DIGITS}}})\.\w+")
SEAL_MARK = "seal-xxh128:"
BLANK_SEAL = SEAL_MARK + "0" * HASH_DIGITS
"""A writer puts this text anywhere in its file, and `seal` fills the hash in."""
BYTES_AT_ONCE = 2**22

Content = bytes | bytearray | mmap.mmap


def hash_of(content: bytes | Path) -> str:
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:HASH_DIGITS]


def sealed(content: bytes) -> bytes:
    copy = bytearray(content)
    _seal(copy)
    return bytes(copy)


def seal_file(path: Path) -> None:
    with _mapped(path, "r+b", mmap.ACCESS_WRITE) as content:
        _seal(content)


def check(folder: Folder, name: str, content: bytes | Path) -> None:
    """Refuse a file that has changed. One with neither a hashed name nor a seal passes."""
    if hashed := HASHED_NAME.fullmatch(name):
        is_whole = hash_of(content) == hashed[1]
    elif isinstance(content, bytes):
        is_whole = _has_no_broken_seal(content)
    elif is_whole := content.stat().st_size > 0:
        with _mapped(content, "rb", mmap.ACCESS_READ) as mapped:
            is_whole = _has_no_broken_seal(mapped)
    if not is_whole:
        raise DamagedFileError(f"{folder / name} is damaged: its content does not match its hash.")


def read_checked(folder: Folder, name: str) -> bytes:
    content = folder.read(name)
    check(folder, name, content)
    return content


@contextmanager
def checked_on_disk(folder: Folder, name: str) -> Iterator[Path]:
    with folder.on_disk(name) as path:
        check(folder, name, path)
        yield path


@contextmanager
def _mapped(path: Path, mode: str, access: int) -> Iterator[mmap.mmap]:
    with path.open(mode) as file, mmap.mmap(file.fileno(), 0, access=access) as content:
        yield content


def _seal(content: bytearray | mmap.mmap) -> None:
    digits = _digits_of_seal(content)
    assert digits, "The writer has left no place for a seal."
    content[digits] = _hash_without(content, digits)


def _has_no_broken_seal(content: Content) -> bool:
    digits = _digits_of_seal(content)
    return digits is None or content[digits] == _hash_without(content, digits)


def _digits_of_seal(content: Content) -> slice | None:
    mark = content.find(SEAL_MARK.encode(), 0)
    return slice(mark + len(SEAL_MARK), mark + len(BLANK_SEAL)) if mark >= 0 else None


def _hash_without(content: Content, gap: slice) -> bytes:
    digest = xxhash.xxh3_128(content[: gap.start])
    for start in range(gap.stop, len(content), BYTES_AT_ONCE):
        digest.update(content[start : start + BYTES_AT_ONCE])
        if isinstance(content, mmap.mmap):  # Or all of a large file would count as our memory.
            content.madvise(mmap.MADV_DONTNEED)
    return digest.hexdigest().encode()
