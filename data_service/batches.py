"""Global batches, planned from the seed and the epoch, and dealt to ranks.

The plan does not depend on the number of ranks. Batches are padded with zero-weight rows until
they divide evenly, so no row is dropped, every rank takes the same number of steps, and a step's
number is all that resuming needs to know.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from data_service.graph import TIME, Facts, with_inverses

Positions = NDArray[np.integer]


@dataclass(frozen=True)
class Batch:
    """One rank's part of one global batch."""

    step: int
    """Counted from 0 over all epochs of the stage."""
    rows: Facts
    positions: Positions
    """Of the rows among the stage's rows. Noise is keyed by them."""
    weights: NDArray[np.float32]
    """They sum to 1 over the global batch; padding has 0."""
    whole: Facts
    """The global batch, for losses in which rows are each other's negatives."""

    def split(self, parts: int) -> list["Batch"]:
        pieces = (np.split(array, parts) for array in (self.rows, self.positions, self.weights))
        return [Batch(self.step, r, p, w, self.whole) for r, p, w in zip(*pieces, strict=True)]


@dataclass(frozen=True)
class Feed:
    """What one stage trains on, and in which order."""

    select: Callable[[Facts], Facts]
    """From all facts of the store to the stage's training rows."""
    seed: tuple[int, ...]
    epochs: int
    batch_size: int
    accumulation: int = 1
    by_time: bool = False
    """Keep each batch within one time step, which may leave it smaller than `batch_size`."""
    both_ways: bool = False
    """Train on `with_inverses` of the selected rows, without ever making that array."""
    recent_last: bool = False
    """The last epoch drifts from early time steps to late ones, so that those weigh most."""

    def size(self, rows: Facts) -> int:
        return len(rows) << self.both_ways

    def plan(self, rows: Facts, epoch: int) -> list[Positions]:
        """The global batches of one epoch. Every epoch has equally many."""
        if not len(rows):
            return []
        chance = np.random.default_rng([*self.seed, epoch])
        order = chance.permutation(np.arange(self.size(rows), dtype=np.int32))
        groups = [order]
        if self.by_time:
            times = rows[order >> self.both_ways, TIME]
            order = order[np.argsort(times, kind="stable")]
            groups = np.split(order, np.flatnonzero(np.diff(np.sort(times))) + 1)
        batches = [
            batch
            for group in groups
            for batch in np.array_split(group, -(-len(group) // self.batch_size))
        ]
        places = chance.permutation(len(batches))
        if self.recent_last and epoch == self.epochs - 1:
            # `batches` are in order of time. Each is delayed by up to half an epoch.
            places = np.argsort(np.arange(len(batches)) + places / 2, kind="stable")
        return [batches[index] for index in places]

    def steps_an_epoch(self, rows: Facts) -> int:
        sizes = np.unique(rows[:, TIME], return_counts=True)[1] if self.by_time else [len(rows)]
        return int(sum(-(-(size << self.both_ways) // self.batch_size) for size in sizes))

    def deal(self, facts: Facts, rank: int, ranks: int) -> Iterator[Batch]:
        """One rank's part of every step of every epoch."""
        rows, step = self.select(facts), 0
        del facts  # This generator lives as long as the run.
        for epoch in range(self.epochs):
            for batch in self.plan(rows, epoch):
                size = len(batch) + -len(batch) % (ranks * self.accumulation)
                slots = np.arange(size).reshape(ranks, -1)[rank]
                positions = batch[slots % len(batch)]  # Padding repeats real rows.
                weights = ((slots < len(batch)) / len(batch)).astype(np.float32)
                own, whole = (self._take(rows, at) for at in (positions, batch))
                yield Batch(step, own, positions.astype(np.int64), weights, whole)
                step += 1

    def _take(self, rows: Facts, positions: Positions) -> Facts:
        taken = rows[positions >> self.both_ways].astype(np.int64)
        if self.both_ways:
            return with_inverses(taken)[2 * np.arange(len(taken)) + positions % 2]
        return taken
