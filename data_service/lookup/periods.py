"""Periods of a data set's time, and how much of each its files cover."""

from functools import cached_property
from itertools import count

import numpy as np

from cluster.common.errors import InputError
from data_service.core.clock import DAY, Clock, Times, time_label, time_of
from data_service.core.graph import Graph
from data_service.provenance.coverage import Stretches, covered_stretches
from data_service.store.store import Store

MOST_PERIODS = 10_000
PERIODS_BY_DEFAULT = 100
Moment = str | int | None


class Calendar:
    """The time steps of events. All times are the store's own, and lie `step` apart."""

    def __init__(self, data: Store | Graph) -> None:
        self._data = data
        times, _ = data.times()
        self.first, self.last = int(times[0]), int(times[-1])
        self.step = 1 if data.clock else int(np.gcd.reduce(np.diff(times))) or 1
        self._clock = Clock.of(data.clock) if data.clock else None
        self._covered: Stretches = covered_stretches(data, self.step)

    def label(self, time: int) -> str | int:
        return time_label(time, self._data.clock)

    def periods(self, since: Moment, until: Moment, period: Moment) -> tuple[str | int, Times]:
        """Return the periods' length, and the time at which each starts and the last one ends.

        The first and the last period are whole, unless `since` or `until` cuts them.
        """
        first, last = self._extent
        if since is not None:
            first = time_of(since, self._data.clock)
            first += (self.first - first) % self.step
        if until is not None:
            last = time_of(until, self._data.clock, end=True)
            last -= (last - self.first) % self.step
        if first > last:
            raise InputError(
                f"No time lies from {self.label(first)} to {self.label(last)}. The events run "
                f"from {self.label(self.first)} to {self.label(self.last)}."
            )
        length = self._usual_length(first, last) if period is None else self._length(period)
        if (number := self._number(first, last, length)) > MOST_PERIODS:
            raise InputError(
                f"That makes {number:,} periods, and {MOST_PERIODS:,} is the most. Choose a longer "
                "period, or a shorter range."
            )
        if isinstance(length, Clock):
            assert self._clock
            opening = int(length.steps(self._seconds(first)))
            starts = length.starts(np.arange(opening, opening + number + 1))
            # A step belongs to the period in which it starts.
            bounds = self._clock.steps(starts - 1) + 1
        else:
            bounds = first + np.arange(number + 1) * length * self.step
        lowest = bounds[0] if since is None else first
        highest = bounds[-1] if until is None else last + self.step
        name = str(length) if isinstance(length, Clock) else length
        return name, np.unique(bounds.clip(lowest, highest))

    def covered_shares(self, bounds: Times) -> np.ndarray:
        """Return the share of each period that the files cover."""
        seconds, lengths = self._seconds(bounds), np.diff(self._covered).ravel()
        if not len(lengths):
            return np.zeros(len(bounds) - 1)
        so_far = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()])
        covered = np.interp(seconds, self._covered.ravel(), so_far.ravel())
        return np.diff(covered) / np.diff(seconds)

    @cached_property
    def _extent(self) -> tuple[int, int]:
        """The first and last step with events, or with files that cover it and state none."""
        if not (self._clock and len(self._covered)):
            return self.first, self.last
        seconds = np.array([self._covered[0, 0], self._covered[-1, 1] - 1])
        first, last = self._clock.steps(seconds).tolist()
        return min(first, self.first), max(last, self.last)

    def _seconds(self, times: Times | int) -> Times:
        return self._clock.starts(np.array(times)) if self._clock else np.array(times)

    def _length(self, period: str | int) -> Clock | int:
        text = str(period).strip()
        if text.isdecimal() and len(text) < 7 and 1 <= int(text) * self.step < 2**50:
            return int(text)
        if not self._clock:
            raise InputError(
                f"This data has no dates, so the period {text!r} must be a number of steps, from 1 "
                "to 999,999."
            )
        length = Clock.of(text)
        if _duration(length) < _duration(self._clock):
            raise InputError(f"The period {length} is shorter than the data's step, {self._clock}.")
        return length

    def _usual_length(self, first: int, last: int) -> Clock | int:
        """Choose the shortest usual length that makes few enough periods to read."""
        if not self._clock:
            steps = (factor * 10**power for power in count() for factor in (1, 2, 5))
            return next(n for n in steps if self._number(first, last, n) <= PERIODS_BY_DEFAULT)
        length = self._clock
        for longer in map(Clock.of, ("hour", "day", "week", "month", "quarter", "year")):
            is_too_short = self._number(first, last, length) > PERIODS_BY_DEFAULT
            if is_too_short and _duration(longer) > _duration(length):
                length = longer
        return length

    def _number(self, first: int, last: int, length: Clock | int) -> int:
        if isinstance(length, int):
            return (last - first) // (length * self.step) + 1
        return int(length.steps(self._seconds(last)) - length.steps(self._seconds(first))) + 1


def _duration(clock: Clock) -> float:
    return clock.seconds or clock.months * 365.25 / 12 * DAY
