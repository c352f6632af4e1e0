"""The function behind `python -m data_service clean`."""

from contextlib import nullcontext
from itertools import takewhile
from typing import Any

from cluster.storage.cleaning import KEPT_BY_DEFAULT, delete_unneeded, newest
from cluster.storage.errors import DamagedFileError
from cluster.storage.folder import Folder, Url
from cluster.storage.lease import without_shared_writers
from cluster.storage.versions import Versions, outlasts_clean
from data_service.provenance.ledger import Ledger
from data_service.store.store import FOLDERS, Store, open_store

FIRST_FORMAT_THAT_RUNS_COPY = 3


@outlasts_clean
def clean(url: Url, *, keep: int = KEPT_BY_DEFAULT, dry_run: bool = False) -> dict[str, Any]:
    """Delete all but the `keep` newest versions, and every file that those do not need."""
    versions = open_store(url).versions
    newest(versions, keep)  # Or a bad request would wait for the writers first.
    with nullcontext() if dry_run else without_shared_writers(versions.folder):
        kept = {*newest(versions, keep), *_read_in_place(versions)}
        side_files = set().union(*(_side_files(versions.folder, version) for version in kept))
        return {"store": str(versions.folder)} | delete_unneeded(
            versions, FOLDERS, kept, dry_run, side_files
        )


def _read_in_place(versions: Versions) -> list[int]:
    """Find the versions that a run of an earlier release may use, without a copy of its own.

    Those are an earlier format's benchmarks and snapshots, so they come before all others.
    """

    def is_such(version: int) -> bool:
        try:
            manifest = versions.manifest(version)
        except DamagedFileError:  # No run can use it.
            return False
        return manifest["format"] < FIRST_FORMAT_THAT_RUNS_COPY and not manifest.get("parts")

    return list(takewhile(is_such, versions.numbers()))


def _side_files(folder: Folder, version: int) -> list[str]:
    return Ledger(Store.find(folder, version)).table["side_file"].drop_null().to_pylist()
