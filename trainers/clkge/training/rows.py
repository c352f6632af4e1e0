"""Which facts a snapshot trains on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from data_service.core.facts import Facts
from data_service.core.growth import REMOVED, ROLE, SNAPSHOT, TRAIN
from data_service.store.graph_state import removed_positions
from data_service.store.snapshot_shards import Rows, SnapshotRows, is_among
from data_service.store.store import Store
from trainers.clkge.settings import CLKGESettings

PRIORITIES_AT_ONCE = 2**17


@dataclass(frozen=True)
class TrainingRows:
    """A snapshot's new rows, and up to `memory.replay` earlier training facts that still hold."""

    settings: CLKGESettings
    store: Store
    snapshot: int

    def read(self, shard: int) -> Facts:
        return self._select(self._rows.shard(shard))

    def select(self, facts: Facts) -> Facts:
        """Return the rows of all shards together, given all facts of the store."""
        return self._select(Rows(facts, np.arange(len(facts))))

    @cached_property
    def sizes(self) -> list[int]:
        """How many rows each shard has."""
        return [len(self.read(shard)) for shard in range(self._rows.shard_count)]

    @cached_property
    def _rows(self) -> SnapshotRows:
        first = 0 if self.settings.memory.replay else self.snapshot
        return SnapshotRows(self.store, first, self.snapshot)

    def _select(self, rows: Rows) -> Facts:
        memory, facts = self.settings.memory, rows.facts
        if self.snapshot and not memory.train_later:
            return facts[:0]
        unlearns = self.settings.loss.unlearn and memory.weights  # Fresh weights have no need to.
        roles = (TRAIN, REMOVED) if unlearns else (TRAIN,)
        new = facts[(facts[:, SNAPSHOT] == self.snapshot) & np.isin(facts[:, ROLE], roles)]
        if not memory.replay:
            return new
        replayed = self._earlier(rows)
        if memory.replay != "all":
            replayed = replayed.where(self._priorities(replayed.positions) <= self._last_priority)
        return np.concatenate([new, replayed.facts])

    def _earlier(self, rows: Rows) -> Rows:
        """Keep the earlier snapshots' training facts that still hold."""
        is_earlier = (rows.facts[:, SNAPSHOT] < self.snapshot) & (rows.facts[:, ROLE] == TRAIN)
        return rows.where(is_earlier & ~is_among(rows.positions, self._removed))

    @cached_property
    def _removed(self) -> NDArray[np.int64]:
        return removed_positions(self.store, self.snapshot)

    @cached_property
    def _last_priority(self) -> float:
        """The highest priority that is replayed."""
        lowest = np.zeros(0)
        for rows in self._rows.chunks():
            lowest = np.concatenate([lowest, self._priorities(self._earlier(rows).positions)])
            lowest = np.sort(lowest)[: int(self.settings.memory.replay)]
        return float(lowest.max(initial=0))

    def _priorities(self, positions: NDArray[np.int64]) -> NDArray[np.float64]:
        """Give each fact a fixed random number, by its ascending position in the store.

        Replaying the lowest is reservoir sampling, with no buffer to carry between snapshots.
        """
        priorities = np.zeros(len(positions))
        for start in np.unique(positions - positions % PRIORITIES_AT_ONCE).tolist():
            inside = slice(*np.searchsorted(positions, [start, start + PRIORITIES_AT_ONCE]))
            generator = np.random.Generator(np.random.PCG64(self.settings.seed).advance(start))
            priorities[inside] = generator.random(PRIORITIES_AT_ONCE)[positions[inside] - start]
        return priorities


def rows_of_role(store: Store, snapshot: int, role: int) -> Iterator[Facts]:
    """Yield a snapshot's rows of one role, a few at a time."""
    for facts, _ in SnapshotRows(store, snapshot, snapshot).chunks():
        yield facts[facts[:, ROLE] == role]
