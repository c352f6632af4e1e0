"""A growing graph's facts in shards that one process can hold. See docs/sharding.md.

Whether a fact holds depends only on the other rows of its triple, in any snapshot. So both kinds
of shard keep a triple's rows together. A shard is read by going through the files and filtering.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_service.core.facts import COLUMNS, OBJECT, RELATION, SUBJECT, Facts, row_hashes
from data_service.core.growth import SNAPSHOT
from data_service.store.parquet import read_parquet, to_facts
from data_service.store.store import Store


class Rows(NamedTuple):
    """Some rows of a store, in the store's order."""

    facts: Facts
    positions: NDArray[np.int64]
    """Where each is among all the rows that were gone through."""


@dataclass(frozen=True)
class TripleShards:
    """The rows of snapshots `first` to `last`. Each shard is a uniform sample of their triples."""

    store: Store
    first: int
    last: int

    @cached_property
    def count(self) -> int:
        if not self.store.manifest.shard_facts:
            return 1
        return _shard_count(self.store, sum(map(len, self.chunks())))

    def read(self, number: int) -> Rows:
        def is_inside(facts: Facts) -> NDArray[np.bool_]:
            return row_hashes(*facts.T[[SUBJECT, RELATION, OBJECT]]) % self.count == number

        return rows_where(self.chunks(), is_inside)

    def chunks(self) -> Iterator[Facts]:
        """All these rows, file by file. Files of other snapshots are hardly read."""
        for file in self.store.fact_files[self._first_file :]:
            facts = self._read_file(file)
            snapshots = facts[:, SNAPSHOT]
            yield facts[(snapshots >= self.first) & (snapshots <= self.last)]
            if snapshots.max(initial=0) > self.last:
                return

    @cached_property
    def _first_file(self) -> int:
        def last_snapshot(file: str) -> int:
            return int(self._read_file(file)[:, SNAPSHOT].max(initial=0))

        files = self.store.fact_files
        return bisect_left(files, self.first, hi=len(files) - 1, key=last_snapshot)

    def _read_file(self, file: str) -> Facts:
        return to_facts(read_parquet(self.store.folder, file))


@dataclass(frozen=True)
class EntityShards:
    """All rows of a store. A shard has all those of its entities, as subject or as object."""

    store: Store

    @property
    def count(self) -> int:
        return _shard_count(self.store, self.store.manifest.counts.facts)

    def number_of(self, entities: Any) -> Any:
        """The shard of an entity, or of each in an array."""
        return entities % self.count

    def read(self, number: int) -> Rows:
        def is_inside(facts: Facts) -> NDArray[np.bool_]:
            return (self.number_of(facts[:, [SUBJECT, OBJECT]]) == number).any(axis=1)

        return rows_where(self.store.chunks(), is_inside)


def rows_where(chunks: Iterable[Facts], is_wanted: Callable[[Facts], NDArray[np.bool_]]) -> Rows:
    facts = [np.zeros((0, len(COLUMNS["snapshots"])), np.int64)]
    positions, start = [np.zeros(0, np.int64)], 0
    for chunk in chunks:
        wanted = np.flatnonzero(is_wanted(chunk))
        facts.append(chunk[wanted])
        positions.append(start + wanted)
        start += len(chunk)
    return Rows(np.concatenate(facts), np.concatenate(positions))


def _shard_count(store: Store, rows: int) -> int:
    size = store.manifest.shard_facts
    return max(math.ceil(rows / size), 1) if size else 1
