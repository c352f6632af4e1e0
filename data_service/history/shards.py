"""A store's events as time shards, each of which opens with a summary of all that came before.

Summaries are cached as the nodes of a Fenwick tree. Node k summarises the shards from
`k - lowbit(k)` up to, but not including, shard k. So the opening of any shard merges at most
log k nodes, the nodes of one level are built in parallel, and all of them together take
O(events × log shards) space. A node's files are named after the content that it summarises, so
an append or an update builds only the nodes whose shards have changed.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from cluster.storage.errors import DamagedFileError, MissingFileError
from cluster.storage.folder import Folder
from cluster.storage.integrity import BLANK_SEAL, sealed
from data_service.core.facts import (
    COLUMNS,
    OBJECT,
    SUBJECT,
    TIME,
    Facts,
    checksum,
    narrow_to_int32,
    no_events,
    row_keys,
)
from data_service.history.summary import (
    BUCKETS,
    Needs,
    Summary,
    WeightedEvents,
    as_activity,
    bucket_of,
    fold_activity,
    fold_triples,
    keep_recent,
)
from data_service.store.extended import without
from data_service.store.parquet import facts_table, parquet_bytes, read_parquet, to_facts
from data_service.store.store import Store

FORMAT = 1
"""Part of each file's name, so that a release with another format builds its own summaries."""
RECENT, ACTIVITY = "recent", "activity"
PARTS = (*map(str, range(BUCKETS)), RECENT, ACTIVITY)
"""Each node has a file for each of these."""
RunTasks = Callable[[Callable[[int], list[Any]], list[int], str], Iterable[Any]]
"""A `TaskRunner`. It is not imported, because a forecast must not depend on Ray."""


@dataclass(frozen=True)
class Shard:
    """One shard in memory, with times in the data's own unit."""

    number: int
    events: Facts
    opening: Summary | None
    """The first shard has none."""


@dataclass(frozen=True, eq=False)
class EventShards:
    """Reads the shards of one store. It holds none of them, so it can be sent to any task."""

    store: Store
    needs: Needs
    withdrawn: Facts = field(default_factory=no_events)
    """Events to leave out. The summaries of their shards are then computed as they are needed."""

    def __len__(self) -> int:
        return len(self.store.parts)

    def number_at(self, time: int) -> int:
        """The shard that answers questions about `time`: the last one that starts by then."""
        return int(self.numbers_at(np.array(time)))

    def numbers_at(self, times: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._later_starts, times, side="right")

    def events(self, number: int) -> Facts:
        events = self.store.events_of(self.store.parts[number])
        return narrow_to_int32(without(events, self.withdrawn))

    def read(self, number: int, subjects: np.ndarray | None = None) -> Shard:
        """With `subjects`, the opening is smaller, and right only for queries about those."""
        return assemble(number, self.events(number), list(self.opening_parts(number, subjects)))

    def opening_parts(
        self, number: int, subjects: np.ndarray | None = None
    ) -> Iterator[WeightedEvents]:
        """Each of the PARTS of a shard's opening in turn. The first shard has none."""
        for part in PARTS if number else ():
            pieces = [self._node_part(node, part) for node in _nodes_before(number)]
            if subjects is not None and part not in (RECENT, ACTIVITY):
                pieces = [piece[_involves(piece.rows, subjects)] for piece in pieces]
            yield pieces[0] if len(pieces) == 1 else self._merge(part, pieces)

    def distinct_triples_before(self, time: int) -> int:
        number = self.number_at(time)
        events = self.events(number)
        events = events[events[:, TIME] < time]
        buckets, count = bucket_of(events), 0
        for bucket in range(BUCKETS):
            earlier = [self._node_part(node, str(bucket)).rows for node in _nodes_before(number)]
            triples = np.concatenate([*earlier, events[buckets == bucket]])[:, :TIME]
            count += len(np.unique(row_keys(triples)))
        return count

    def missing_nodes(self) -> list[int]:
        present = set(self.store.summaries.names()) if len(self) > 1 else set()
        return [node for node in range(1, len(self)) if not self._files(node) <= present]

    def build(self, run_tasks: RunTasks | None = None) -> None:
        """Write the nodes that the cache lacks. A node needs only nodes of lower levels.

        Without `run_tasks`, that is done in this process.
        """
        missing = self.missing_nodes()
        for level in sorted(set(map(_lowbit, missing))):
            nodes = [node for node in missing if _lowbit(node) == level]
            if run_tasks:
                list(run_tasks(self._write_node, nodes, "summarize"))
            else:
                for node in nodes:
                    self._write_node(node)

    def copy_summaries(self, source: Folder, target: Folder) -> None:
        """Copy the cached nodes of these shards, and no others, from one cache to another."""
        wanted = {file for node in range(1, len(self)) for file in self._files(node)}
        if wanted and source != target:
            for file in sorted((wanted & set(source.names())) - set(target.names())):
                source.copy_to(target, file)

    @property
    def summary_names(self) -> list[str]:
        """What the names of these shards' cached files begin with."""
        return list(self._node_names.values())

    def _write_node(self, node: int) -> list[Any]:
        """A task, which has no results for its caller."""
        self.store.folder.mark_reachable()
        events = self.events(node - 1)
        for part in PARTS:
            table = _as_table(self._compute(node, part, events))
            content = parquet_bytes(table.replace_schema_metadata({"seal": BLANK_SEAL}))
            self.store.summaries.write(self._file(node, part), sealed(content))
        return []

    def _node_part(self, node: int, part: str) -> WeightedEvents:
        """From the cache. If that has been deleted, it is computed, and nothing is written."""
        try:
            return _from_table(read_parquet(self.store.summaries, self._file(node, part)))
        except MissingFileError:
            return self._compute(node, part, self.events(node - 1))
        except DamagedFileError as error:
            raise DamagedFileError(f"{error} It is only a cache: delete it.") from None

    def _compute(self, node: int, part: str, events: Facts) -> WeightedEvents:
        """`events` are those of the node's last shard. Lower nodes have its other shards."""
        if part == ACTIVITY:
            events = as_activity(events)
        elif part != RECENT:
            events = events[bucket_of(events) == int(part)]
        children = [child for child in _nodes_before(node - 1) if child > node - _lowbit(node)]
        pieces = [self._node_part(child, part) for child in children]
        return self._merge(part, [*pieces, WeightedEvents.of(events, len(self.needs.half_lives))])

    def _merge(self, part: str, pieces: list[WeightedEvents]) -> WeightedEvents:
        joined = WeightedEvents.joined(pieces)
        if part == RECENT:
            return WeightedEvents.of(
                keep_recent(joined.rows, self.needs), len(self.needs.half_lives)
            )
        steps = self.store.timeline.step_of(joined.rows[:, TIME].astype(np.int64))
        fold = fold_activity if part == ACTIVITY else fold_triples
        return fold(joined, steps, self.needs)

    def _files(self, node: int) -> set[str]:
        return {self._file(node, part) for part in PARTS}

    def _file(self, node: int, part: str) -> str:
        return f"{self._node_names[node]}-{part}.parquet"

    @cached_property
    def _later_starts(self) -> np.ndarray:
        """The start of the first time step of each shard but the first."""
        first_times = np.array([part.first for part in self.store.parts[1:]], np.int64)
        return self.store.timeline.time_of(self.store.timeline.step_of(first_times))

    @cached_property
    def _node_names(self) -> dict[int, str]:
        """Fact files are named after their content, so these hashes need no event to be read."""
        timeline, names = self.store.timeline, {}
        grid = timeline.step, timeline.origin % timeline.step
        for node in range(1, len(self)):
            parts, times = self.store.parts[node - _lowbit(node) : node], self.withdrawn[:, TIME]
            files: list[Any] = [part.facts for part in parts]
            if ((times >= parts[0].first) & (times <= parts[-1].last)).any():
                files.append(checksum(self.withdrawn))
            content = json.dumps([FORMAT, astuple(self.needs), grid, files])
            names[node] = hashlib.sha256(content.encode()).hexdigest()[:32]
        return names


def assemble(number: int, events: Facts, opening_parts: list[WeightedEvents]) -> Shard:
    """A shard from its events and what `opening_parts` gave."""
    if not opening_parts:
        return Shard(number, events, None)
    *buckets, recent, activity = opening_parts
    return Shard(number, events, Summary(WeightedEvents.joined(buckets), recent.rows, activity))


def _lowbit(number: int) -> int:
    return number & -number


def _nodes_before(number: int) -> list[int]:
    """The nodes that together summarise the first `number` shards, earliest first."""
    return [*_nodes_before(number - _lowbit(number)), number] if number else []


def _involves(events: Facts, entities: np.ndarray) -> np.ndarray:
    return np.isin(events[:, SUBJECT], entities) | np.isin(events[:, OBJECT], entities)


def _as_table(events: WeightedEvents) -> pa.Table:
    table = facts_table("events", events.rows).append_column("count", pa.array(events.counts))
    for column, decayed in enumerate(events.decayed.T):
        table = table.append_column(f"decayed_{column}", pa.array(decayed))
    return table


def _from_table(table: pa.Table) -> WeightedEvents:
    names = [name for name in table.column_names if name.startswith("decayed_")]
    decayed = np.empty((len(table), len(names)), np.float32)
    for column, name in enumerate(names):
        decayed[:, column] = table[name].to_numpy()
    rows = to_facts(table.select(COLUMNS["events"]), prefer_int32=True)
    return WeightedEvents(rows, np.array(table["count"]), decayed)
