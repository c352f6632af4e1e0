"""The history index of one shard at a time."""

from collections.abc import Iterator
from dataclasses import replace

from cluster.common.memory import release_freed_memory
from data_service.core.facts import TIME, Facts
from data_service.history.index import History
from data_service.history.shards import EventShards, Shard
from trainers.diffutkg.features.context import QueryContextBuilder
from trainers.diffutkg.scoring.builder import ModelBuilder


class Histories:
    """Indexes the shard that a time falls in, and keeps only the last one in memory.

    Times are in the store's own unit, not in steps.
    """

    def __init__(self, shards: EventShards, builder: ModelBuilder) -> None:
        self.shards = shards
        self.indexes_built = 0
        self._builder = builder
        self._number = 0
        self._context: QueryContextBuilder | None = None

    def at(self, time: int, shard: Shard | None = None) -> QueryContextBuilder:
        """The lookups for queries at `time`. Give its `shard` if that has been read already."""
        number = self.shards.number_at(time)
        assert shard is None or shard.number == number
        if self._context is None or number != self._number:
            self._context = None  # Or two indexes would be in memory at once.
            self._context = self._builder.context(shard or self.shards.read(number))
            self._number = number
            self.indexes_built += 1
            release_freed_memory()
        return self._context

    def frozen_at(self, time: int) -> QueryContextBuilder:
        """Lookups that know nothing from `time` on, whichever later time they are asked about."""
        if len(self.shards) > 1:
            self._context = None
        return self._builder.context(self._before(time))

    def for_baseline(
        self, context: QueryContextBuilder, time: int, frozen: bool = False
    ) -> History:
        """The events of `at(time)` or of `frozen_at(time)`, under the baseline's half-lives."""
        if self._builder.baseline_shares_index:
            return context.history
        shard = self._before(time) if frozen else self.shards.read(self.shards.number_at(time))
        return self._builder.baseline_index(shard)

    def events_between(self, first: int, last: int) -> Iterator[Facts]:
        """The events from time `first` to time `last`, shard by shard."""
        return (events for events in self.shards.store.between(first, last) if len(events))

    def _before(self, time: int) -> Shard:
        shard = self.shards.read(self.shards.number_at(time))
        return replace(shard, events=shard.events[shard.events[:, TIME] < time])
