"""How often each event was reported, which is what an outlook counts, and by which sources.

Only an ingested store knows that. A model keeps a copy of the counts above 1, its *repeats*.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from cluster.storage.errors import MissingFileError
from cluster.storage.folder import Folder
from cluster.storage.versions import Versions
from data_service.core.facts import (
    COLUMNS,
    OBJECT,
    RELATION,
    SUBJECT,
    TIME,
    Facts,
    row_hashes,
    time_keys,
)
from data_service.provenance.reports import facts_of, read_reports
from data_service.store.manifest import Part
from data_service.store.parquet import add_table, facts_table, read_parquet, to_facts
from data_service.store.store import Store, open_store
from data_service.store.writing import lasting_pieces

COUNT = len(COLUMNS["events"])
"""The column that follows those of an event."""
RENEWED_SHARDS = 5  # An update copies the repeats of so many last shards, which hold a look-back.
MOST_LINKS = 3
ReadRepeats = Callable[[int, int], Facts]
"""Gives the events from one time to another that were reported more than once, with a COUNT."""


class SourceReports:
    """A store's reports, in the ids of a model that has these names."""

    def __init__(self, store: Store, entities: list[str], relations: list[str]) -> None:
        self._store, self._entities, self._relations = store, entities, relations
        self._links_of = lru_cache(RENEWED_SHARDS)(self._index_links)

    @classmethod
    def of(
        cls, store: Store | None, entities: list[str], relations: list[str]
    ) -> "SourceReports | None":
        has_reports = store is not None and any(part.reports for part in store.parts)
        return cls(store, entities, relations) if store and has_reports else None

    def between(self, first: int, last: int) -> Iterator[tuple[Facts, pa.ChunkedArray]]:
        """Part by part: the reports from time `first` to time `last`, and their links."""
        for part in self._store.parts:
            if part.first > last or part.last < first:
                continue
            try:
                table = read_reports(self._store.folder, part.reports)
            except MissingFileError:  # `clean` has deleted this version. A later one has its ids.
                newest = open_store(str(self._store.folder))
                if newest.version <= self._store.version:
                    raise
                later = SourceReports(newest, self._entities, self._relations)
                yield from later.between(max(first, part.first), last)
                return
            rows = np.column_stack([facts_of(table), table["count"].to_numpy()])
            entity_ids, relation_ids = self._own_ids
            rows[:, [SUBJECT, OBJECT]] = entity_ids[rows[:, [SUBJECT, OBJECT]]]
            rows[:, RELATION] = relation_ids[rows[:, RELATION]]
            is_kept = (rows[:, :TIME] >= 0).all(1) & _is_between(rows, first, last)
            yield rows[is_kept], table["link"].filter(is_kept)

    def repeats(self, first: int, last: int) -> Facts:
        parts = [_no_repeats()]
        for rows, _ in self.between(first, last):
            keys = time_keys(rows)
            _, firsts, events = np.unique(keys, return_index=True, return_inverse=True)
            summed = rows[firsts]
            summed[:, COUNT] = np.bincount(events, rows[:, COUNT])
            parts.append(summed[summed[:, COUNT] > 1])
        return np.concatenate(parts)

    def links(self, events: Facts) -> list[list[str]]:
        """Up to MOST_LINKS web addresses for each event."""
        found: list[list[str]] = [[] for _ in events]
        for part in self._store.parts:
            if len(rows := np.flatnonzero(_is_between(events, part.first, part.last))):
                keys, links = self._links_of(part.first, part.last)
                wanted = row_hashes(*events[rows].T)
                starts, stops = keys.searchsorted(wanted), keys.searchsorted(wanted, "right")
                for row, start, stop in zip(rows, starts, stops, strict=True):
                    found[row] = list(dict.fromkeys(links[start:stop].to_pylist()))[:MOST_LINKS]
        return found

    def _index_links(self, first: int, last: int) -> tuple[np.ndarray, pa.Array]:
        """The sorted hashes of the events that have a link, and those links."""
        keys, links = [np.zeros(0, np.uint64)], [pa.array([], pa.large_string())]
        for rows, column in self.between(first, last):
            keys.append(row_hashes(*rows[np.array(column.is_valid(), bool), :COUNT].T))
            links += column.drop_null().cast(pa.large_string()).chunks
        order = np.concatenate(keys).argsort(kind="stable")
        return np.concatenate(keys)[order], pa.concat_arrays(links).take(order)

    @cached_property
    def _own_ids(self) -> tuple[np.ndarray, np.ndarray]:
        """For each of the store's entities and relations, the model's id or -1."""
        store = self._store
        return ids_in(self._entities, store.entities), ids_in(self._relations, store.relations)


def ids_in(known: list[str], names: list[str]) -> np.ndarray:
    """The position in `known` of each of `names`, or -1."""
    ids = {name: at for at, name in enumerate(known)}
    return np.array([ids.get(name, -1) for name in names], np.int64)


def read_repeats(folder: Folder, parts: list[Part], first: int, last: int) -> Facts:
    """Read a model's own copy."""
    files = [f for part in parts if part.first <= last and part.last >= first for f in part.facts]
    rows = np.concatenate([_no_repeats(), *(to_facts(read_parquet(folder, f)) for f in files)])
    return rows[_is_between(rows, first, last)]


def write_repeats(
    versions: Versions, store: Store, read: ReadRepeats, earlier: list[Part]
) -> list[Part]:
    """Copy the repeats for each of the store's shards. Old shards keep their `earlier` files."""
    times, parts = store.times().times, []
    by_times = {(part.first, part.last): part for part in earlier}
    for number, shard in enumerate(store.parts):
        first, last = max(shard.first, int(times[0])), min(shard.last, int(times[-1]))
        part = by_times.get((first, last))
        if part is None or number >= len(store.parts) - RENEWED_SHARDS:
            tables = (
                facts_table("events", rows[:, :COUNT]).append_column("count", [rows[:, COUNT]])
                for rows in lasting_pieces(read(first, last))
            )
            files = tuple(add_table(versions, "reports", table) for table in tables)
            part = Part(first=first, last=last, facts=files)
        parts.append(part)
    return parts


def _is_between(rows: Facts, first: int, last: int) -> np.ndarray:
    return (rows[:, TIME] >= first) & (rows[:, TIME] <= last)


def _no_repeats() -> Facts:
    return np.zeros((0, COUNT + 1), np.int64)
