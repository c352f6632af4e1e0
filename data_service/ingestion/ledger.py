"""Which files a store has taken, and what became of their rows."""

from collections import Counter
from typing import Literal

import pyarrow as pa

from cluster.storage.versions import Versions
from data_service.ingestion.outcomes import KEPT, NO_ROOT, RowOutcomes, counts_of
from data_service.ingestion.parsing import Report
from data_service.ingestion.spans import add_rows
from data_service.store.manifest import StoreManifest
from data_service.store.parquet import read_parquet
from data_service.store.store import Store

SCHEMA = pa.schema(
    {
        "source": "str",
        "digest": "str",
        "stamp": "str",
        "feed": "str",
        "rows": "int64",
        "malformed": "int64",
        "side_file": "str",
    }
)


class Ledger:
    """The record of the tables in one version of a store. It is empty if there is no store yet."""

    def __init__(self, store: Store | None) -> None:
        self._manifest = store.manifest if store else None
        self._files = store.manifest.source_files if store else ()
        self._tables = [read_parquet(store.folder, file) for file in self._files] if store else []

    def stamps(self) -> set[str]:
        return self._values("stamp")

    def unknown(self, reports: list[Report]) -> list[Report]:
        """Select the tables whose content is neither in the store nor earlier in `reports`."""
        seen = self._values("digest")
        unknown = []
        for report in reports:
            if report.digest not in seen:
                seen.add(report.digest)
                unknown.append(report)
        return unknown

    def with_entries(
        self,
        manifest: StoreManifest,
        versions: Versions,
        reports: list[Report],
        outcomes: RowOutcomes,
    ) -> StoreManifest:
        """Complete the next version's `manifest` with an account of the old and the new rows."""
        entries = pa.Table.from_pylist([_entry(report) for report in reports], SCHEMA)
        all_outcomes = self._outcomes() + outcomes
        by_root: dict[str, dict[str, int]] = {}
        for (root, outcome), count in sorted(all_outcomes.items()):
            by_root.setdefault(root, {})[outcome] = count
        files = len(reports)
        malformed = sum(report.malformed for report in reports)
        if self._manifest:
            files += self._manifest.files or 0
            malformed += self._manifest.malformed or 0
        return manifest.replace(
            source_files=add_rows(versions, "sources", self._files, self._tables, entries),
            fates=by_root,
            files=files,
            malformed=malformed,
            counts=manifest.counts.replace(**counts_of(all_outcomes).as_json()),
        )

    def _values(self, column: Literal["digest", "stamp"]) -> set[str]:
        return {value for table in self._tables for value in table[column].to_pylist() if value}

    def _outcomes(self) -> RowOutcomes:
        outcomes: RowOutcomes = Counter()
        if self._manifest is None:
            return outcomes
        by_root = self._manifest.fates
        if by_root is None:  # The store was made from a benchmark, and has only the totals.
            counts = self._manifest.counts
            by_root = {NO_ROOT: {KEPT: counts.facts, **counts.dropped}}
        for root, by_outcome in by_root.items():
            for outcome, count in by_outcome.items():
                outcomes[root, outcome] = count
        return outcomes


def _entry(report: Report) -> dict[str, str | int | None]:
    return {
        "source": report.name,
        "digest": report.digest,
        "stamp": report.stamp,
        "feed": report.feed,
        "rows": report.rows.total(),
        "malformed": report.malformed,
        "side_file": report.side_file,
    }
