"""A growing graph as it stands at one snapshot, without holding its training facts.

A fact holds unless another row of its triple ends it. Few triples have such rows, so only their
lifetimes are worked out. Everything else is found by going through the store's files.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from data_service.core.facts import Facts
from data_service.core.growth import REMOVED, ROLE, SNAPSHOT, TRAIN, FactLifetimes, in_use
from data_service.store.snapshot_shards import RowTest, SnapshotRows, is_among
from data_service.store.store import Store


class GraphState:
    """Keeps which names are in use and the held-out facts. A graph of one shard is kept whole."""

    def __init__(self, store: Store, now: int) -> None:
        self._rows = SnapshotRows(store, 0, now)
        exceptional = self._rows.of_triples_with(lambda facts: facts[:, ROLE] != TRAIN)
        lifetimes = FactLifetimes(exceptional.facts)
        self._ended = exceptional.positions[~lifetimes.stated(now)]
        is_held_out = lifetimes.holds(now) & (exceptional.facts[:, ROLE] != TRAIN)
        self._held_out = exceptional.facts[is_held_out]
        self._kept: list[Facts] = []
        if not store.manifest.shard_facts:
            self._kept = list(self.stated())

        sizes = store.snapshots.entities[now], store.snapshots.relations[now]
        self.entity_in_use, self.relation_in_use = (np.zeros(size, bool) for size in sizes)
        for facts in self.stated():
            entities, relations = in_use(facts, *sizes)
            self.entity_in_use |= entities
            self.relation_in_use |= relations

    def held_out(self, snapshot: int, role: int) -> Facts:
        """Return the snapshot's VALID or TEST facts that are still to be asked, in their order."""
        facts = self._held_out
        return facts[(facts[:, SNAPSHOT] == snapshot) & (facts[:, ROLE] == role)]

    def stated(self) -> Iterator[Facts]:
        """Yield the rows that state a fact which has not been removed since, a few at a time."""
        if self._kept:
            return iter(self._kept)
        return (
            facts[~is_among(positions, self._ended)] for facts, positions in self._rows.chunks()
        )

    def stated_where(self, is_wanted: RowTest) -> Facts:
        return np.concatenate([facts[is_wanted(facts)] for facts in self.stated()])


def removed_positions(store: Store, now: int) -> NDArray[np.int64]:
    """Return where the rows are that have been removed by snapshot `now`, with their removals."""
    rows = SnapshotRows(store, 0, now).of_triples_with(lambda facts: facts[:, ROLE] >= REMOVED)
    return rows.positions[~FactLifetimes(rows.facts).stated(now)]
