"""Deleting the versions that are not kept, and the files that no kept version needs."""

from collections.abc import Collection
from typing import Annotated, Any

import typer

from cluster.common.errors import InputError
from cluster.storage.folder import DRAFT
from cluster.storage.integrity import HASHED_NAME
from cluster.storage.versions import Versions, files_named, manifest_name

KEPT_BY_DEFAULT = 5
Keep = Annotated[int, typer.Option(metavar="N", help="How many of the newest versions stay.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would be deleted.")]


def newest(versions: Versions, keep: int) -> list[int]:
    if keep < 1:
        raise InputError(f"--keep {keep}: the newest version always stays, so give 1 or more.")
    return versions.numbers()[-keep:]


def delete_unneeded(
    versions: Versions,
    subfolders: Collection[str],
    kept: Collection[int],
    dry_run: bool,
    also_needed: Collection[str] = (),
    also_unneeded: Collection[str] = (),
) -> dict[str, Any]:
    """Return an account of what is deleted. Unless `dry_run`, there must be no other writer.

    Manifests go first, so that a kill leaves only whole versions. Only files that are named after
    a hash, in Tidegraph's own `subfolders`, and its drafts, are ever deleted.
    """
    folder = versions.folder
    needed = set(also_needed).union(*(files_named(versions.manifest(number)) for number in kept))
    manifests = [manifest_name(number) for number in versions.numbers() if number not in kept]
    sizes = {name: size for name, size in folder.sizes().items() if not _is_a_claim(name)}
    files = [
        name
        for name in sizes
        if (
            name.partition("/")[0] in subfolders
            and HASHED_NAME.fullmatch(name)
            and name not in needed
        )
        or f"/{DRAFT}" in f"/{name}"
        or name in also_unneeded
    ]
    if not dry_run:
        folder.remove_many(manifests)
        folder.remove_many(files)
    freed = sum(sizes.get(name, 0) for name in (*manifests, *files))
    return {
        "dry_run": dry_run,
        "kept_versions": sorted(kept),
        "deleted_versions": len(manifests),
        "deleted_files": len(manifests) + len(files),
        "deleted_bytes": freed,
        "remaining_bytes": sum(sizes.values()) - freed,
    }


def _is_a_claim(name: str) -> bool:
    """Leases and their drafts are written while the folder is cleaned."""
    return name.startswith((".lease/", ".writers/"))
