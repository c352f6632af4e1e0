"""Folders on any fsspec URL, with writes that are seen whole or not at all."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec

from cluster.errors import InputError

STORAGE_VARIABLE = "TIDEGRAPH_STORAGE"
Url = str | os.PathLike[str]


class StorageError(InputError):
    """A URL cannot be read or written."""


class MissingFileError(StorageError):
    """Nothing lies at a URL."""


@dataclass(frozen=True)
class Folder:
    """A place that holds files. It is only a URL, so it can be sent to any worker."""

    url: str

    @classmethod
    def at(cls, url: Url) -> "Folder":
        """The folder at a path or URL. Paths become absolute: workers run in other directories."""
        text = os.fspath(url).removeprefix("file://")
        if not text.strip():
            raise InputError("An empty string is not a path or URL.")
        return cls(text.rstrip("/") if "://" in text else str(Path(text).expanduser().resolve()))

    @classmethod
    def for_results(cls, url: Url) -> "Folder":
        """Like `at`, but not inside a job's copy of its working directory, which Ray deletes."""
        folder = cls.at(url)
        if "/runtime_resources/working_dir_files/" in folder.url:
            raise InputError(
                f"{url} lies in the job's temporary working directory, and would be lost. "
                "Give an absolute path or a URL."
            )
        return folder

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.url.removesuffix('/')}/{name}")

    def __str__(self) -> str:
        return self.url

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> "Folder":
        return Folder(self.url.rpartition("/")[0] or "/")

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    def locate(self, name: str = "") -> tuple[Any, str]:
        """The file system, and the path of `name` within it."""
        # Without a listing cache, because other processes write here too.
        filesystem, path = fsspec.core.url_to_fs(self.url, use_listings_cache=False)
        return filesystem, f"{path}/{name}" if name else path

    def names(self) -> list[str]:
        """The sorted names of what lies directly in the folder; none if it does not exist."""
        with self.errors("list"), suppress(FileNotFoundError, NotADirectoryError):
            filesystem, path = self.locate()
            entries = {entry.rstrip("/") for entry in filesystem.ls(path, detail=False)}
            return sorted(entry.rpartition("/")[2] for entry in entries - {path})
        return []

    def is_file(self) -> bool:
        """Whether the URL names a file after all, which is `self.name` in `self.parent`."""
        with self.errors("read"):
            filesystem, path = self.locate()
            return filesystem.isfile(path)

    def read(self, name: str) -> bytes:
        with self.errors("read", name):
            filesystem, path = self.locate(name)
            try:
                return filesystem.cat_file(path)
            except FileNotFoundError:
                raise MissingFileError(f"{self / name}: no such file.") from None

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except ValueError as error:
            raise StorageError(f"{self / name} is damaged: {error}.") from None

    def write(self, name: str, content: bytes) -> None:
        """Create or replace a file."""
        with self.errors("write", name):
            filesystem, path = self.locate(name)
            if self.is_local:
                with _draft_of(Path(path), content) as draft:
                    draft.replace(path)
            else:
                filesystem.pipe_file(path, content)

    def create(self, name: str, content: bytes) -> bool:
        """Write a file only if there is none. Of several racing writers, exactly one gets True."""
        with self.errors("write", name):
            filesystem, path = self.locate(name)
            try:
                if self.is_local:
                    with _draft_of(Path(path), content) as draft:
                        os.link(draft, path)
                else:
                    filesystem.pipe_file(path, content, mode="create")
            except OSError:
                # Some S3 servers tell the loser of a race with a plain OSError.
                if filesystem.exists(path):
                    return False
                raise
            return True

    def remove(self, name: str) -> None:
        with self.errors("remove", name), suppress(FileNotFoundError):
            filesystem, path = self.locate(name)
            filesystem.rm_file(path)

    def remove_all(self) -> None:
        with self.errors("remove"), suppress(FileNotFoundError):
            filesystem, path = self.locate()
            filesystem.rm(path, recursive=True)

    @contextmanager
    def errors(self, action: str, name: str = "") -> Iterator[None]:
        """Whatever goes wrong in the block is a StorageError that names the place."""
        try:
            yield
        except StorageError:
            raise
        except Exception as error:  # Every fsspec back end has exception types of its own.
            place = self / name if name else self
            raise StorageError(f"Cannot {action} {place}: {error}") from error


@contextmanager
def _draft_of(target: Path, content: bytes) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".draft-{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode()


def default_storage() -> Folder:
    """Where default run folders and catalogue data are kept."""
    return Folder.at(os.environ.get(STORAGE_VARIABLE) or "~/.tidegraph")
