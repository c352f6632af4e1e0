"""A stage's batches, read from the store in pieces that one task can hold."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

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

    @classmethod
    def of(cls, sampler: BatchSampler, facts: Facts) -> "StageSize":
        rows = sampler.select(facts)
        return cls(sampler.size(rows), sampler.steps_per_epoch(rows), sampler.epochs)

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

    def visits(self, steps_done: int = 0) -> list[Visit]:
        return [Visit(steps_done=steps_done)]

    def read(self, visit: Visit, rank: int, ranks: int) -> Iterator[Item]:
        self.store.folder.mark_reachable()
        batches = self.sampler.batches_for_rank(self.store.facts(), rank, ranks)
        return (batch for batch in batches if batch.step >= visit.steps_done)


@dataclass(frozen=True)
class ShardStream(BatchStream):
    """Takes an epoch's batches from one time shard after another, in a shuffled order.

    The order follows from the seed and the data, so it is the same on any number of ranks. With a
    single shard, it is the sampler's own.
    """

    shards: EventShards
    sampler: BatchSampler
    """Its `select` is applied to each shard's events. Each batch must hold one time step."""
    times: Facts
    """The distinct times of the rows that `select` gives, in the store's unit."""
    counts: Facts
    """How many rows each of those times has."""

    @cached_property
    def size(self) -> StageSize:
        rows = int(self.counts.sum()) * self.sampler.directions
        return StageSize(rows, sum(self._steps_by_shard.values()), self.sampler.epochs)

    def prepare(self, run_tasks: RunTasks | None = None) -> None:
        if missing := self.shards.missing_nodes():
            say(f"The events are {len(self.shards)} shards. Building {len(missing)} summaries.")
            self.shards.build(run_tasks)

    def visits(self, steps_done: int = 0) -> list[Visit]:
        order = [(e, shard) for e in range(self.sampler.epochs) for shard in self._order(e)]
        steps = [self._steps_by_shard[shard] for _, shard in order]
        return [
            Visit(epoch, shard, end - count, steps_done)
            for (epoch, shard), count, end in zip(order, steps, accumulate(steps), strict=True)
            if end > steps_done
        ]

    def read(self, visit: Visit, rank: int, ranks: int) -> Iterator[Item]:
        self.shards.store.folder.mark_reachable()
        yield from self.shards.opening_parts(visit.shard)
        events = self.shards.events(visit.shard)
        yield ShardEvents(visit.shard, events)

        sampler = self.sampler
        if len(self.shards) > 1:
            sampler = replace(sampler, seed=(*sampler.seed, visit.shard))
        # Positions key the noise, so they count through all shards.
        rows_before = int(self.counts[self._shard_of_time < visit.shard].sum()) * sampler.directions
        rows = sampler.select(events)
        for batch in sampler.epoch_batches(rows, visit.epoch, visit.first_step, rank, ranks):
            if batch.step >= visit.steps_done:
                yield replace(batch, positions=batch.positions + rows_before)

    def _order(self, epoch: int) -> list[int]:
        in_time = list(self._steps_by_shard)
        if self.sampler.recent_last and epoch == self.sampler.epochs - 1:
            return in_time
        return np.random.default_rng([*self.sampler.seed, epoch]).permutation(in_time).tolist()

    @cached_property
    def _shard_of_time(self) -> Facts:
        return self.shards.numbers_at(self.times)

    @cached_property
    def _steps_by_shard(self) -> dict[int, int]:
        """Of one epoch, for the shards that have any rows, earliest first."""
        steps, by_shard = self.shards.store.timeline.step_of(self.times), {}
        for shard in np.unique(self._shard_of_time).tolist():
            is_inside = self._shard_of_time == shard
            _, step_numbers = np.unique(steps[is_inside], return_inverse=True)
            rows_by_step = np.bincount(step_numbers, self.counts[is_inside]).astype(np.int64)
            by_shard[shard] = self.sampler.steps_for(rows_by_step.tolist())
        return by_shard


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
