"""A growing graph's rows in shards that one process can hold. See docs/sharding.md."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_service.core.facts import COLUMNS, OBJECT, RELATION, SUBJECT, Facts, row_hashes
from data_service.core.growth import SNAPSHOT
from data_service.store.parquet import read_parquet, to_facts
from data_service.store.store import Store

RowTest = Callable[[Facts], NDArray[np.bool_]]


class Rows(NamedTuple):
    """Some rows of a store, in the store's order."""

    facts: Facts
    positions: NDArray[np.int64]
    """Where each is among the rows of all the snapshots that were asked for."""

    def where(self, is_wanted: NDArray[np.bool_]) -> "Rows":
        return Rows(self.facts[is_wanted], self.positions[is_wanted])

    @staticmethod
    def joined(parts: Iterable["Rows"]) -> "Rows":
        none = Rows(np.zeros((0, len(COLUMNS["snapshots"])), np.int64), np.zeros(0, np.int64))
        return Rows(*map(np.concatenate, zip(none, *parts, strict=True)))


@dataclass(frozen=True)
class SnapshotRows:
    """The rows of snapshots `first` to `last`.

    Of S shards, each has every S-th of their files, so that it draws on all of a sorted input.
    """

    store: Store
    first: int
    last: int

    @cached_property
    def shard_count(self) -> int:
        size = self.store.manifest.shard_facts
        return min(max(math.ceil(self._starts[-1] / size), 1), len(self._starts) - 1) if size else 1

    def shard(self, number: int) -> Rows:
        if self.shard_count == 1:
            return Rows.joined(self.chunks())
        files = range(number, len(self._starts) - 1, self.shard_count)
        return Rows.joined(self._inside(self._read(file), self._starts[file]) for file in files)

    def chunks(self) -> Iterator[Rows]:
        """All these rows, file by file."""
        start = 0
        for file in range(len(self._files)):
            facts = self._read(file)
            yield (rows := self._inside(facts, start))
            start += len(rows.facts)
            if facts[:, SNAPSHOT].max(initial=0) > self.last:
                return

    def where(self, is_wanted: RowTest) -> Rows:
        return Rows.joined(rows.where(is_wanted(rows.facts)) for rows in self.chunks())

    def of_triples_with(self, is_marked: RowTest) -> Rows:
        """All rows of the triples that have a marked row, which is all that their lifetimes need.

        Triples are compared by a hash, so all rows of some others may come too.
        """
        marked = np.unique(triple_hashes(self.where(is_marked).facts))
        if not len(marked):
            return Rows.joined([])
        return self.where(lambda facts: is_among(triple_hashes(facts), marked))

    @cached_property
    def _files(self) -> list[str]:
        """The store's files from the first that has such rows. They are in order of snapshots."""

        def last_snapshot(file: str) -> int:
            return int(to_facts(read_parquet(self.store.folder, file))[:, SNAPSHOT].max(initial=0))

        files = self.store.fact_files
        search_up_to = len(files) - 1 if self.first else 0
        return files[bisect_left(files, self.first, hi=search_up_to, key=last_snapshot) :]

    @cached_property
    def _starts(self) -> list[int]:
        """The position at which each file's rows start, and then the number of all rows."""
        return [0, *np.cumsum([len(rows.facts) for rows in self.chunks()]).tolist()]

    def _read(self, file: int) -> Facts:
        return to_facts(read_parquet(self.store.folder, self._files[file]))

    def _inside(self, facts: Facts, start: int) -> Rows:
        facts = facts[(facts[:, SNAPSHOT] >= self.first) & (facts[:, SNAPSHOT] <= self.last)]
        return Rows(facts, start + np.arange(len(facts)))


def triple_hashes(facts: Facts) -> NDArray[np.uint64]:
    return row_hashes(*facts.T[[SUBJECT, RELATION, OBJECT]])


def is_among(values: Facts, ascending: Facts) -> NDArray[np.bool_]:
    """`np.isin`, without sorting the second array again for every file."""
    if not len(ascending):
        return np.zeros(len(values), bool)
    return ascending[np.searchsorted(ascending, values).clip(max=len(ascending) - 1)] == values
