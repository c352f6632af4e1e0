"""Global batches, planned from the seed and the epoch, and dealt to ranks.

The plan does not depend on the number of ranks. Batches are padded with zero-weight rows until
they divide evenly, so no row is dropped, every rank takes the same number of steps, and a step's
number is all that resuming needs to know.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from data_service.core.facts import TIME, Facts, with_inverses

Positions = NDArray[np.integer]
WINDOW = 32  # Batches are joined with their like among so many. More would undo `recent_last`.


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
    sizes: Positions
    """How many of the rows come from each of the batches that were joined."""

    def padded(self, size: int) -> "Batch":
        """With `size` rows. The further ones repeat real rows, at weight 0."""
        at = np.arange(size) % len(self.rows)
        weights = np.pad(self.weights, (0, size - len(self.rows)))
        return replace(self, rows=self.rows[at], positions=self.positions[at], weights=weights)

    def split(self, parts: int) -> list["Batch"]:
        """`parts` micro-batches for each of `sizes`."""
        sizes = np.repeat(self.sizes // parts, parts)
        arrays = self.rows, self.positions, self.weights
        pieces = (np.split(array, sizes.cumsum()[:-1]) for array in arrays)
        return [
            Batch(self.step, rows, positions, weights, self.whole, size)
            for rows, positions, weights, size in zip(*pieces, sizes[:, None], strict=True)
        ]


@dataclass(frozen=True)
class BatchSampler:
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
    joined: int = 1
    """So many batches make one update. Ranks take whole ones, as far as the numbers divide."""

    def size(self, rows: Facts) -> int:
        return len(rows) << self.both_ways

    def plan(self, rows: Facts, epoch: int) -> list[Positions]:
        """The batches of one epoch. Every epoch has equally many."""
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

    def steps_per_epoch(self, rows: Facts) -> int:
        sizes = np.unique(rows[:, TIME], return_counts=True)[1] if self.by_time else [len(rows)]
        batches = sum(-(-(size << self.both_ways) // self.batch_size) for size in sizes)
        return int(-(-batches // self.joined))

    def batches_for_rank(self, facts: Facts, rank: int, ranks: int) -> Iterator[Batch]:
        """One rank's part of every step of every epoch."""
        rows, step = self.select(facts), 0
        del facts  # This generator lives as long as the run.
        for epoch in range(self.epochs):
            for batches in self._updates(self.plan(rows, epoch)):
                everything = np.concatenate(batches)
                pieces, is_real = zip(*self._pieces(batches, rank, ranks), strict=True)
                positions = np.concatenate(pieces).astype(np.int64)
                weights = (np.concatenate(is_real) / len(everything)).astype(np.float32)
                own, whole = (self._take(rows, at) for at in (positions, everything))
                yield Batch(step, own, positions, weights, whole, np.array([*map(len, pieces)]))
                step += 1

    def _updates(self, batches: list[Positions]) -> Iterator[list[Positions]]:
        """In nearly their own order, but like with like: a rank that ends early must wait."""
        window = max(WINDOW // self.joined, 2) * self.joined
        for start in range(0, len(batches), window):
            near = batches[start : start + window]
            by_size = np.argsort([-len(batch) for batch in near], kind="stable")
            for group in sorted(np.split(by_size, range(0, len(near), self.joined)[1:]), key=min):
                yield [near[at] for at in group]

    def _pieces(
        self, batches: list[Positions], rank: int, ranks: int
    ) -> Iterator[tuple[Positions, NDArray[np.bool_]]]:
        """This rank's share of each batch that its team takes, and which rows are not padding."""
        teams = math.gcd(self.joined, ranks)
        members = ranks // teams
        team, member = divmod(rank, members)
        for at in range(team, self.joined, teams):
            is_there = at < len(batches)  # An epoch's last window may be short of a batch.
            batch = batches[at] if is_there else batches[0][:1]
            size = len(batch) + -len(batch) % (members * self.accumulation)
            slots = np.arange(size).reshape(members, -1)[member]
            # Padding repeats real rows.
            yield batch[slots % len(batch)], is_there & (slots < len(batch))

    def _take(self, rows: Facts, positions: Positions) -> Facts:
        taken = rows[positions >> self.both_ways].astype(np.int64)
        if self.both_ways:
            return with_inverses(taken)[2 * np.arange(len(taken)) + positions % 2]
        return taken
