"""The events before an origin, which are all that an outlook may know, and those after it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from data_service.core.clock import DAY, WEEK, Clock
from data_service.core.facts import OBJECT, RELATION, SUBJECT, TIME, Facts, row_hashes, row_keys
from data_service.store.extended import ExtendedEvents, without
from trainers.diffutkg.outlooks.coverage import Coverage, Gaps
from trainers.diffutkg.outlooks.reports import COUNT, ReadRepeats

# Spans of time are given for a window of 7 steps, and grow in proportion for a longer one.
USUAL_WINDOW = 7
LOOKBACK = 365
RECENT = 90  # The span of `usual`, and of the events that make a cell active.
MOST_EVENTS = 2**22  # The look-back ends sooner if it would hold more.
FEWEST_CYCLES = 3
CYCLE_PRIOR = 20  # So many events are added to each phase of a cycle, or a sparse one is noise.


@dataclass(frozen=True)
class Grouping:
    """Which relations count together."""

    of_relation: np.ndarray
    """[relations]: each one's group, or -1 to leave it out."""

    @classmethod
    def of(cls, chosen: list[int] | tuple[int, ...], relations: int) -> "Grouping":
        """One group of the `chosen` relations. If none is chosen, it has them all."""
        return cls(np.isin(np.arange(relations), chosen or range(relations)) - 1)

    @classmethod
    def singles(cls, relations: int) -> "Grouping":
        return cls(np.arange(relations))

    @cached_property
    def count(self) -> int:
        return int(self.of_relation.max()) + 1

    @cached_property
    def is_any(self) -> bool:
        return not self.of_relation.any()


@dataclass(frozen=True)
class Cells:
    """Cells under one grouping. Each array has an entry for each cell."""

    subjects: np.ndarray
    groups: np.ndarray
    objects: np.ndarray

    @classmethod
    def of_events(cls, events: Facts, grouping: Grouping) -> "Cells":
        groups = grouping.of_relation[events[:, RELATION]]
        return cls(events[:, SUBJECT].astype(np.int64), groups, events[:, OBJECT].astype(np.int64))

    @classmethod
    def of_keys(cls, keys: np.ndarray, entities: int, groups: int) -> "Cells":
        pairs, group = np.divmod(keys, groups)
        return cls(pairs // entities, group, pairs % entities)

    def keys(self, entities: int, groups: int) -> np.ndarray:
        """Integers that sort by subject, then by object, and then by group."""
        return (self.subjects * entities + self.objects) * groups + self.groups

    def mirrored(self) -> "Cells":
        return Cells(self.objects, self.groups, self.subjects)

    def pairs(self) -> "Cells":
        """The same ends, under the grouping of any relation."""
        return Cells(self.subjects, np.zeros_like(self.groups), self.objects)

    def __getitem__(self, rows: np.ndarray | slice) -> "Cells":
        return Cells(self.subjects[rows], self.groups[rows], self.objects[rows])

    def __len__(self) -> int:
        return len(self.subjects)


@dataclass(frozen=True)
class Past:
    """The look-back of one origin."""

    events: Facts
    """Sorted by subject, object, time and COUNT. Their time counts steps from `first`."""
    first: int
    shares: np.ndarray
    """[steps]: how much of each step from `first` on is covered. The last one is not 0."""
    origin: int
    cycle: np.ndarray
    """[period]: how busy the graph is in each phase of its week or day, around a mean of 1."""
    scale: float
    """What spans of time are multiplied by."""
    entities: int
    relations: int

    @property
    def end(self) -> int:
        """The step after the last covered one. The time from there to the origin is unknown."""
        return self.first + len(self.shares)

    @property
    def recent_steps(self) -> int:
        return min(round(RECENT * self.scale), len(self.shares))

    def busyness(self, first: int, stop: int) -> np.ndarray:
        return self.cycle[np.arange(first, stop) % len(self.cycle)]


class Chronicle:
    """A graph's events by time step. It holds only the shards that it was last asked about."""

    def __init__(
        self,
        graph: ExtendedEvents,
        gaps: Gaps,
        repeats: ReadRepeats,
        window: int,
        last_shard: Facts | None = None,
    ) -> None:
        """Give the store's `last_shard` if it has been read already."""
        self.graph, self.timeline, self.window = graph, graph.timeline, window
        self.scale = max(1, window / USUAL_WINDOW)
        times, counts = graph.times()
        self.steps, positions = np.unique(self.timeline.step_of(times), return_inverse=True)
        self._events_before = np.append(0, np.bincount(positions, counts).cumsum())  # [steps + 1]
        self.coverage = Coverage(self.timeline, gaps, self.steps)
        self._repeats, self._last_shard = repeats, last_shard
        self._shards: dict[int, Facts] = {}

    def end_before(self, origin: int) -> int:
        """The step after the last covered one before `origin`, which lies after the first event."""
        end = min(origin, int(self.steps[-1]) + 1)
        if self.coverage.shares(end - 1, end)[0]:
            return end
        return int(self.steps[np.searchsorted(self.steps, origin) - 1]) + 1

    def known_before(self, origin: int) -> tuple[int, np.ndarray]:
        """The first step of the look-back, and how much of each of its steps is covered."""
        known = int(np.searchsorted(self.steps, origin))  # So many steps with events precede it.
        fitting = np.searchsorted(self._events_before, self._events_before[known] - MOST_EVENTS)
        end = self.end_before(origin)
        first = max(end - round(LOOKBACK * self.scale), int(self.steps[min(fitting, known - 1)]))
        return first, self.coverage.shares(first, end)

    def past(self, origin: int) -> Past:
        first, shares = self.known_before(origin)
        events, entities = self.between(first, first + len(shares)), len(self.graph.entities)
        events = events.take(row_keys(events[:, [SUBJECT, OBJECT, TIME, COUNT]]).argsort(), axis=0)
        cycle = self._cycle(first, np.bincount(events[:, TIME], minlength=len(shares)), shares)
        relations = len(self.graph.relations)
        return Past(events, first, shares, origin, cycle, self.scale, entities, relations)

    def between(self, first: int, stop: int) -> Facts:
        """The events from step `first` up to `stop`, with their time in steps from `first`."""
        start, end = self.timeline.time_of(first), self.timeline.time_of(stop)
        parts, kept = self.graph.store.parts, self._shards
        numbers = [n for n, part in enumerate(parts) if part.first < end and part.last >= start]
        self._shards = kept = {number: kept[number] for number in numbers if number in kept}
        for number in numbers:
            if number not in kept:
                kept[number] = self._counted(self._read(number))
        pieces = []
        for events in (*kept.values(), self._new):
            inside = events[slice(*np.searchsorted(events[:, TIME], [first, stop]))]
            pieces.append(inside.astype(np.int32))
            pieces[-1][:, TIME] = inside[:, TIME] - first
        return np.concatenate(pieces)

    def furthest(self, origin: int) -> int:
        """The step up to which the events from `origin` on fit in memory together."""
        known = np.searchsorted(self.steps, origin)
        limit = self._events_before[known] + MOST_EVENTS
        stop = max(np.searchsorted(self._events_before, limit, "right") - 1, known + 1)
        return int(self.steps[stop] if stop < len(self.steps) else self.steps[-1] + 1)

    @cached_property
    def _new(self) -> Facts:
        return self._counted(self.graph.new)

    def _read(self, number: int) -> Facts:
        store = self.graph.store
        if self._last_shard is not None and number == len(store.parts) - 1:
            return self._last_shard
        return without(store.events_of(store.parts[number]), self.graph.withdrawn)

    def _counted(self, events: Facts) -> Facts:
        """The events with their time in steps, and with their COUNT."""
        counts = np.ones(len(events), np.int32)
        if len(events):
            repeats = self._repeats(int(events[0, TIME]), int(events[-1, TIME]))
            keys = row_hashes(*repeats[:, :COUNT].T)
            order = keys.argsort()
            rows = rows_of(keys[order], row_hashes(*events.T))
            counts = np.append(repeats[order, COUNT], 1).astype(np.int32)[rows]
        return np.column_stack([self.timeline.in_steps(events), counts])

    def _cycle(self, first: int, counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Estimate the weekly cycle or, in too short a past, the daily one."""
        periods = [7]  # Data without dates may be daily. If it is not, the phases come out equal.
        if self.timeline.clock:
            seconds = Clock.of(self.timeline.clock).seconds or math.inf
            periods = [int(span // seconds) for span in (WEEK, DAY) if span % seconds == 0]
        period = next((one for one in periods if FEWEST_CYCLES * one <= shares.sum()), 1)
        phases = np.arange(first, first + len(shares)) % period
        mean = counts.sum() / shares.sum()
        observed, even = (np.bincount(phases, one, period) for one in (counts, mean * shares))
        return (observed + CYCLE_PRIOR) / (even + CYCLE_PRIOR)


class Outcomes:
    """How many events each cell had in each of some spans of time."""

    def __init__(
        self, events: Facts, grouping: Grouping, entities: int, bounds: np.ndarray
    ) -> None:
        """Span i holds the times from `bounds[i]` up to `bounds[i + 1]`."""
        self._sizes = entities, grouping.count
        spans, count = np.searchsorted(bounds, events[:, TIME], "right") - 1, len(bounds) - 1
        cells = Cells.of_events(events, grouping)
        is_inside = (spans >= 0) & (spans < count) & (cells.groups >= 0)
        self.keys, rows = np.unique(cells[is_inside].keys(*self._sizes), return_inverse=True)
        slots = rows * count + spans[is_inside]
        sums = np.bincount(slots, events[is_inside, COUNT], (len(self.keys) + 1) * count)
        self._counts = sums.reshape(-1, count)

    def of(self, cells: Cells) -> np.ndarray:
        """[cells, spans]"""
        return self._counts[rows_of(self.keys, cells.keys(*self._sizes))]


def rows_of(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each key's position among `sorted_keys`. An absent one gets the position after the last."""
    if not len(sorted_keys):
        return np.zeros(keys.shape, np.int64)
    rows = np.searchsorted(sorted_keys, keys)
    return np.where(sorted_keys.take(rows, mode="clip") == keys, rows, len(sorted_keys))
