"""A store's snapshots together with one more, without reading all of them at once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from data_service.core.facts import Facts, Kind, row_hashes
from data_service.core.graph import Graph, fingerprint_of
from data_service.core.growth import ANY, UNKNOWN_ID, Snapshot, SnapshotBuilder
from data_service.core.layouts import HasLayout, SnapshotSizes
from data_service.store.snapshot_shards import RowTest, SnapshotRows, is_among
from data_service.store.store import Store


@dataclass(frozen=True, eq=False)
class GrownGraph(HasLayout):
    kind: ClassVar[Kind] = "snapshots"

    store: Store
    new: Facts
    """The rows of the last snapshot: those of its facts that change anything."""
    entities: list[str]
    relations: list[str]
    layout: SnapshotSizes
    dropped: dict[str, int]

    @classmethod
    def of(cls, store: Store, snapshot: Snapshot) -> "GrownGraph":
        """Compare the snapshot with the earlier rows of only the triples that it names."""
        earlier = (
            SnapshotRows(store, 0, store.snapshots.count - 1)
            .where(_named_by(snapshot, store))
            .facts
        )
        names = store.entities, store.relations
        builder = SnapshotBuilder(Graph("snapshots", earlier, *names, store.layout, store.dropped))
        builder.add(snapshot)
        graph = builder.graph()
        new = graph.facts[len(earlier) :]
        return cls(store, new, graph.entities, graph.relations, graph.snapshots, graph.dropped)

    @property
    def synthetic(self) -> bool:
        return self.store.synthetic

    def chunks(self) -> Iterator[Facts]:
        """The new rows fill up the last file, so that the files do not depend on the updates."""
        chunks = self.store.chunks()
        last = next(chunks)
        for chunk in chunks:
            yield last
            last = chunk
        yield np.concatenate([last, self.new])

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self)


def _named_by(snapshot: Snapshot, store: Store) -> RowTest:
    """Return a test for the rows whose triple the snapshot states or removes.

    It compares hashes, so it may pass other rows too. Those do no harm.
    """
    entity_ids = {name: number for number, name in enumerate(store.entities)}
    relation_ids = {name: number for number, name in enumerate(store.relations)}
    vocabularies = entity_ids, relation_ids, entity_ids
    # By the columns that are no wildcards. Only in a removal is ANY one.
    patterns: dict[tuple[int, ...], list[list[int]]] = defaultdict(list)
    stated = [*snapshot.train, *snapshot.valid, *snapshot.test]
    for triples, wildcard in ((stated, None), (snapshot.removed, ANY)):
        for triple in triples:
            columns = tuple(at for at, name in enumerate(triple) if name != wildcard)
            patterns[columns].append(
                [vocabularies[at].get(triple[at], UNKNOWN_ID) for at in columns]
            )
    hashes = {columns: np.sort(row_hashes(*np.array(ids).T)) for columns, ids in patterns.items()}

    def is_named(facts: Facts) -> NDArray[np.bool_]:
        found = np.zeros(len(facts), bool)
        for columns, wanted in hashes.items():
            found |= is_among(row_hashes(*facts.T[list(columns)]), wanted)
        return found

    return is_named
