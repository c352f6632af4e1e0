"""Folders on any fsspec URL, with writes that are seen whole or not at all."""

import errno
import json
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import fsspec

from cluster.common.errors import InputError, redacted
from cluster.storage.errors import (
    BadPlaceError,
    DamagedFileError,
    MissingFileError,
    StorageError,
    StorageFailedError,
    is_access_error,
    is_lasting,
)

STORAGE_VARIABLE = "TIDEGRAPH_STORAGE"
OUTAGE_SECONDS = 75  # How long a server that has answered before may stay away.
RETRY_SECONDS = 2
DRAFT = ".draft-"  # Begins the name of whatever a killed writer may leave behind.

Result = TypeVar("Result")
Url = str | os.PathLike[str]

_reached_protocols: set[str] = set()  # Those whose server is known to exist.
_exclusive_buckets: set[str] = set()  # Those that have refused to create a file twice.


@dataclass(frozen=True)
class Folder:
    """A place that holds files. It is only a URL, so it can be sent to any worker."""

    url: str

    @classmethod
    def at(cls, url: Url) -> "Folder":
        """Name a folder by a path or URL. A path becomes absolute, since workers run elsewhere."""
        text = os.fspath(url).removeprefix("file://")
        if not text.strip():
            raise InputError("An empty string is not a path or URL.")
        if "://" in text:
            return cls(text.rstrip("/"))
        return cls(str(Path(text).expanduser().resolve()))

    @classmethod
    def for_results(cls, url: Url) -> "Folder":
        """Do as `at`, but refuse a job's copy of its working directory, which Ray deletes."""
        folder = cls.at(url)
        if "/runtime_resources/working_dir_files/" in folder.url:
            raise InputError(
                f"{url} lies in the job's temporary working directory, and would be lost. "
                "Give an absolute path or a URL."
            )
        return folder

    def mark_reachable(self) -> None:
        """From now on, treat a failure to reach this folder's server as an outage to wait out.

        Every successful operation does this. A worker does it first, because its driver has
        already reached the server.
        """
        if not self.is_local:
            _reached_protocols.add(self._protocol)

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

    @property
    def _protocol(self) -> str:
        return self.url.partition("://")[0]

    def locate(self, name: str = "") -> tuple[Any, str]:
        """Return the fsspec file system, and the path of `name` within it."""
        # Without a listing cache, because other processes write here too.
        filesystem, path = fsspec.core.url_to_fs(self.url, use_listings_cache=False)
        return filesystem, f"{path}/{name}" if name else path

    def names(self) -> list[str]:
        """List the folder's files and sub-folders, sorted. A missing folder has none."""

        def listed(filesystem: Any, path: str) -> list[str]:
            try:
                if self.is_local:  # Many times faster than fsspec, for a store's many versions.
                    return sorted(os.listdir(path))  # noqa: PTH208
                entries = {entry.rstrip("/") for entry in filesystem.ls(path, detail=False)}
            except (FileNotFoundError, NotADirectoryError) as error:
                if "bucket does not exist" in str(error):
                    raise
                return []
            return sorted(entry.rpartition("/")[2] for entry in entries - {path})

        return self._attempt("list", "", listed)

    def sizes(self) -> dict[str, int]:
        """Return the bytes of every file at any depth, by its name within this folder."""

        def found(filesystem: Any, path: str) -> dict[str, int]:
            files = filesystem.find(path, detail=True).items()
            return {name.removeprefix(f"{path}/"): file["size"] for name, file in sorted(files)}

        return self._attempt("list", "", found)

    def is_file(self) -> bool:
        """Tell whether the URL names a file instead, which is `self.name` in `self.parent`."""
        return self._attempt("read", "", lambda filesystem, path: filesystem.isfile(path))

    def read(self, name: str) -> bytes:
        def content(filesystem: Any, path: str) -> bytes:
            try:
                return filesystem.cat_file(path)
            except FileNotFoundError:
                raise MissingFileError(f"{self / name}: no such file.") from None

        return self._attempt("read", name, content)

    def read_json(self, name: str) -> Any:
        return parse_json(self.read(name), self / name)

    @contextmanager
    def on_disk(self, name: str) -> Iterator[Path]:
        """Provide a file that may not fit in memory: itself if it is local, or else a copy."""

        def fetch(filesystem: Any, path: str, copy: Path) -> Path:
            try:
                filesystem.size(path)  # Unlike `isfile`, it does not hide an outage.
            except FileNotFoundError:
                raise MissingFileError(f"{self / name}: no such file.") from None
            if self.is_local:
                return Path(path)
            filesystem.get_file(path, str(copy))
            return copy

        with TemporaryDirectory() as scratch:
            yield self._attempt("read", name, partial(fetch, copy=Path(scratch, "copy")))

    @contextmanager
    def scratch_file(self) -> Iterator[Path]:
        """Provide a place for a file that `write` will be given: on this folder's disk, if any."""
        try:
            if self.is_local:
                Path(self.url).mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(prefix=DRAFT, dir=self.url if self.is_local else None) as place:
                yield Path(place, "file")
        except OSError as error:
            raise self._explained(error, "write a temporary file for") from error

    def write(self, name: str, content: bytes | Path) -> None:
        """Create or replace a file, with these bytes or with a `scratch_file`, which is used up."""

        def replace(filesystem: Any, path: str) -> None:
            if self.is_local:
                with _draft_of(Path(path), content) as draft:
                    draft.replace(path)
            elif isinstance(content, Path):
                filesystem.put_file(str(content), path)
            else:
                filesystem.pipe_file(path, content)

        self._attempt("write", name, replace)

    def create(self, name: str, content: bytes) -> bool:
        """Write a file only if there is none. Of racing writers, exactly one gets True.

        Their contents must differ, because that is how a writer knows its own file.
        """
        if self.is_local:
            return self._attempt("write", name, lambda _, path: self._link(Path(path), content))
        self._require_exclusive_create()
        return self._put_if_absent(name, content)

    def copy_to(self, target: "Folder", name: str) -> None:
        """Copy a file that never changes to `target`, if possible without moving its bytes.

        On one disk the two names are hard links. On one S3 server, the server makes the copy.
        """
        if self.is_local and target.is_local:
            original, link = Path(self.url, name), Path(target.url, name)
            with suppress(OSError):  # Another disk, or another file of that name: see below.
                link.parent.mkdir(parents=True, exist_ok=True)
                if not (link.exists() and link.samefile(original)):
                    link.hardlink_to(original)
                return
        elif self.url.startswith("s3://") and target.url.startswith("s3://"):
            _, source = self.locate(name)

            def copy_on_server(filesystem: Any, path: str) -> None:
                try:
                    filesystem.cp_file(source, path)
                except FileNotFoundError:
                    self.read(name)  # If the source is what is missing, this error names it.
                    raise

            target._attempt("write", name, copy_on_server)
            return
        target.write(name, self.read(name))

    def remove(self, name: str) -> None:
        self._remove(name, lambda filesystem, path: filesystem.rm_file(path))

    def remove_many(self, names: Sequence[str]) -> None:
        """Remove files in this order. S3 takes up to a thousand in one request."""
        if not self.url.startswith("s3://"):
            for name in names:
                self.remove(name)
        elif names:
            self._remove("", lambda s3, path: s3.rm([f"{path}/{name}" for name in names]))

    def remove_all(self) -> None:
        self._remove("", lambda filesystem, path: filesystem.rm(path, recursive=True))

    @contextmanager
    def errors(self, action: str, name: str = "") -> Iterator[None]:
        """Turn any error in the block into a StorageError that names the place."""
        try:
            yield
        except StorageError:
            raise
        except Exception as error:  # Every fsspec back end has exception types of its own.
            raise self._explained(error, action, name) from error

    def _explained(self, error: Exception, action: str, name: str = "") -> StorageError:
        place = self / name if name else self
        cause = f"{str(error).rstrip('.')}.{self._advice(error)}"
        kind = BadPlaceError if is_lasting(error) else StorageFailedError
        return kind(redacted(f"Cannot {action} {place}: {cause}"))

    def _link(self, path: Path, content: bytes) -> bool:
        with _draft_of(path, content) as draft:
            try:
                os.link(draft, path)
            except FileExistsError:
                return draft.stat().st_nlink > 1  # NFS says this too when it repeats a lost call.
            except OSError as error:
                if error.errno in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                    raise self._not_exclusive("its file system has no hard links") from None
                raise
        return True

    def _put_if_absent(self, name: str, content: bytes) -> bool:
        def put(filesystem: Any, path: str) -> bool:
            try:
                filesystem.pipe_file(path, content, mode="create")
            except OSError:  # Some S3 servers tell the loser of a race with a plain OSError.
                if not filesystem.exists(path):
                    raise
                # If the reply to a first try was lost, the file that refuses the second is ours.
                return filesystem.cat_file(path) == content
            return True

        return self._attempt("write", name, put)

    def _require_exclusive_create(self) -> None:
        """Try once, for each bucket, whether a second writer would really be refused."""
        bucket = "/".join(self.url.split("/")[:3])
        if bucket in _exclusive_buckets:
            return
        with self.errors("write"):
            method = getattr(self.locate()[0].pipe_file, "__func__", None)
        if method is fsspec.AbstractFileSystem.pipe_file:  # It looks first, and writes afterwards.
            raise self._not_exclusive(f"{self._protocol} cannot create a file exclusively")
        probe = f"{DRAFT}{uuid.uuid4().hex}"
        self._put_if_absent(probe, b"first")
        is_overwritten = self._put_if_absent(probe, b"second")
        self.remove(probe)
        if is_overwritten:
            raise self._not_exclusive("its server ignores conditional writes (If-None-Match)")
        _exclusive_buckets.add(bucket)

    def _not_exclusive(self, cause: str) -> BadPlaceError:
        return BadPlaceError(
            f"Cannot write to {self}: {cause}, so two writers could overwrite each other. "
            "Choose another place."
        )

    def _remove(self, name: str, remove: Callable[[Any, str], None]) -> None:
        def if_present(filesystem: Any, path: str) -> None:
            with suppress(FileNotFoundError):
                remove(filesystem, path)

        self._attempt("remove", name, if_present)

    def _attempt(self, action: str, name: str, operation: Callable[[Any, str], Result]) -> Result:
        """Call `operation(filesystem, path)`, and retry it while its server has an outage.

        A server that has never answered may be a wrong address, so that fails at once.
        """
        started = time.monotonic()
        with self.errors(action, name):
            while True:
                try:
                    result = operation(*self.locate(name))
                except Exception as error:
                    is_outage = self._protocol in _reached_protocols and not is_lasting(error)
                    if not is_outage or time.monotonic() - started > OUTAGE_SECONDS:
                        raise
                    time.sleep(RETRY_SECONDS)
                else:
                    self.mark_reachable()
                    return result

    def _advice(self, error: Exception) -> str:
        """Return a sentence that says what to check after an error of S3."""
        if not self.url.startswith("s3://"):
            return ""
        if is_access_error(error):
            return (
                " Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. "
                "Jobs and workers have those that the cluster was started with."
            )
        if isinstance(error, FileNotFoundError):
            bucket = self.url.removeprefix("s3://").partition("/")[0]
            return f" Create the bucket {bucket!r}, or name another."
        return " Check AWS_ENDPOINT_URL, and that the server is up."


@contextmanager
def _draft_of(target: Path, content: bytes | Path) -> Iterator[Path]:
    """Write `content` to a temporary file beside `target`, for the block to rename or link."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{DRAFT}{uuid.uuid4().hex}")
    try:
        if isinstance(content, Path):
            content.replace(draft)
        else:
            draft.write_bytes(content)
        with draft.open("ab") as file:
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def parse_json(content: bytes, place: object) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DamagedFileError(f"{place} is damaged: {error}.") from None


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode()


def default_storage() -> Folder:
    """Return the folder that holds default run folders and catalogue data."""
    return Folder.at(os.environ.get(STORAGE_VARIABLE) or "~/.tidegraph")
