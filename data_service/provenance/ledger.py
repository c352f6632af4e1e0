"""Which files a store has taken: an entry for each version of each table."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from cluster.common.errors import InputError
from cluster.storage.versions import Versions
from data_service.provenance.accounts import RowOutcomes, from_nested
from data_service.store.manifest import EARLIEST, LATEST, StoreManifest
from data_service.store.parquet import add_rows
from data_service.store.store import Store

OTHER_WAYS = (
    "Use `retract --facts FILE`, `retract --since DATE --until DATE` or `rollback`, or ingest the "
    "right files into a new store."
)
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("source", "digest", "stamp", "feed"), "str"),
        **dict.fromkeys(("rows", "malformed"), "int64"),
        "side_file": "str",
        **dict.fromkeys(("number", "first", "last", "covered_until", "far_dates"), "int64"),
        **dict.fromkeys(("date_order", "dates_digest", "outcomes", "split"), "str"),
        "covers": pa.list_(pa.list_(pa.int64())),
    }
)
NO_ENTRIES = SCHEMA.empty_table()


@dataclass(frozen=True)
class Entry:
    """One version of one table. Those of format 2 have None for `number` and all after it."""

    source: str
    digest: str
    stamp: str | None
    feed: str
    rows: int
    malformed: int
    side_file: str | None
    number: int | None
    """What reports call the source. The versions of a file share it."""
    first: int | None
    """The first time of its facts, in the store's unit."""
    last: int | None
    covered_until: int | None
    far_dates: int | None
    """How many rows were set aside for a date far from all the others."""
    date_order: str | None
    dates_digest: str | None
    """Differs if the same text is read as other dates."""
    outcomes: str | None
    """Its rows by root and outcome, as JSON. Those that became facts are counted as repeats."""
    covers: list[list[int]] | None
    """Stretches of Unix time, each from its first second up to its end."""
    split: str | None
    """`train`, `valid` or `test`, if it came in a folder of splits."""

    @property
    def row_outcomes(self) -> RowOutcomes:
        return from_nested(json.loads(self.outcomes)) if self.outcomes else Counter()

    @property
    def times(self) -> tuple[int, int]:
        """Its first and last time. If it has no fact, no time lies between the two."""
        if self.first is None or self.last is None:
            return LATEST, EARLIEST
        return self.first, self.last

    def is_in(self, places: set[str]) -> bool:
        """Whether the table is one of these files, or lies in one of these archives or folders."""
        name = self.source
        while name and name not in places:
            name = name.rpartition("/")[0]
        return bool(name)


class Ledger:
    """The entries of one version of a store. There are none if there is no store yet."""

    def __init__(self, store: Store | None) -> None:
        stored = store.source_tables if store else {}
        self._tables = {file: _with_all_columns(table) for file, table in stored.items()}
        self.table = pa.concat_tables([NO_ENTRIES, *self._tables.values()])

    def entries(self) -> list[Entry]:
        return [Entry(**row) for row in self.table.to_pylist()]

    def by(self, column: str, values: Iterable[str | None]) -> dict[str, list[Entry]]:
        """Group the entries that have one of `values` in a column by it, oldest first."""
        is_wanted = pc.is_in(self.table[column], pa.array(filter(None, values), "str"))
        groups: dict[str, list[Entry]] = {}
        for row in self.table.filter(is_wanted).to_pylist():
            groups.setdefault(row[column], []).append(Entry(**row))
        return groups

    def without(self, entries: Iterable[Entry]) -> "Ledger":
        """For looking entries up, as if these sources were withdrawn."""
        numbers = pa.array([entry.number for entry in entries], "int64")
        rest = Ledger(None)
        rest.table = self.table.filter(pc.invert(pc.is_in(self.table["number"], numbers)))
        return rest

    @property
    def next_number(self) -> int:
        return (pc.max(self.table["number"]).as_py() or 0) + 1

    def append(self, versions: Versions, entries: list[Entry]) -> list[str]:
        """Write more entries, and return all the ledger's files."""
        new = pa.Table.from_pylist([vars(entry) for entry in entries], SCHEMA)
        return add_rows(versions, "sources", list(self._tables), new, self._tables.__getitem__)


def require_traced(entries: Iterable[Entry]) -> None:
    if untraced := [entry.source for entry in entries if entry.number is None]:
        raise InputError(
            f"The store cannot tell which facts are from {untraced[0]}, because an earlier release "
            f"ingested it. {OTHER_WAYS}"
        )


def with_untraced_end(manifest: StoreManifest) -> StoreManifest:
    """Note how far the files of an earlier format reach, since their entries do not say."""
    if "untraced_until" in manifest.model_fields_set:
        return manifest
    return manifest.replace(untraced_until=manifest.covered_until)


def _with_all_columns(entries: pa.Table) -> pa.Table:
    """Give an earlier format's file the columns that it lacks."""
    return pa.concat_tables([NO_ENTRIES, entries], promote_options="default").cast(SCHEMA)
