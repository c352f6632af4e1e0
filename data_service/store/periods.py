"""Snapshots for the continual learner, out of events or of triples that hold nothing out."""

from dataclasses import replace

import numpy as np

from cluster.common.errors import InputError
from data_service.core.clock import Clock, Times
from data_service.core.facts import (
    COLUMNS,
    OBJECT,
    RELATION,
    SUBJECT,
    TIME,
    Facts,
    row_hashes,
    row_keys,
)
from data_service.core.graph import Graph
from data_service.core.growth import ROLE, SNAPSHOT, TEST, TRAIN, VALID
from data_service.core.layouts import SnapshotSizes
from data_service.store.views import View

DEFAULT_HELD_OUT = 0.1
MAX_SNAPSHOTS = 500  # Every snapshot ranks all earlier test sets again.


def cut_by_period(view: View, period: int | str, held_out: float | None) -> Graph:
    """Make a snapshot of each period, with the triples that first occur in it."""
    facts = _first_occurrences(view)
    periods, snapshots = np.unique(_periods(view, facts[:, TIME], period), return_inverse=True)
    if len(periods) > MAX_SNAPSHOTS:
        raise InputError(
            f"data.period={period} makes {len(periods):,} snapshots, and {MAX_SNAPSHOTS} is the "
            "most. Choose a longer period, or a shorter range."
        )
    rows = np.column_stack([facts[:, :TIME], snapshots, np.full(len(facts), TRAIN)])
    entities, entity_counts = _renumber(rows, [SUBJECT, OBJECT], view.entities)
    relations, relation_counts = _renumber(rows, [RELATION], view.relations)
    layout = SnapshotSizes(entities=entity_counts, relations=relation_counts)
    graph = Graph("snapshots", rows, entities, relations, layout, synthetic=view.synthetic)
    return hold_out(graph, DEFAULT_HELD_OUT if held_out is None else held_out)


def hold_out(graph: Graph, share: float) -> Graph:
    """Draw each fact's role from its ids, so that it keeps that role as the graph grows."""
    if (graph.facts[:, ROLE] != TRAIN).any():
        raise InputError("data.held_out is for snapshots that hold no facts out, and remove none.")
    draw = row_hashes(*graph.facts[:, :SNAPSHOT].T) / 2.0**64  # Uniform from 0 to 1.
    facts = graph.facts.copy()
    facts[:, ROLE] = np.select([draw < share, draw < 2 * share], [VALID, TEST], TRAIN)
    return replace(graph, facts=facts)


def _first_occurrences(view: View) -> Facts:
    """Return the earliest event of each triple, in order of time."""
    facts = np.zeros((0, len(COLUMNS["events"])), np.int64)
    for chunk in view.chunks():  # Repeats go after each chunk, so all events are never in memory.
        facts = np.concatenate([facts, chunk])
        _, first_rows = np.unique(row_keys(facts[:, :TIME]), return_index=True)
        facts = facts[np.sort(first_rows)]
    return facts


def _periods(view: View, times: Times, period: int | str) -> Times:
    """Return the period that holds each time. A period is a number of steps, or such as `week`."""
    if str(period).isdecimal() and int(period) > 0:
        return view.timeline.step_of(times) // int(period)
    if not view.source.clock:
        raise InputError(f"This data has no dates, so data.period={period} must count time steps.")
    seconds = Clock.of(view.source.clock).starts(times)
    return Clock.of(str(period)).steps(seconds)


def _renumber(rows: Facts, columns: list[int], names: list[str]) -> tuple[list[str], list[int]]:
    """Renumber `columns` in place by first appearance, so that each snapshot's ids are a prefix.

    Return the names in their new order, and how many of them each snapshot knows.
    """
    old_ids, first_cells, cells = np.unique(
        rows[:, columns], return_index=True, return_inverse=True
    )
    by_appearance = first_cells.argsort()
    new_ids = by_appearance.argsort()
    rows[:, columns] = new_ids[cells].reshape(len(rows), -1)
    first_snapshots = rows[first_cells // len(columns), SNAPSHOT]
    arrivals = np.bincount(first_snapshots, minlength=rows[-1, SNAPSHOT] + 1)
    return [names[old_id] for old_id in old_ids[by_appearance]], arrivals.cumsum().tolist()
