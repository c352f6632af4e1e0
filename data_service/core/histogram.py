"""How many events each time has."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from data_service.core.clock import Times


class Histogram(NamedTuple):
    """Distinct times, ascending, and how many rows each has."""

    times: Times
    counts: np.ndarray

    @classmethod
    def of(cls, times: Times) -> "Histogram":
        return cls(*np.unique(times, return_counts=True))

    def between(self, first: int, last: int) -> "Histogram":
        start, stop = np.searchsorted(self.times, [first, last + 1])
        return Histogram(self.times[start:stop], self.counts[start:stop])

    def negated(self) -> "Histogram":
        return Histogram(self.times, -self.counts)


def add_up(histograms: Iterable[tuple[Times, np.ndarray]]) -> Histogram:
    """Times whose counts cancel are left out."""
    empty = np.zeros(0, np.int64)
    all_times, all_counts = zip((empty, empty), *histograms, strict=True)
    times, positions = np.unique(np.concatenate(all_times), return_inverse=True)
    counts = np.bincount(positions, weights=np.concatenate(all_counts)).astype(np.int64)
    return Histogram(times[counts != 0], counts[counts != 0])
