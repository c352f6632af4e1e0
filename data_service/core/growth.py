"""A knowledge graph that grows and shrinks by snapshots, as one append-only table of facts.

A row is (subject, relation, object, snapshot, role). Ids follow first appearance and never change.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from data_service.core.facts import COLUMNS, OBJECT, RELATION, SUBJECT, Facts, row_keys
from data_service.core.graph import Graph
from data_service.core.layouts import SnapshotSizes

SNAPSHOT, ROLE = 3, 4
TRAIN, VALID, TEST, REMOVED, WITHDRAWN = range(5)
"""Roles. REMOVED ends a fact that was trained on, and WITHDRAWN one that was only held out."""
ANY = "*"
UNKNOWN_ID = -1
NEVER = np.iinfo(np.int64).max

Triple = tuple[str, str, str]
TripleIds = tuple[int, ...]


@dataclass(frozen=True)
class Snapshot:
    """The triples that one snapshot adds and removes. In `removed`, ANY matches every name."""

    train: list[Triple] = field(default_factory=list)
    valid: list[Triple] = field(default_factory=list)
    test: list[Triple] = field(default_factory=list)
    removed: list[Triple] = field(default_factory=list)


class SnapshotBuilder:
    """Builds a graph snapshot by snapshot, from nothing or on top of an existing one."""

    def __init__(self, graph: Graph | None = None) -> None:
        self._entity_ids = _ids_by_name(graph.entities if graph else [])
        self._relation_ids = _ids_by_name(graph.relations if graph else [])
        self._fact_arrays = [graph.facts] if graph else []
        self._entity_counts = list(graph.snapshots.entities) if graph else []
        self._relation_counts = list(graph.snapshots.relations) if graph else []
        self._dropped = Counter(graph.dropped if graph else {})
        self._roles: dict[TripleIds, int] = {}  # Has exactly the facts that hold now.
        if graph:
            holds = FactLifetimes(graph.facts).holds(self.snapshots - 1)
            self._roles = {tuple(row[:SNAPSHOT]): row[ROLE] for row in graph.facts[holds].tolist()}

    @property
    def snapshots(self) -> int:
        return len(self._entity_counts)

    def add(self, snapshot: Snapshot, skip_if_empty: bool = False) -> int:
        """Append a snapshot, and return how many of its rows change anything."""
        by_role = {TRAIN: snapshot.train, VALID: snapshot.valid, TEST: snapshot.test}
        stated: list[tuple[TripleIds, int]] = []
        for role, triples in by_role.items():
            stated += [(self._assign_ids(triple), role) for triple in triples]
        # What a snapshot both removes and states stays, so that giving it twice changes nothing.
        removed = set(self._matches(snapshot.removed)) - {fact for fact, _ in stated}

        rows = []
        for fact in sorted(removed):
            was_trained_on = self._roles.pop(fact) == TRAIN
            rows.append((*fact, self.snapshots, REMOVED if was_trained_on else WITHDRAWN))
        for fact, role in stated:
            old_role = self._roles.get(fact)
            # A held-out fact may arrive again for training. Any other repeat adds nothing.
            if old_role is None or (role == TRAIN and old_role != TRAIN):
                self._roles[fact] = role
                rows.append((*fact, self.snapshots, role))
            else:
                self._dropped["repeat"] += 1
        if skip_if_empty and not rows:
            return 0
        self._fact_arrays.append(np.array(rows, np.int64).reshape(-1, len(COLUMNS["snapshots"])))
        self._entity_counts.append(len(self._entity_ids))
        self._relation_counts.append(len(self._relation_ids))
        return len(rows)

    def graph(self, synthetic: bool = False) -> Graph:
        return Graph(
            kind="snapshots",
            facts=np.concatenate(self._fact_arrays),
            entities=list(self._entity_ids),
            relations=list(self._relation_ids),
            layout=SnapshotSizes(entities=self._entity_counts, relations=self._relation_counts),
            dropped=dict(self._dropped),
            synthetic=synthetic,
        )

    def _assign_ids(self, triple: Triple) -> TripleIds:
        """Return a triple's ids, giving the next ones to names that are new."""
        entities, relations = self._entity_ids, self._relation_ids
        return (
            entities.setdefault(triple[SUBJECT], len(entities)),
            relations.setdefault(triple[RELATION], len(relations)),
            entities.setdefault(triple[OBJECT], len(entities)),
        )

    def _matches(self, patterns: Iterable[Triple]) -> Iterator[TripleIds]:
        """Yield the facts that hold now and match a pattern. Count the patterns that match none."""
        current = None  # Built at the first wildcard, since most removals have none.
        for pattern in patterns:
            ids = (
                self._entity_ids.get(pattern[SUBJECT], UNKNOWN_ID),
                self._relation_ids.get(pattern[RELATION], UNKNOWN_ID),
                self._entity_ids.get(pattern[OBJECT], UNKNOWN_ID),
            )
            if ANY in pattern:
                if current is None:
                    current = np.array(list(self._roles), np.int64).reshape(-1, len(pattern))
                is_wildcard = [name == ANY for name in pattern]
                is_match = ((current == ids) | is_wildcard).all(axis=1)
                found = [tuple(fact) for fact in current[is_match].tolist()]
            else:
                found = [ids] if ids in self._roles else []
            if not found:
                self._dropped["removal of an unknown fact"] += 1
            yield from found


class FactLifetimes:
    """Tells which rows of a growing graph are in force at a snapshot."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        _, self._triple_numbers = np.unique(row_keys(facts[:, :SNAPSHOT]), return_inverse=True)
        self._removed_at = self._next_snapshot(facts[:, ROLE] >= REMOVED)
        self._trained_at = self._next_snapshot(facts[:, ROLE] == TRAIN)

    def stated(self, snapshot: int) -> NDArray[np.bool_]:
        """Mark the rows up to `snapshot` that state a fact which has not been removed since."""
        is_statement = self._facts[:, ROLE] < REMOVED
        has_arrived = self._facts[:, SNAPSHOT] <= snapshot
        return is_statement & has_arrived & (self._removed_at > snapshot)

    def holds(self, snapshot: int) -> NDArray[np.bool_]:
        """Mark one row for each stated fact: its training row, or else its held-out row."""
        is_superseded = (self._facts[:, ROLE] != TRAIN) & (self._trained_at <= snapshot)
        return self.stated(snapshot) & ~is_superseded

    def _next_snapshot(self, is_marked: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Find each row's first later snapshot with a marked row of the same triple, or NEVER."""
        # With (triple, snapshot) packed into one sorted key, this is a binary search.
        snapshot_count = int(self._facts[:, SNAPSHOT].max(initial=0)) + 1
        keys = self._triple_numbers * snapshot_count + self._facts[:, SNAPSHOT]
        marked_keys = np.append(np.sort(keys[is_marked]), NEVER)
        next_keys = marked_keys[np.searchsorted(marked_keys, keys, side="right")]
        next_triples, next_snapshots = np.divmod(next_keys, snapshot_count)
        return np.where(next_triples == self._triple_numbers, next_snapshots, NEVER)


def in_use(facts: Facts, entities: int, relations: int) -> tuple[NDArray[np.bool_], ...]:
    """Mark the entities, and the relations, that occur in `facts`."""
    endpoints = facts[:, [SUBJECT, OBJECT]].ravel()
    return (
        np.bincount(endpoints, minlength=entities) > 0,
        np.bincount(facts[:, RELATION], minlength=relations) > 0,
    )


def _ids_by_name(names: list[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(names)}
