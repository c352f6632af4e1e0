"""A knowledge graph that grows and shrinks by snapshots, as one append-only table of facts.

A row is (subject, relation, object, snapshot, role). Ids follow first appearance and never change.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from data_service.core.facts import OBJECT, RELATION, SUBJECT, Facts, row_keys
from data_service.core.graph import Graph
from data_service.core.layouts import SnapshotSizes

SNAPSHOT, ROLE = 3, 4
TRAIN, VALID, TEST, REMOVED, WITHDRAWN = range(5)
"""Roles. REMOVED ends a fact that was trained on, and WITHDRAWN one that was only held out."""
ANY = "*"
NEVER = np.iinfo(np.int64).max

Triple = tuple[str, str, str]
Ids = tuple[int, ...]


@dataclass(frozen=True)
class Snapshot:
    """What changes, by name. In `removed`, ANY stands for every name."""

    train: list[Triple] = field(default_factory=list)
    valid: list[Triple] = field(default_factory=list)
    test: list[Triple] = field(default_factory=list)
    removed: list[Triple] = field(default_factory=list)


class SnapshotBuilder:
    """Adds snapshots to a graph, or to nothing."""

    def __init__(self, graph: Graph | None = None) -> None:
        self._entities = {name: at for at, name in enumerate(graph.entities if graph else [])}
        self._relations = {name: at for at, name in enumerate(graph.relations if graph else [])}
        self._parts = [graph.facts] if graph else []
        self._entity_counts = list(graph.snapshots.entities) if graph else []
        self._relation_counts = list(graph.snapshots.relations) if graph else []
        self._dropped = Counter(graph.dropped if graph else {})
        self._role_of: dict[Ids, int] = {}  # Of the facts that hold now.
        if graph:
            holding = graph.facts[FactLifetimes(graph.facts).holds(self.snapshots - 1)].tolist()
            self._role_of = {tuple(row[:3]): row[ROLE] for row in holding}

    @property
    def snapshots(self) -> int:
        return len(self._entity_counts)

    def add(self, snapshot: Snapshot, skip_if_empty: bool = False) -> int:
        """Append a snapshot, and return how many of its rows change anything."""
        stated = [
            (self._ids(triple), role)
            for role, triples in enumerate((snapshot.train, snapshot.valid, snapshot.test))
            for triple in triples
        ]
        rows = []
        # What a snapshot both removes and states stays, so that giving it twice changes nothing.
        for fact in sorted(set(self._matches(snapshot.removed)) - {fact for fact, _ in stated}):
            role = REMOVED if self._role_of.pop(fact) == TRAIN else WITHDRAWN
            rows.append((*fact, self.snapshots, role))
        for fact, role in stated:
            # A held-out fact may arrive again for training. Any other repeat adds nothing.
            if fact in self._role_of and (role != TRAIN or self._role_of[fact] == TRAIN):
                self._dropped["repeat"] += 1
            else:
                self._role_of[fact] = role
                rows.append((*fact, self.snapshots, role))
        if skip_if_empty and not rows:
            return 0
        self._parts.append(np.array(rows, dtype=np.int64).reshape(-1, 5))
        self._entity_counts.append(len(self._entities))
        self._relation_counts.append(len(self._relations))
        return len(rows)

    def graph(self, synthetic: bool = False) -> Graph:
        names = list(self._entities), list(self._relations)
        facts = np.concatenate(self._parts)
        sizes = SnapshotSizes(entities=self._entity_counts, relations=self._relation_counts)
        return Graph("snapshots", facts, *names, sizes, dict(self._dropped), synthetic)

    def _ids(self, triple: Triple) -> Ids:
        tables = self._entities, self._relations, self._entities
        return tuple(t.setdefault(name, len(t)) for t, name in zip(tables, triple, strict=True))

    def _matches(self, patterns: Iterable[Triple]) -> Iterator[Ids]:
        """The facts that hold now and fit a pattern."""
        tables = self._entities, self._relations, self._entities
        holding = None
        for pattern in patterns:
            ids = tuple(table.get(name, -1) for table, name in zip(tables, pattern, strict=True))
            if ANY in pattern:
                if holding is None:
                    holding = np.array(list(self._role_of), dtype=np.int64).reshape(-1, 3)
                fits = ((holding == ids) | [name == ANY for name in pattern]).all(1)
                found = list(map(tuple, holding[fits].tolist()))
            else:
                found = [ids] * (ids in self._role_of)
            if not found:
                self._dropped["removal of an unknown fact"] += 1
            yield from found


class FactLifetimes:
    """Which rows count at which snapshot."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._triples = np.unique(row_keys(facts[:, :3]), return_inverse=True)[1]
        self._removed_at = self._next(facts[:, ROLE] >= REMOVED)
        self._trained_at = self._next(facts[:, ROLE] == TRAIN)

    def stated(self, snapshot: int) -> NDArray[np.bool_]:
        """The rows up to `snapshot` that state a fact which has not been removed since."""
        stating = (self._facts[:, ROLE] < REMOVED) & (self._facts[:, SNAPSHOT] <= snapshot)
        return stating & (self._removed_at > snapshot)

    def holds(self, snapshot: int) -> NDArray[np.bool_]:
        """The same facts, each once: as trained on, or else as still held out."""
        superseded = (self._facts[:, ROLE] != TRAIN) & (self._trained_at <= snapshot)
        return self.stated(snapshot) & ~superseded

    def _next(self, marked: NDArray[np.bool_]) -> NDArray[np.int64]:
        """For each row, the first later snapshot in which a marked row has the same triple."""
        horizon = int(self._facts[:, SNAPSHOT].max(initial=0)) + 1
        stamps = self._triples * horizon + self._facts[:, SNAPSHOT]
        marks = np.append(np.sort(stamps[marked]), NEVER)
        following = marks[np.searchsorted(marks, stamps, side="right")]
        return np.where(following // horizon == self._triples, following % horizon, NEVER)


def in_use(facts: Facts, entities: int, relations: int) -> tuple[NDArray[np.bool_], ...]:
    """Which entities, and which relations, some of `facts` name."""
    ends = facts[:, [SUBJECT, OBJECT]].ravel()
    return (
        np.bincount(ends, minlength=entities) > 0,
        np.bincount(facts[:, RELATION], minlength=relations) > 0,
    )
