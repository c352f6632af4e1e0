"""Atomic publishing: immutable files first, then the next numbered manifest, exclusively."""

import hashlib
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cluster.common.errors import InputError
from cluster.storage.folder import Folder, json_bytes


def numbers_in(folder: Folder, suffix: str) -> list[int]:
    """Return the numbers of the files that are called `<number><suffix>`, ascending."""
    pattern = re.compile(rf"(\d+){re.escape(suffix)}")
    matches = map(pattern.fullmatch, folder.names())
    return sorted(int(match[1]) for match in matches if match)


def numbered(number: int, suffix: str = ".json") -> str:
    return f"{number:06d}{suffix}"


def require_format(place: object, found: object, newest: int) -> None:
    """Refuse what a later release wrote, rather than misread it."""
    if not isinstance(found, int) or found > newest:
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

    def latest(self) -> int:
        """Return the number of the newest version, or 0 before the first."""
        return max(numbers_in(self.folder / "manifests", ".json"), default=0)

    def manifest(self, version: int) -> dict[str, Any]:
        manifest = self.folder.read_json(f"manifests/{numbered(version)}")
        require_format(self.folder, manifest.get("format"), self.format)
        return manifest

    def add_file(self, subfolder: str, suffix: str, content: bytes | Path) -> str:
        """Store a file and return its name: a hash of its content, so that no file ever changes."""
        with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        name = f"{subfolder}/{digest[:32]}{suffix}"
        self.folder.write(name, content)
        return name

    def commit(self, version: int, manifest: dict[str, Any]) -> bool:
        """Publish `version`, or return False if another writer has published that number first."""
        content = json_bytes({"format": self.format, **manifest})
        return self.folder.create(f"manifests/{numbered(version)}", content)
