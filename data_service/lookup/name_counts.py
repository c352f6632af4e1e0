"""How many facts each name has."""

from collections.abc import Iterator

import numpy as np

from data_service.core.facts import OBJECT, RELATION, SUBJECT, TIME, Facts
from data_service.core.graph import Graph
from data_service.core.growth import ROLE, TEST, TRAIN, VALID, FactLifetimes
from data_service.store.graph_state import GraphState
from data_service.store.manifest import EARLIEST, LATEST
from data_service.store.store import Store


class NameCounts:
    """For each id, its number of facts, and the time or snapshot of its first and its last."""

    def __init__(self, size: int) -> None:
        self.counts = np.zeros(size, np.int64)
        self.first = np.full(size, LATEST)
        self.last = np.full(size, EARLIEST)

    def add(self, ids: Facts, times: Facts) -> None:
        times = times.astype(np.int64)
        np.add.at(self.counts, ids, 1)
        np.minimum.at(self.first, ids, times)
        np.maximum.at(self.last, ids, times)


def count_names(data: Store | Graph) -> dict[str, NameCounts]:
    """Return the counts of `entity` and of `relation`, from one pass through the facts."""
    entities, relations = NameCounts(len(data.entities)), NameCounts(len(data.relations))
    for facts in _facts_that_hold(data):
        has_two_ends = facts[:, SUBJECT] != facts[:, OBJECT]
        entities.add(facts[:, SUBJECT], facts[:, TIME])
        entities.add(facts[has_two_ends, OBJECT], facts[has_two_ends, TIME])
        relations.add(facts[:, RELATION], facts[:, TIME])
    return {"entity": entities, "relation": relations}


def _facts_that_hold(data: Store | Graph) -> Iterator[Facts]:
    if data.kind == "events":
        yield from data.chunks()
        return
    count = data.snapshots.count
    if isinstance(data, Graph):
        yield data.facts[FactLifetimes(data.facts).holds(count - 1)]
        return
    # A held-out fact that has been trained on since is stated twice, but holds once.
    state = GraphState(data, count - 1)
    yield from (facts[facts[:, ROLE] == TRAIN] for facts in state.stated())
    yield from (state.held_out(number, role) for number in range(count) for role in (VALID, TEST))
