"""A growing graph as it stands at one snapshot, worked out one shard at a time."""

import numpy as np

from data_service.core.facts import SUBJECT, Facts
from data_service.core.growth import ROLE, SNAPSHOT, TRAIN, FactLifetimes, in_use
from data_service.store.snapshot_shards import EntityShards
from data_service.store.store import Store


class GraphState:
    """Keeps which names are in use, the held-out facts, and the shard that was last asked for."""

    def __init__(self, store: Store, now: int) -> None:
        self.shards = EntityShards(store)
        self._now = now
        self._loaded: tuple[int, Facts] | None = None
        sizes = store.snapshots.entities[now], store.snapshots.relations[now]
        self.entity_in_use, self.relation_in_use = (np.zeros(size, bool) for size in sizes)

        held_out, positions = [], []
        for shard in range(self.shards.count):
            rows = self.shards.read(shard)
            lifetimes = FactLifetimes(rows.facts)
            self._loaded = shard, rows.facts[lifetimes.stated(now)]
            # A row is also in its object's shard, and must be taken once.
            holds = lifetimes.holds(now) & (self.shards.number_of(rows.facts[:, SUBJECT]) == shard)
            entities, relations = in_use(rows.facts[holds], *sizes)
            self.entity_in_use |= entities
            self.relation_in_use |= relations
            is_held_out = holds & (rows.facts[:, ROLE] != TRAIN)
            held_out.append(rows.facts[is_held_out])
            positions.append(rows.positions[is_held_out])
        self._held_out = np.concatenate(held_out)[np.concatenate(positions).argsort()]

    def held_out(self, snapshot: int, role: int) -> Facts:
        """Return the snapshot's VALID or TEST facts that are still to be asked, in their order."""
        facts = self._held_out
        return facts[(facts[:, SNAPSHOT] == snapshot) & (facts[:, ROLE] == role)]

    def stated(self, shard: int) -> Facts:
        """Return the shard's rows that state a fact which has not been removed since."""
        loaded = self._loaded
        if loaded is None or loaded[0] != shard:
            facts = self.shards.read(shard).facts
            self._loaded = loaded = shard, facts[FactLifetimes(facts).stated(self._now)]
        return loaded[1]
