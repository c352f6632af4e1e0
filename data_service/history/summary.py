"""A summary of past events, from which every lookup about a later time step has its exact answer.

Lookups need two things of the past: counts, and the last few events of something. So a summary is
a shorter list of real events. The last event of each triple carries the counts of all that
triple's events, and a few others are kept, with no weight, because a window would show them.
Summaries of consecutive stretches of time merge into the summary of the whole stretch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from data_service.core.facts import (
    OBJECT,
    RELATION,
    SUBJECT,
    TIME,
    Facts,
    narrow_to_int32,
    row_hashes,
    row_keys,
    time_keys,
)
from data_service.core.layouts import Timeline

BUCKETS = 8
"""A summary's triples are divided by their pair of entities, so that a task holds one part."""


@dataclass(frozen=True)
class Needs:
    """What the lookups that will use a summary ask for."""

    half_lives: tuple[float, ...]
    """In time steps."""
    events_per_entity: int
    events_per_pair: int
    latest_events: int
    """Of the whole graph."""


@dataclass(frozen=True)
class WeightedEvents:
    """Events that each stand for some number of events, up to their own time."""

    rows: Facts  # [n, 4]
    counts: NDArray[np.int32]  # [n]
    decayed: NDArray[np.float32]  # [n, half-lives]: the decayed counts at the row's time step

    @classmethod
    def of(cls, events: Facts, half_lives: int) -> Self:
        """Each event stands for itself."""
        size = len(events)
        return cls(events, np.ones(size, np.int32), np.ones((size, half_lives), np.float32))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            narrow_to_int32(np.concatenate([part.rows for part in parts])),
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.decayed for part in parts]),
        )

    def __getitem__(self, which: NDArray[np.bool_] | NDArray[np.int64]) -> Self:
        return type(self)(self.rows[which], self.counts[which], self.decayed[which])

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Summary:
    """All that lookups need of the events before some time step."""

    triples: WeightedEvents
    """The last event of each triple, and each pair's last events. Each pair's are in order."""
    recent: Facts
    """Each entity's last events and the graph's latest ones, in order."""
    activity: WeightedEvents
    """One row (entity, 0, entity, time) for each entity: all its events, in both directions."""

    def in_steps(self, timeline: Timeline, half_lives: slice) -> "Summary":
        """With times in steps, as an index takes them, and only some columns of decayed counts."""

        def converted(events: WeightedEvents) -> WeightedEvents:
            rows = timeline.in_steps(events.rows)
            return WeightedEvents(rows, events.counts, events.decayed[:, half_lives])

        recent = timeline.in_steps(self.recent)
        return Summary(converted(self.triples), recent, converted(self.activity))

    def with_events(self, events: Facts) -> "Summary":
        """With further events, which are not folded. They are in order of time.

        Late ones, from before the summary's end, go to their place. That is exact too: they add
        to the counts, and can only push other events out of a window.
        """
        half_lives = self.triples.decayed.shape[1]
        triples = WeightedEvents.joined([self.triples, WeightedEvents.of(events, half_lives)])
        recent = narrow_to_int32(np.concatenate([self.recent, events]))
        own_activity = WeightedEvents.of(as_activity(events), half_lives)
        activity = WeightedEvents.joined([self.activity, own_activity])
        if len(events) and events[0, TIME] <= self.recent[-1, TIME]:
            triples = triples[time_keys(triples.rows).argsort()]
            recent = recent[time_keys(recent).argsort()]
            activity = activity[activity.rows[:, TIME].argsort(kind="stable")]
        return Summary(triples, recent, activity)


def bucket_of(events: Facts) -> NDArray[np.uint64]:
    """The same for all events between two entities, whichever of them is the subject."""
    return row_hashes(*_pairs(events).T) % np.uint64(BUCKETS)


def fold_triples(events: WeightedEvents, steps: NDArray[np.int64], needs: Needs) -> WeightedEvents:
    """`Summary.triples` of events that are in order of time. `steps` has each one's time step."""
    folded, is_last = _fold(events, row_keys(events.rows[:, :TIME]), steps, needs.half_lives)
    in_window = _is_among_last(row_keys(_pairs(events.rows)), needs.events_per_pair)
    return folded[is_last | in_window]


def keep_recent(events: Facts, needs: Needs) -> Facts:
    """`Summary.recent` of events that are in order of time."""
    ends = events[:, [SUBJECT, OBJECT]].ravel()
    in_window = _is_among_last(ends, needs.events_per_entity)
    is_kept = in_window[0::2] | in_window[1::2]
    is_kept[max(len(events) - needs.latest_events, 0) :] = True
    return events[is_kept]


def as_activity(events: Facts) -> Facts:
    """Two rows (entity, 0, entity, time) for each event: its subject's and its object's."""
    rows = np.repeat(events, 2, axis=0)
    rows[:, SUBJECT] = rows[:, OBJECT] = events[:, [SUBJECT, OBJECT]].ravel()
    rows[:, RELATION] = 0
    return rows


def fold_activity(rows: WeightedEvents, steps: NDArray[np.int64], needs: Needs) -> WeightedEvents:
    """`Summary.activity` of rows from `as_activity` that are in order of time."""
    folded, is_last = _fold(rows, rows.rows[:, SUBJECT], steps, needs.half_lives)
    return folded[is_last]


def _pairs(events: Facts) -> Facts:
    subjects, objects = events[:, SUBJECT], events[:, OBJECT]
    return np.column_stack([np.minimum(subjects, objects), np.maximum(subjects, objects)])


def _groups(keys: NDArray[np.integer]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The stable order that groups equal keys, and where each group starts in that order."""
    order = keys.argsort(kind="stable")
    return order, np.flatnonzero(np.diff(keys[order], prepend=-1))


def _is_among_last(keys: NDArray[np.integer], count: int) -> NDArray[np.bool_]:
    """Whether each position is among the last `count` that have its key."""
    order, starts = _groups(keys)
    sizes = np.diff(starts, append=len(keys))
    is_among = np.empty(len(keys), bool)
    is_among[order] = np.repeat(starts + sizes, sizes) - np.arange(len(keys)) <= count
    return is_among


def _fold(
    events: WeightedEvents,
    keys: NDArray[np.integer],
    steps: NDArray[np.int64],
    half_lives: Sequence[float],
) -> tuple[WeightedEvents, NDArray[np.bool_]]:
    """The events with all weight of each key on its last one, and which ones those are."""
    counts, decayed = np.zeros_like(events.counts), np.zeros_like(events.decayed)
    is_last = np.zeros(len(events), bool)
    if len(events):
        order, starts = _groups(keys)
        sizes = np.diff(starts, append=len(keys))
        lasts = order[starts + sizes - 1]
        ages = np.repeat(steps[lasts], sizes) - steps[order]
        is_last[lasts] = True
        counts[lasts] = np.add.reduceat(events.counts[order], starts)
        for column, half_life in enumerate(half_lives):
            weights = events.decayed[order, column] * np.exp2(-ages / half_life)  # In float64.
            decayed[lasts, column] = np.add.reduceat(weights, starts)
    return WeightedEvents(events.rows, counts, decayed), is_last
