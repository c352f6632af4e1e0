"""Global batches, planned from the seed and the epoch, and divided between ranks.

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
from data_service.history.shards import Shard

Positions = NDArray[np.integer]
"""Indices into a stage's training rows. With `add_inverses`, 2i is row i and 2i + 1 its inverse."""

# Batches are joined by size within windows of this many. A wider one would undo `recent_last`.
JOIN_WINDOW = 32


@dataclass(frozen=True)
class Batch:
    """One rank's part of one global batch, which is all that one optimizer step trains on."""

    step: int
    """The optimizer step, counted from 0 over all epochs of the stage."""
    rows: Facts
    positions: Positions
    """Where each row is among the stage's rows. A row's random noise is keyed by its position."""
    weights: NDArray[np.float32]
    """Each row's weight in the loss. They sum to 1 over the global batch, and padding has 0."""
    whole: Facts
    """All of each batch that the rows are from, for losses in which rows are negatives."""
    sizes: Positions
    """How many of the rows come from each of the batches that were joined."""
    whole_sizes: Positions
    """How many rows of `whole` each of those batches has."""
    numbers: Positions
    """Which of the step's joined batches each of them is."""
    shard: Shard | None = None
    """The time shard that it is from, on the first batch after the stream has read one."""

    def padded(self, size: int) -> "Batch":
        """Return this batch with `size` rows. The added ones repeat real rows, at weight 0."""
        indices = np.arange(size) % len(self.rows)
        weights = np.pad(self.weights, (0, size - len(self.rows)))
        return replace(
            self, rows=self.rows[indices], positions=self.positions[indices], weights=weights
        )

    def split(self, parts: int) -> list["Batch"]:
        """Cut each of the joined batches into `parts` micro-batches of equal size."""
        sizes = np.repeat(self.sizes // parts, parts)
        boundaries = sizes.cumsum()[:-1]
        rows = np.split(self.rows, boundaries)
        positions = np.split(self.positions, boundaries)
        weights = np.split(self.weights, boundaries)
        wholes = np.split(self.whole, self.whole_sizes.cumsum()[:-1])
        return [
            replace(
                self,
                rows=rows[i],
                positions=positions[i],
                weights=weights[i],
                whole=wholes[i // parts],
                sizes=sizes[i : i + 1],
                whole_sizes=self.whole_sizes[[i // parts]],
                numbers=self.numbers[[i // parts]],
            )
            for i in range(len(sizes))
        ]


@dataclass(frozen=True)
class BatchSampler:
    """What one stage trains on, and in which order."""

    select: Callable[[Facts], Facts]
    """Picks the stage's training rows from all facts of the store."""
    seed: tuple[int, ...]
    epochs: int
    batch_size: int
    accumulation: int = 1
    """How many micro-batches a rank cuts its share of each batch into."""
    by_time: bool = False
    """Keep each batch within one time step, which may leave it smaller than `batch_size`."""
    add_inverses: bool = False
    """Train on each row and its inverse, as `with_inverses` orders them, without that array."""
    recent_last: bool = False
    """Let the last epoch drift from early time steps to late ones, so that those weigh most."""
    joined: int = 1
    """How many batches make one optimizer step. Ranks take whole ones where the numbers allow."""

    @property
    def directions(self) -> int:
        """How many training rows each selected fact stands for."""
        return 2 if self.add_inverses else 1

    def size(self, rows: Facts) -> int:
        """Count the training rows of one epoch, inverses included."""
        return len(rows) * self.directions

    def plan(self, rows: Facts, epoch: int) -> list[Positions]:
        """Return the batches of one epoch, in their order. Every epoch has equally many."""
        if not len(rows):
            return []
        rng = np.random.default_rng([*self.seed, epoch])
        shuffled = rng.permutation(np.arange(self.size(rows), dtype=np.int32))
        pools = self._split_by_time(rows, shuffled) if self.by_time else [shuffled]
        batches = []
        for pool in pools:
            batches += np.array_split(pool, self._batch_count(len(pool)))
        order = rng.permutation(len(batches))
        if self.recent_last and epoch == self.epochs - 1:
            # `batches` are in order of time. Each is delayed at random by up to half an epoch.
            delays = order / 2
            order = np.argsort(np.arange(len(batches)) + delays, kind="stable")
        return [batches[index] for index in order]

    def steps_per_epoch(self, rows: Facts) -> int:
        if self.by_time:
            return self.steps_for(np.unique(rows[:, TIME], return_counts=True)[1].tolist())
        return self.steps_for([len(rows)])

    def steps_for(self, pool_sizes: list[int]) -> int:
        """Count an epoch's steps from the number of rows of each time step, or of all rows."""
        batch_count = sum(self._batch_count(size * self.directions) for size in pool_sizes)
        return math.ceil(batch_count / self.joined)

    def batches_for_rank(self, facts: Facts, rank: int, ranks: int) -> Iterator[Batch]:
        """Yield one rank's part of every step of every epoch."""
        rows = self.select(facts)
        del facts  # This generator lives as long as the run, and would keep them in memory.
        steps = self.steps_per_epoch(rows)
        for epoch in range(self.epochs):
            yield from self.epoch_batches(rows, epoch, epoch * steps, rank, ranks)

    def epoch_batches(
        self, rows: Facts, epoch: int, first_step: int, rank: int, ranks: int
    ) -> Iterator[Batch]:
        """Yield one rank's part of each step of one pass over `rows`."""
        for step, batches in enumerate(self._join_by_size(self.plan(rows, epoch)), first_step):
            numbers, wholes, shares, is_real = zip(
                *self._shares_of_rank(batches, step, rank, ranks), strict=True
            )
            positions = np.concatenate(shares).astype(np.int64)
            yield Batch(
                step=step,
                rows=self._rows_at(rows, positions),
                positions=positions,
                weights=(np.concatenate(is_real) / sum(map(len, batches))).astype(np.float32),
                whole=self._rows_at(rows, np.concatenate(wholes)),
                sizes=np.array([len(share) for share in shares]),
                whole_sizes=np.array([len(whole) for whole in wholes]),
                numbers=np.array(numbers),
            )

    def _batch_count(self, row_count: int) -> int:
        return math.ceil(row_count / self.batch_size)

    def _split_by_time(self, rows: Facts, positions: Positions) -> list[Positions]:
        """Return the positions of each time step, earliest first, each in their given order."""
        times = rows[positions // self.directions, TIME]
        by_time = positions[np.argsort(times, kind="stable")]
        boundaries = np.flatnonzero(np.diff(np.sort(times))) + 1
        return np.split(by_time, boundaries)

    def _join_by_size(self, batches: list[Positions]) -> Iterator[list[Positions]]:
        """Yield the `joined` batches of each optimizer step. One step of an epoch may have fewer.

        Nearby batches of similar size go together, because a rank with a small batch would wait
        for one with a large batch. Otherwise the planned order is kept as far as possible.
        """
        steps_per_window = max(JOIN_WINDOW // self.joined, 2)
        window_size = steps_per_window * self.joined
        for start in range(0, len(batches), window_size):
            window = batches[start : start + window_size]
            largest_first = np.argsort([-len(batch) for batch in window], kind="stable")
            steps = np.split(largest_first, range(self.joined, len(window), self.joined))
            for indices in sorted(steps, key=min):  # A step comes when its earliest batch would.
                yield [window[index] for index in indices]

    def _shares_of_rank(
        self, batches: list[Positions], step: int, rank: int, ranks: int
    ) -> Iterator[tuple[int, Positions, Positions, NDArray[np.bool_]]]:
        """Yield each batch that this rank works on: its number, all of it, the rank's share, and
        which rows of that share are not padding.

        The ranks form equal groups, as many as can each take the same number of the step's batches.
        The groups take the batches in turn, and the ranks of a group split each batch evenly:

            1 batch,   4 ranks: one group; each rank has a quarter of the batch.
            4 batches, 4 ranks: four groups; each rank has one whole batch.
            4 batches, 6 ranks: two groups; ranks 0 to 2 each have a third of batches 0 and 2.
        """
        group_count = math.gcd(self.joined, ranks)
        group_size = ranks // group_count
        group, rank_in_group = divmod(rank, group_size)
        micro_batch_count = group_size * self.accumulation
        first = (group + step) % group_count  # The first batch is the largest, so it goes round.
        for index in range(first, self.joined, group_count):
            # In a step that is short of batches, padding stands in for the missing ones.
            exists = index < len(batches)
            batch = batches[index] if exists else batches[0][:1]
            padded_size = math.ceil(len(batch) / micro_batch_count) * micro_batch_count
            slots = np.arange(padded_size).reshape(group_size, -1)[rank_in_group]
            # Slots past the batch's end are padding, which repeats real rows.
            yield index, batch, batch[slots % len(batch)], exists & (slots < len(batch))

    def _rows_at(self, rows: Facts, positions: Positions) -> Facts:
        facts = rows[positions // self.directions].astype(np.int64)
        if not self.add_inverses:
            return facts
        is_inverse = positions % 2
        return with_inverses(facts)[2 * np.arange(len(facts)) + is_inverse]
