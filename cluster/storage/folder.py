"""Folders on any fsspec URL, with writes that are seen whole or not at all."""

import json
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import fsspec

from cluster.common.errors import InputError, redacted

STORAGE_VARIABLE = "TIDEGRAPH_STORAGE"
OUTAGE_SECONDS = 75
Result = TypeVar("Result")
_answering: set[str] = set()  # The protocols whose servers this process has reached.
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

    def expect_answers(self) -> None:
        """In a worker, whose driver has reached the server: silence is then an outage."""
        _answering.update([] if self.is_local else [self.url.partition("://")[0]])

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.url.removesuffix('/')}/{name}")

    def __str__(self) -> str:
        return redacted(self.url)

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

        def listed(filesystem: Any, path: str) -> list[str]:
            try:
                entries = {entry.rstrip("/") for entry in filesystem.ls(path, detail=False)}
            except (FileNotFoundError, NotADirectoryError) as error:
                if "bucket does not exist" in str(error):
                    raise
                return []
            return sorted(entry.rpartition("/")[2] for entry in entries - {path})

        return self._do("list", "", listed)

    def is_file(self) -> bool:
        """Whether the URL names a file after all, which is `self.name` in `self.parent`."""
        return self._do("read", "", lambda filesystem, path: filesystem.isfile(path))

    def read(self, name: str) -> bytes:
        def content(filesystem: Any, path: str) -> bytes:
            try:
                return filesystem.cat_file(path)
            except FileNotFoundError:
                raise MissingFileError(f"{self / name}: no such file.") from None

        return self._do("read", name, content)

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except ValueError as error:
            raise StorageError(f"{self / name} is damaged: {error}.") from None

    def write(self, name: str, content: bytes) -> None:
        """Create or replace a file."""

        def replace(filesystem: Any, path: str) -> None:
            if self.is_local:
                with _draft_of(Path(path), content) as draft:
                    draft.replace(path)
            else:
                filesystem.pipe_file(path, content)

        self._do("write", name, replace)

    def create(self, name: str, content: bytes) -> bool:
        """Write a file only if there is none. Of several racing writers, exactly one gets True."""

        def exclusively(filesystem: Any, path: str) -> bool:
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

        return self._do("write", name, exclusively)

    def copy_to(self, target: "Folder", name: str) -> None:
        """Give `target` a file that never changes, if possible without moving its bytes.

        On one disk the two names are hard links. On one S3 server, the server makes the copy.
        """
        if self.is_local and target.is_local:
            link = Path(target.url, name)
            with suppress(OSError):  # Another disk, or the file is there: it is written below.
                link.parent.mkdir(parents=True, exist_ok=True)
                link.hardlink_to(Path(self.url, name))
                return
        elif self.url.startswith("s3://") and target.url.startswith("s3://"):
            source = self.locate(name)[1]
            target._do("write", name, lambda filesystem, path: filesystem.cp_file(source, path))
            return
        target.write(name, self.read(name))

    def remove(self, name: str) -> None:
        self._remove(name, lambda filesystem, path: filesystem.rm_file(path))

    def remove_all(self) -> None:
        self._remove("", lambda filesystem, path: filesystem.rm(path, recursive=True))

    @contextmanager
    def errors(self, action: str, name: str = "") -> Iterator[None]:
        """Whatever goes wrong in the block is a StorageError that names the place."""
        try:
            yield
        except StorageError:
            raise
        except Exception as error:  # Every fsspec back end has exception types of its own.
            place = self / name if name else self
            cause = f"{str(error).rstrip('.')}.{self._advice(error)}"
            raise StorageError(redacted(f"Cannot {action} {place}: {cause}")) from error

    def _remove(self, name: str, remove: Callable[[Any, str], None]) -> None:
        def if_present(filesystem: Any, path: str) -> None:
            with suppress(FileNotFoundError):
                remove(filesystem, path)

        self._do("remove", name, if_present)

    def _do(self, action: str, name: str, operation: Callable[[Any, str], Result]) -> Result:
        """Waits out the outage of a server that has answered. A wrong address fails at once."""
        protocol, started = self.url.partition("://")[0], time.monotonic()
        with self.errors(action, name):
            while True:
                try:
                    result = operation(*self.locate(name))
                except Exception as error:
                    may_pass = protocol in _answering and not _is_lasting(error)
                    if not may_pass or time.monotonic() - started > OUTAGE_SECONDS:
                        raise
                    time.sleep(2)
                else:
                    self.expect_answers()
                    return result

    def _advice(self, error: Exception) -> str:
        if not self.url.startswith("s3://"):
            return ""
        if isinstance(error, PermissionError) or "Credential" in type(error).__name__:
            return (
                " Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. "
                "Jobs and workers have those that the cluster was started with."
            )
        if isinstance(error, FileNotFoundError):
            return f" Create the bucket {self.url.split('/')[2]!r}, or name another."
        return " Check AWS_ENDPOINT_URL, and that the server is up."


def _is_lasting(error: Exception) -> bool:
    lasting = (StorageError, FileNotFoundError, PermissionError, ValueError, NotImplementedError)
    return isinstance(error, lasting) or "Credential" in type(error).__name__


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
