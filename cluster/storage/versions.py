"""Atomic publishing: immutable files first, then the next numbered manifest, exclusively."""

import re
import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from cluster.common.errors import InputError
from cluster.storage.errors import DamagedFileError, MissingFileError
from cluster.storage.folder import Folder, json_bytes, parse_json
from cluster.storage.integrity import BLANK_SEAL, HASHED_NAME, SEAL_MARK, check, hash_of, sealed

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
MANIFEST = re.compile(r"(\d+)\.json")


def numbers_in(folder: Folder, suffix: str) -> list[int]:
    """Return the numbers of the files that are called `<number><suffix>`, ascending."""
    pattern = re.compile(rf"(\d+){re.escape(suffix)}")
    matches = map(pattern.fullmatch, folder.names())
    return sorted(int(match[1]) for match in matches if match)


def numbered(number: int, suffix: str = ".json") -> str:
    return f"{number:06d}{suffix}"


def manifest_name(version: int) -> str:
    return f"manifests/{numbered(version)}"


def require_format(place: object, found: object, newest: int) -> None:
    """Refuse what a later release wrote, rather than misread it."""
    if not isinstance(found, int):
        raise DamagedFileError(f"{place} is damaged: it does not say which format it has.")
    if found > newest:
        raise InputError(
            f"{place} has format {found}, and this release reads formats up to {newest}. "
            "Upgrade Tidegraph."
        )


@dataclass(frozen=True)
class Versions:
    """The published versions of a store or a model, numbered from 1."""

    folder: Folder
    format: int
    """The format that this release writes, which is also the newest that it reads."""
    present: Collection[str] = ()
    """Files that the folder is known to hold, which need not be written again."""

    def numbers(self) -> list[int]:
        """List the versions that have not been cleaned away, ascending."""
        return numbers_in(self.folder / "manifests", ".json")

    def latest(self) -> int:
        """Return the number of the newest version, or 0 before the first."""
        # A live feed leaves thousands, so only the last is parsed. More digits sort later.
        names = sorted((self.folder / "manifests").names(), key=len)[::-1]
        return next((int(match[1]) for name in names if (match := MANIFEST.fullmatch(name))), 0)

    def require(self, version: int) -> None:
        """Refuse a version that a user has named, if it is not there."""
        numbers = self.numbers()
        if not 1 <= version <= numbers[-1]:
            raise InputError(f"{self.folder} has the versions 1 to {numbers[-1]}, not {version}.")
        if version not in numbers:
            kept = ", ".join(map(str, numbers[-20:]))
            raise InputError(
                f"`clean` has deleted version {version} of {self.folder}. Left: {kept}."
            )

    def manifest(self, version: int) -> dict[str, Any]:
        name = manifest_name(version)
        content = self.folder.read(name)
        manifest = parse_json(content, self.folder / name)
        found = manifest.get("format") if isinstance(manifest, dict) else None
        check(self.folder, name, content)
        require_format(self.folder / name, found, self.format)
        if not str(manifest.get("seal", SEAL_MARK)).startswith(SEAL_MARK):
            raise DamagedFileError(f"{self.folder / name} is damaged: its seal is broken.")
        return {key: value for key, value in manifest.items() if key not in ("seal", "nonce")}

    def add_file(self, subfolder: str, suffix: str, content: bytes | Path) -> str:
        """Store a file and return its name: a hash of its content, so that no file ever changes."""
        name = f"{subfolder}/{hash_of(content)}{suffix}"
        if name not in self.present:
            self.folder.write(name, content)
        return name

    def commit(self, version: int, manifest: dict[str, Any]) -> bool:
        """Publish `version`, or return False if another writer has published that number first."""
        own = {"format": self.format, "seal": BLANK_SEAL, "nonce": uuid.uuid4().hex}
        content = own | {key: value for key, value in manifest.items() if key not in own}
        return self.folder.create(manifest_name(version), sealed(json_bytes(content)))


def files_named(manifest: Any) -> set[str]:
    """Find the files that a version consists of, wherever its manifest lists them."""
    if isinstance(manifest, dict):
        # An update's new events are a file of their own only while its workers need them.
        manifest = [value for key, value in manifest.items() if key not in ("new_file", "settings")]
    if isinstance(manifest, list):
        return set().union(*map(files_named, manifest))
    is_file = isinstance(manifest, str) and "/" in manifest and HASHED_NAME.fullmatch(manifest)
    return {manifest} if is_file else set()


def outlasts_clean(read: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a reader start again if its version is superseded and deleted while it reads.

    Readers take no lease, since they may not be allowed to write. A file that is missing twice
    belongs to the newest version, so that is an error.
    """

    @wraps(read)
    def patiently(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        missed = set()
        while True:
            try:
                return read(*arguments, **options)
            except MissingFileError as error:
                if str(error) in missed:
                    raise
                missed.add(str(error))

    return patiently
