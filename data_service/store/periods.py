"""Snapshots for the continual learner, out of events or of triples that hold nothing out."""

from collections import deque
from collections.abc import Iterable, Iterator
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
from data_service.core.growth import NEVER, REMOVED, ROLE, SNAPSHOT, TEST, TRAIN, VALID, WITHDRAWN
from data_service.core.layouts import SnapshotSizes
from data_service.store.views import View, admission_times

DEFAULT_HELD_OUT = 0.1
MAX_SNAPSHOTS = 500  # Every snapshot ranks all earlier test sets again.


def cut_by_period(
    view: View, period: int | str, held_out: float | None, min_count: int = 1
) -> Graph:
    """Make a snapshot of each period, with the triples that first occur in it."""
    chunks = view.chunks() if min_count == 1 else _between_frequent_actors(view, period, min_count)
    facts = _first_occurrences(chunks)
    if not len(facts):
        raise InputError(f"data.min_count={min_count} leaves no facts.")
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
    is_removal = graph.facts[:, ROLE] == REMOVED
    if (graph.facts[~is_removal, ROLE] != TRAIN).any():
        raise InputError("data.held_out is for snapshots that hold no facts out.")
    draw = row_hashes(*graph.facts[:, :SNAPSHOT].T) / 2.0**64  # Uniform from 0 to 1.
    roles = np.select([draw < share, draw < 2 * share], [VALID, TEST], TRAIN)
    facts = graph.facts.copy()
    facts[:, ROLE] = np.where(is_removal, np.where(roles == TRAIN, REMOVED, WITHDRAWN), roles)
    return replace(graph, facts=facts)


def _between_frequent_actors(view: View, period: int | str, min_count: int) -> Iterator[Facts]:
    """Keep an event if both its actors have had `min_count` by the end of its own period."""
    lacking = np.full(len(view.entities), min_count)
    ((_, admitted_at),) = deque(admission_times(view.chunks(), lacking), maxlen=1)
    is_admitted = admitted_at <= view.last
    first_periods = np.full(len(lacking), NEVER)
    first_periods[is_admitted] = _periods(view, admitted_at[is_admitted], period)
    for events in view.chunks():
        both_from = first_periods[events[:, [SUBJECT, OBJECT]]].max(1)
        yield events[_periods(view, events[:, TIME], period) >= both_from]


def _first_occurrences(chunks: Iterable[Facts]) -> Facts:
    """Return the earliest event of each triple, in order of time."""
    facts = np.zeros((0, len(COLUMNS["events"])), np.int64)
    for chunk in chunks:  # Repeats go after each chunk, so all events are never in memory.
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
