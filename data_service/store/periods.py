"""Snapshots for the continual learner, out of events or of triples that hold nothing out."""

from dataclasses import replace

import numpy as np

from cluster.common.errors import InputError
from data_service.core.clock import Clock, Times
from data_service.core.facts import OBJECT, RELATION, SUBJECT, TIME, Facts, row_hashes, row_keys
from data_service.core.graph import Graph
from data_service.core.growth import ROLE, SNAPSHOT, TEST, TRAIN, VALID
from data_service.core.layouts import SnapshotSizes
from data_service.store.views import View

USUALLY_HELD_OUT = 0.1
MOST_SNAPSHOTS = 500  # Every snapshot ranks all earlier test sets again.


def cut_by_period(view: View, period: int | str, held_out: float | None) -> Graph:
    """Each period's snapshot holds the triples that first occur in it."""
    facts = np.zeros((0, 4), np.int64)
    for chunk in view.chunks():
        facts = np.concatenate([facts, chunk])
        facts = facts[np.sort(np.unique(row_keys(facts[:, :TIME]), return_index=True)[1])]
    periods, snapshots = np.unique(_periods(view, facts[:, TIME], period), return_inverse=True)
    if len(periods) > MOST_SNAPSHOTS:
        raise InputError(
            f"data.period={period} makes {len(periods):,} snapshots, and {MOST_SNAPSHOTS} is the "
            "most. Choose a longer period, or a shorter range."
        )
    rows = np.column_stack([facts[:, :TIME], snapshots, np.full(len(facts), TRAIN)])
    entities, entity_sizes = _renumber(rows, [SUBJECT, OBJECT], view.entities)
    relations, relation_sizes = _renumber(rows, [RELATION], view.relations)
    layout = SnapshotSizes(entities=entity_sizes, relations=relation_sizes)
    graph = Graph("snapshots", rows, entities, relations, layout, synthetic=view.synthetic)
    return hold_out(graph, USUALLY_HELD_OUT if held_out is None else held_out)


def hold_out(graph: Graph, share: float) -> Graph:
    """Draw each fact's role from its ids, so that it keeps that role as the graph grows."""
    if (graph.facts[:, ROLE] != TRAIN).any():
        raise InputError("data.held_out is for snapshots that hold no facts out, and remove none.")
    draw = row_hashes(*graph.facts[:, :3].T) / 2.0**64
    facts = graph.facts.copy()
    facts[:, ROLE] = np.select([draw < share, draw < 2 * share], [VALID, TEST], TRAIN)
    return replace(graph, facts=facts)


def _periods(view: View, times: Times, period: int | str) -> Times:
    if str(period).isdecimal() and int(period):
        return view.timeline.step_of(times) // int(period)
    if not view.source.clock:
        raise InputError(f"This data has no dates, so data.period={period} must count time steps.")
    return Clock.of(str(period)).steps(Clock.of(view.source.clock).starts(times))


def _renumber(rows: Facts, columns: list[int], names: list[str]) -> tuple[list[str], list[int]]:
    """Number by first appearance, in place. Returns the names, and how many each snapshot knows."""
    old, first, inverse = np.unique(rows[:, columns], return_index=True, return_inverse=True)
    order = first.argsort()
    rows[:, columns] = order.argsort()[inverse].reshape(len(rows), -1)
    arrivals = np.bincount(rows[first // len(columns), SNAPSHOT], minlength=rows[-1, SNAPSHOT] + 1)
    return [names[at] for at in old[order]], arrivals.cumsum().tolist()
