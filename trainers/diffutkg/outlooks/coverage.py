"""How much of each time step the data's files cover. The rest is unknown, not quiet."""

from dataclasses import dataclass

import numpy as np

from data_service.core.clock import Clock
from data_service.core.layouts import Timeline
from data_service.provenance.coverage import as_stretches, covered_stretches, joined, within
from data_service.store.store import Store

MOST_GAPS = 1000  # The latest so many are kept.
Gaps = list[tuple[int, int]]
"""In Unix time or, without dates, in the data's own. Each is a start and an end, ascending."""


def gaps_in(store: Store, timeline: Timeline) -> Gaps:
    """The time between the store's first and last step that none of its files covers."""
    times, covered = store.times().times, covered_stretches(store, timeline.step)
    start, end = int(times[0]), int(times[-1]) + timeline.step
    if store.clock:
        clock = Clock.of(store.clock)
        start, end = clock.starts(np.array([start, end])).tolist()
        if "gdelt" not in (store.manifest.entities_by_feed or {}):
            # A table does not say when its reporting began and ended, so it stands for whole steps.
            first_steps, last_steps = clock.steps(covered - np.array([0, 1])).T
            covered = clock.starts(np.column_stack([first_steps, last_steps + 1]))
        covered = within(covered, start, store.manifest.covered_until or end)
    gaps = np.concatenate([[start], joined(covered).ravel(), [end]]).reshape(-1, 2)
    return [(first, stop) for first, stop in within(gaps, start, end)[-MOST_GAPS:].tolist()]


@dataclass(frozen=True)
class Coverage:
    timeline: Timeline
    gaps: Gaps
    event_steps: np.ndarray
    """The steps that have any event, ascending."""

    def shares(self, first: int, stop: int) -> np.ndarray:
        """The covered share of each step from `first` up to `stop`, from 0 to 1."""
        steps = np.arange(first, stop)
        shares = ((steps >= self.event_steps[0]) & (steps <= self.event_steps[-1])).astype(float)
        if not self.gaps:
            return shares
        bounds = self.timeline.time_of(np.append(steps, stop))
        if self.timeline.clock:
            bounds = Clock.of(self.timeline.clock).starts(bounds)
        gaps = as_stretches(self.gaps)
        lengths = gaps[:, 1] - gaps[:, 0]
        missed_before = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()])
        missed = np.diff(np.interp(bounds, gaps.ravel(), missed_before.ravel()))
        shares *= (1 - missed / np.diff(bounds)).round(6)
        # A step with events was reported on, whatever the files say of themselves.
        return np.where((shares == 0) & np.isin(steps, self.event_steps), 1, shares)
