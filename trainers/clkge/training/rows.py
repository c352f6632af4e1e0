"""Which facts a snapshot trains on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from data_service.core.facts import Facts
from data_service.core.growth import REMOVED, ROLE, SNAPSHOT, TRAIN, FactLifetimes
from data_service.store.snapshot_shards import Rows, TripleShards
from data_service.store.store import Store
from trainers.clkge.settings import CLKGESettings

PRIORITIES_AT_ONCE = 2**20


@dataclass(frozen=True)
class TrainingRows:
    """A snapshot's new rows, and up to `memory.replay` earlier training facts that still hold."""

    settings: CLKGESettings
    store: Store
    snapshot: int

    def read(self, shard: int) -> Facts:
        return self._select(self._shards.read(shard))

    def select(self, facts: Facts) -> Facts:
        """Return the rows of all shards together, given all facts of the store."""
        return self._select(Rows(facts, np.arange(len(facts))))

    @cached_property
    def sizes(self) -> list[int]:
        """How many rows each shard has."""
        return [len(self.read(shard)) for shard in range(self._shards.count)]

    @cached_property
    def _shards(self) -> TripleShards:
        first = 0 if self.settings.memory.replay else self.snapshot
        return TripleShards(self.store, first, self.snapshot)

    def _select(self, rows: Rows) -> Facts:
        memory, facts = self.settings.memory, rows.facts
        if self.snapshot and not memory.train_later:
            return facts[:0]
        unlearns = self.settings.loss.unlearn and memory.weights  # Fresh weights have no need to.
        roles = (TRAIN, REMOVED) if unlearns else (TRAIN,)
        new = facts[(facts[:, SNAPSHOT] == self.snapshot) & np.isin(facts[:, ROLE], roles)]
        if not memory.replay:
            return new
        replayed = self._earlier(facts)
        if memory.replay != "all":
            replayed = replayed[self._priorities(rows.positions[replayed]) <= self._last_priority]
        return np.concatenate([new, facts[replayed]])

    def _earlier(self, facts: Facts) -> NDArray[np.int64]:
        """Return the indices of the earlier snapshots' training facts that still hold."""
        is_earlier = (facts[:, SNAPSHOT] < self.snapshot) & (facts[:, ROLE] == TRAIN)
        return np.flatnonzero(is_earlier & FactLifetimes(facts).holds(self.snapshot))

    @cached_property
    def _last_priority(self) -> float:
        """The highest priority that is replayed."""
        lowest = np.zeros(0)
        for facts, positions in map(self._shards.read, range(self._shards.count)):
            lowest = np.concatenate([lowest, self._priorities(positions[self._earlier(facts)])])
            lowest = np.sort(lowest)[: int(self.settings.memory.replay)]
        return float(lowest.max(initial=0))

    def _priorities(self, positions: NDArray[np.int64]) -> NDArray[np.float64]:
        """Give each fact a fixed random number, by its ascending position in the store.

        Replaying the lowest is reservoir sampling, with no buffer to carry between snapshots.
        """
        generator, priorities = np.random.default_rng(self.settings.seed), np.zeros(len(positions))
        for start in range(0, positions.max(initial=-1) + 1, PRIORITIES_AT_ONCE):
            inside = slice(*np.searchsorted(positions, [start, start + PRIORITIES_AT_ONCE]))
            priorities[inside] = generator.random(PRIORITIES_AT_ONCE)[positions[inside] - start]
        return priorities


def rows_of_role(store: Store, snapshot: int, role: int) -> Iterator[Facts]:
    """Yield a snapshot's rows of one role, a few at a time."""
    for facts in TripleShards(store, snapshot, snapshot).chunks():
        yield facts[facts[:, ROLE] == role]
