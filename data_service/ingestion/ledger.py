"""Which files a store has taken, and what became of their rows."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from cluster.storage.versions import Versions
from data_service.ingestion.parsing import KEPT, Report
from data_service.ingestion.spans import add_rows
from data_service.store.manifest import StoreManifest
from data_service.store.parquet import read_parquet
from data_service.store.store import Store

SCHEMA = pa.schema(
    {"source": "str", "digest": "str", "stamp": "str", "feed": "str"}
    | {"rows": "int64", "malformed": "int64", "side_file": "str"}
)
RowOutcomes = Counter[tuple[str, str]]
"""Rows by CAMEO root, which is empty for other relations, and by KEPT or a reason."""


class Ledger:
    def __init__(self, store: Store | None) -> None:
        self._before = store.manifest if store else None
        self._files = store.manifest.source_files if store else ()
        self._tables = [read_parquet(store.folder, file) for file in self._files] if store else []

    def known(self, column: str) -> set[str]:
        """The `digest`s of the files' contents, or their `stamp`s."""
        return {value for table in self._tables for value in table[column].to_pylist() if value}

    def unknown(self, reports: list[Report]) -> list[Report]:
        """Those whose content is neither in the store nor in an earlier one of them."""
        first: dict[str, Report | None] = dict.fromkeys(self.known("digest"))
        return [report for report in reports if first.setdefault(report.digest, report) is report]

    def with_entries(
        self, manifest: StoreManifest, versions: Versions, reports: list[Report], fates: RowOutcomes
    ) -> StoreManifest:
        """The next version's `manifest`, with an account of the old rows and the new ones."""
        rows = [
            {**vars(report), "source": report.name, "rows": report.rows.total()}
            for report in reports
        ]
        new = pa.Table.from_pylist(rows, SCHEMA)
        total = Counter(self._fates())
        total.update(fates)
        by_root: dict[str, dict[str, int]] = {}
        for (root, fate), count in sorted((+total).items()):
            by_root.setdefault(root, {})[fate] = count
        before = self._before
        files_before, malformed_before = (before.files, before.malformed) if before else (0, 0)
        return manifest.replace(
            source_files=add_rows(versions, "sources", self._files, self._tables, new),
            fates=by_root,
            files=(files_before or 0) + len(reports),
            malformed=(malformed_before or 0) + sum(report.malformed for report in reports),
            counts=manifest.counts.replace(**counts_of(total)),
        )

    def _fates(self) -> dict[tuple[str, str], int]:
        if self._before is None:
            return {}
        by_root, counts = self._before.fates, self._before.counts
        if by_root is None:  # The store was made from a benchmark.
            by_root = {"": {KEPT: counts.facts, **counts.dropped}}
        return {(r, fate): n for r, fates in by_root.items() for fate, n in fates.items()}


def counts_of(fates: Mapping[tuple[str, str], int]) -> dict[str, Any]:
    total: Counter[str] = Counter()
    for (_, fate), count in fates.items():
        total[fate] += count
    dropped = {fate: count for fate, count in sorted(total.items()) if fate != KEPT and count}
    return {"rows_read": total.total(), "facts": total[KEPT], "dropped": dropped}


def outcomes_of(reports: list[Report]) -> RowOutcomes:
    """The rows that parsing kept count as repeats, until they are found to be new or revised."""
    fates: RowOutcomes = Counter()
    for report in reports:
        for (root, fate), count in report.rows.items():
            fates[root, "repeat" if fate == KEPT else fate] += count
    return fates
