"""A stage's batches, read from the store in pieces that one task can hold."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Protocol

import numpy as np

from cluster.common.shell import say
from data_service.batching.batches import Batch, BatchSampler
from data_service.core.facts import Facts
from data_service.history.shards import EventShards, RunTasks, assemble
from data_service.history.summary import WeightedEvents
from data_service.store.store import Store


@dataclass(frozen=True)
class StageSize:
    """How much work a stage is."""

    rows: int
    """Of one epoch."""
    steps_per_epoch: int
    epochs: int
    scale: int = 1
    """How many times the recipe's batch each step takes. See `TrainSettings.batch_scale`."""

    @property
    def steps(self) -> int:
        return self.steps_per_epoch * self.epochs


@dataclass(frozen=True)
class Visit:
    """One task's work: the batches that one epoch takes from one shard."""

    epoch: int = 0
    shard: int = 0
    first_step: int = 0
    steps_done: int = 0
    """Of the whole stage, by a run that resumes. Their batches are left out."""


@dataclass(frozen=True)
class ShardEvents:
    """Ends a shard in a stream. The parts of its opening come before it."""

    number: int
    events: Facts


Item = Batch | WeightedEvents | ShardEvents
"""What a stream consists of. A shard travels in parts, so that no task holds all of it."""


class BatchStream(ABC):
    """Says where a stage's batches come from. It holds no facts, so it can be sent to any task."""

    @abstractmethod
    def visits(self, steps_done: int = 0) -> list[Visit]:
        """The work that is left, in order."""

    @abstractmethod
    def read(self, visit: Visit, rank: int, ranks: int) -> Iterator[Item]:
        """Read what one rank needs for a visit."""

    @property
    @abstractmethod
    def size(self) -> StageSize: ...

    def prepare(self, run_tasks: RunTasks | None = None) -> None:  # noqa: B027 (it is optional)
        """Do the work that all ranks share, before any of them starts."""

    def batches(self, rank: int = 0, ranks: int = 1) -> Iterator[Batch]:
        """Read one rank's batches in this process."""
        return with_shards(item for v in self.visits() for item in self.read(v, rank, ranks))


@dataclass(frozen=True)
class WholeStream(BatchStream):
    """Plans every epoch from all facts of a store at once."""

    store: Store
    sampler: BatchSampler

    @cached_property
    def size(self) -> StageSize:
        rows = self.sampler.select(self.store.facts())
        steps = self.sampler.steps_per_epoch(rows)
        return StageSize(self.sampler.size(rows), steps, self.sampler.epochs)

    def visits(self, steps_done: int = 0) -> list[Visit]:
        return [Visit(steps_done=steps_done)]

    def read(self, visit: Visit, rank: int, ranks: int) -> Iterator[Item]:
        self.store.folder.mark_reachable()
        batches = self.sampler.batches_for_rank(self.store.facts(), rank, ranks)
        return (batch for batch in batches if batch.step >= visit.steps_done)


@dataclass(frozen=True)
class ShardedStream(BatchStream):
    """Takes an epoch's batches from one shard after another, in a shuffled order.

    The order follows from the seed and the data, so it is the same on any number of ranks. With a
    single shard, it is the sampler's own.
    """

    unscaled: BatchSampler
    scale_for: Callable[[int], int]
    """Gives `StageSize.scale` from the steps that an epoch would have without it."""

    @cached_property
    def size(self) -> StageSize:
        rows = sum(map(sum, self._pools.values())) * self.sampler.directions
        return StageSize(rows, sum(self._steps_by_shard.values()), self.sampler.epochs, self._scale)

    @cached_property
    def sampler(self) -> BatchSampler:
        return replace(self.unscaled, joined=self.unscaled.joined * self._scale)

    def visits(self, steps_done: int = 0) -> list[Visit]:
        order = [(e, shard) for e in range(self.sampler.epochs) for shard in self._order(e)]
        steps = [self._steps_by_shard[shard] for _, shard in order]
        return [
            Visit(epoch, shard, end - count, steps_done)
            for (epoch, shard), count, end in zip(order, steps, accumulate(steps), strict=True)
            if end > steps_done
        ]

    @property
    @abstractmethod
    def _shard_count(self) -> int: ...

    @property
    @abstractmethod
    def _pools(self) -> dict[int, list[int]]:
        """For each shard that has rows, in order: the sizes that `BatchSampler.steps_for` takes."""

    def _batches(self, rows: Facts, visit: Visit, rank: int, ranks: int) -> Iterator[Batch]:
        sampler = self.sampler
        if self._shard_count > 1:
            sampler = replace(sampler, seed=(*sampler.seed, visit.shard))
        # Positions key the noise, so they count through all shards.
        earlier = (sum(sizes) for shard, sizes in self._pools.items() if shard < visit.shard)
        rows_before = sum(earlier) * sampler.directions
        for batch in sampler.epoch_batches(rows, visit.epoch, visit.first_step, rank, ranks):
            if batch.step >= visit.steps_done:
                yield replace(batch, positions=batch.positions + rows_before)

    def _order(self, epoch: int) -> list[int]:
        shards = list(self._pools)
        if self.sampler.recent_last and epoch == self.sampler.epochs - 1:
            return shards
        return np.random.default_rng([*self.sampler.seed, epoch]).permutation(shards).tolist()

    @cached_property
    def _scale(self) -> int:
        return self.scale_for(sum(map(self.unscaled.steps_for, self._pools.values())))

    @cached_property
    def _steps_by_shard(self) -> dict[int, int]:
        return {shard: self.sampler.steps_for(sizes) for shard, sizes in self._pools.items()}


class ShardedRows(Protocol):
    """The rows that a stage trains on."""

    @property
    def store(self) -> Store: ...

    @property
    def sizes(self) -> list[int]:
        """How many rows each shard has."""

    def read(self, shard: int) -> Facts: ...


@dataclass(frozen=True)
class RowStream(ShardedStream):
    """Batches of rows that need no history."""

    rows: ShardedRows

    def read(self, visit: Visit, rank: int, ranks: int) -> Iterator[Item]:
        self.rows.store.folder.mark_reachable()
        return self._batches(self.rows.read(visit.shard), visit, rank, ranks)

    @property
    def _shard_count(self) -> int:
        return len(self.rows.sizes)

    @cached_property
    def _pools(self) -> dict[int, list[int]]:
        return {shard: [size] for shard, size in enumerate(self.rows.sizes) if size}


@dataclass(frozen=True)
class EventStream(ShardedStream):
    """Batches that each hold one time step, after the time shard that is their history.

    The sampler's `select` is applied to each shard's events.
    """

    shards: EventShards
    times: Facts
    """The distinct times of the rows that `select` gives, in the store's unit."""
    counts: Facts
    """How many rows each of those times has."""

    def prepare(self, run_tasks: RunTasks | None = None) -> None:
        if missing := self.shards.missing_nodes():
            say(f"The events are {len(self.shards)} shards. Building {len(missing)} summaries.")
            self.shards.build(run_tasks)

    def read(self, visit: Visit, rank: int, ranks: int) -> Iterator[Item]:
        self.shards.store.folder.mark_reachable()
        yield from self.shards.opening_parts(visit.shard)
        events = self.shards.events(visit.shard)
        yield ShardEvents(visit.shard, events)
        yield from self._batches(self.sampler.select(events), visit, rank, ranks)

    @property
    def _shard_count(self) -> int:
        return len(self.shards)

    @cached_property
    def _pools(self) -> dict[int, list[int]]:
        shard_of_time = self.shards.numbers_at(self.times)
        steps, pools = self.shards.store.timeline.step_of(self.times), {}
        for shard in np.unique(shard_of_time).tolist():
            is_inside = shard_of_time == shard
            _, step_numbers = np.unique(steps[is_inside], return_inverse=True)
            rows_by_step = np.bincount(step_numbers, self.counts[is_inside])
            pools[shard] = rows_by_step.astype(np.int64).tolist()
        return pools


def with_shards(items: Iterable[Item]) -> Iterator[Batch]:
    """Yield a stream's batches. The first one after a shard carries that shard."""
    opening_parts: list[WeightedEvents] = []
    shard = None
    for item in items:
        if isinstance(item, WeightedEvents):
            opening_parts.append(item)
        elif isinstance(item, ShardEvents):
            shard, opening_parts = assemble(item.number, item.events, opening_parts), []
        else:
            yield replace(item, shard=shard) if shard else item
            shard = None
