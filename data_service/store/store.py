"""The store: facts and vocabularies as Parquet, under numbered manifests. See docs/formats.md."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from cluster.common.errors import InputError
from cluster.storage.folder import Folder, Url
from cluster.storage.versions import Versions
from data_service.core.facts import TIME, Facts, Kind, in_order
from data_service.core.graph import CHUNK_FACTS, FactSource, Graph
from data_service.core.growth import SNAPSHOT
from data_service.core.layouts import HasLayout, Layout, Timeline
from data_service.store import sharding
from data_service.store.manifest import (
    EARLIEST,
    FORMAT,
    LATEST,
    NamesDigest,
    Part,
    StoreCounts,
    StoreManifest,
)
from data_service.store.parquet import (
    facts_table,
    parquet_bytes,
    read_parquet,
    to_facts,
    vocabulary_table,
)

SUMMARIES = "summaries"
FOLDERS = (
    *("manifests", "facts", "entities", "relations", "times"),
    *("sources", "malformed", "feeds", "issues", "aliases", SUMMARIES),
)


@dataclass(frozen=True)
class Store(HasLayout):
    """One version of a store. It never changes, whatever is written to the folder later."""

    folder: Folder
    version: int
    manifest: StoreManifest

    @classmethod
    def find(cls, folder: Folder, version: int | None = None) -> "Store | None":
        """The given or the newest version, or None if the folder holds no store."""
        versions = Versions(folder, FORMAT)
        if not (latest := versions.latest()):
            return None
        content = versions.manifest(version or latest)
        if "learner" in content:  # A model's folder has numbered manifests too.
            return None
        return cls(folder, version or latest, StoreManifest.parse(content, folder))

    @classmethod
    def create(
        cls, folder: Folder, data: FactSource, may_extend: bool = False, **notes: Any
    ) -> "Store":
        """Fill a new store. If the folder holds these very facts already, nothing is written.

        With `may_extend`, snapshots that continue those of the store become its next version.
        `notes` are further fields of the manifest.
        """
        versions = Versions(folder, FORMAT)
        # Look again after each commit, because another writer may have been faster.
        while not (store := cls.find(folder)) or store.fingerprint != data.fingerprint:
            if store is None:
                require_room(folder)
            elif not (may_extend and isinstance(data, Graph) and _extends(data, store)):
                raise InputError(f"{folder} holds other data already. Choose another place.")
            if isinstance(data, Store) and not data.is_ingested:
                data.copy_files_to(folder)
                manifest = data.manifest
            else:
                manifest = write_files(versions, data)
            version = store.version + 1 if store else 1
            versions.commit(version, manifest.replace(**notes).as_json())
        return store

    def __reduce__(self) -> tuple[Any, ...]:
        """Send a store to a worker without its cached names, which may be millions."""
        return Store, (self.folder, self.version, self.manifest)

    def at_most(self, version: int | None) -> "Store":
        """The store as it was at `version`, if it has grown since."""
        if version and version < self.version:
            return Store.find(self.folder, version) or self
        return self

    @property
    def kind(self) -> Kind:
        return self.manifest.kind

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    @property
    def synthetic(self) -> bool:
        return self.manifest.synthetic

    @property
    def layout(self) -> Layout:
        return self.manifest.layout

    @property
    def dropped(self) -> dict[str, int]:
        return self.manifest.counts.dropped

    @property
    def fact_files(self) -> list[str]:
        return self.manifest.fact_files

    @property
    def summaries(self) -> Folder:
        """A cache of what came before each shard. See history/shards.py."""
        return self.folder / SUMMARIES

    @property
    def clock(self) -> str | None:
        """The length of a time step, unless the times are plain numbers."""
        of_view = self.layout.clock if isinstance(self.layout, Timeline) else None
        return self.manifest.clock or of_view

    @property
    def is_ingested(self) -> bool:
        """Whether raw events were added to it. Its files are then not in order of time."""
        return self.manifest.parts is not None

    @property
    def parts(self) -> list[Part]:
        """The events by ranges of time. A small store that was written at once is one part."""
        return self.manifest.parts or self.manifest.shards or [Part(facts=tuple(self.fact_files))]

    @cached_property
    def entities(self) -> list[str]:
        return self._read(self.manifest.entity_files)["name"].to_pylist()

    @cached_property
    def relations(self) -> list[str]:
        return self._read(self.manifest.relation_files)["name"].to_pylist()

    def chunks(self, first: int = EARLIEST, last: int = LATEST) -> Iterator[Facts]:
        """The facts in their fixed order. Of events, at least those from `first` to `last`."""
        if self.kind == "snapshots":
            yield from (to_facts(self._read([file])) for file in self.fact_files)
            return
        for part in self.parts:
            if part.last >= first and part.first <= last:
                yield self.events_of(part)

    def between(self, first: int, last: int) -> Iterator[Facts]:
        """Exactly the events from time `first` to time `last`, part by part."""
        for events in self.chunks(first, last):
            yield events[(events[:, TIME] >= first) & (events[:, TIME] <= last)]

    def events_of(self, part: Part) -> Facts:
        facts = to_facts(self._read(part.facts))
        return in_order(facts) if self.is_ingested else facts

    def times(self) -> tuple[Facts, Facts]:
        """The distinct times of the events, and how many events each has."""
        if self.manifest.times_file:
            times, counts = to_facts(read_parquet(self.folder, self.manifest.times_file)).T
            return times, counts
        return np.unique(self.facts()[:, TIME], return_counts=True)

    def facts(self) -> Facts:
        """All facts at once. The learners read `chunks` or shards instead."""
        if self.is_ingested:
            return np.concatenate(list(self.chunks()))
        return to_facts(self._read(self.fact_files))

    def graph(self) -> Graph:
        names = self.entities, self.relations
        return Graph(self.kind, self.facts(), *names, self.layout, self.dropped, self.synthetic)

    def names_digest(self) -> NamesDigest:
        digest = _digest_of(self.entities, self.relations)
        return NamesDigest(
            entities=len(self.entities), relations=len(self.relations), digest=digest
        )

    def starts_with(self, names: NamesDigest) -> bool:
        """Whether those names have the same ids here."""
        first = self.entities[: names.entities], self.relations[: names.relations]
        return _digest_of(*first) == names.digest

    def copy_files_to(self, folder: Folder) -> None:
        """Give `folder` this version's facts and names, under the same file names."""
        manifest = self.manifest
        files = [*manifest.fact_files, *manifest.entity_files, *manifest.relation_files]
        for file in files + ([manifest.times_file] if manifest.times_file else []):
            self.folder.copy_to(folder, file)

    def _read(self, files: Sequence[str]) -> pa.Table:
        return pa.concat_tables(read_parquet(self.folder, file) for file in files)


def open_store(url: Url) -> Store:
    store = Store.find(Folder.at(url))
    if store is None:
        raise InputError(f"{url} is not a store. `python -m data_service ingest` makes one.")
    return store


def require_room(folder: Folder) -> None:
    """Refuse to make a store among other files."""
    others = [name for name in folder.names() if name[0] != "." and name not in FOLDERS]
    if others or (Versions(folder, FORMAT).latest() and not Store.find(folder)):
        held = others[0] if others else "a model"
        raise InputError(f"{folder} cannot become a store: it holds {held}.")


def write_files(versions: Versions, data: FactSource) -> StoreManifest:
    """Write a whole data set. It is published when the manifest that is returned is committed."""

    def add(kind: str, table: pa.Table) -> str:
        return versions.add_file(kind, ".parquet", parquet_bytes(table))

    def add_facts(facts: Facts) -> tuple[str, ...]:
        """Files have one size, so that versions of a model share all of them but the last."""
        pieces = np.split(facts, range(CHUNK_FACTS, len(facts), CHUNK_FACTS))
        return tuple(add("facts", facts_table(data.kind, piece)) for piece in pieces)

    parts, histograms, fact_count = [], [], 0
    chunks = data.chunks()
    if data.kind == "events":
        chunks = sharding.cut_into_shards(chunks, data.timeline)
    for facts in chunks:
        part = Part(facts=add_facts(facts))
        fact_count += len(facts)
        if data.kind == "events":
            part = part.replace(first=int(facts[0, TIME]), last=int(facts[-1, TIME]))
            histograms.append(np.unique(facts[:, TIME], return_counts=True))
        parts.append(part)
    manifest = StoreManifest(
        kind=data.kind,
        fingerprint=data.fingerprint,
        synthetic=data.synthetic,
        layout=data.layout,
        counts=StoreCounts(
            rows_read=fact_count + sum(data.dropped.values()),
            facts=fact_count,
            dropped=data.dropped,
            entities=len(data.entities),
            relations=len(data.relations),
        ),
        fact_files=[file for part in parts for file in part.facts],
        entity_files=[add("entities", vocabulary_table(data.entities))],
        relation_files=[add("relations", vocabulary_table(data.relations))],
    )
    if data.kind == "snapshots" and fact_count > sharding.SHARD_EVENTS:
        return manifest.replace(shard_facts=sharding.SHARD_EVENTS)
    if len(histograms) < 2:
        return manifest
    times, counts = map(np.concatenate, zip(*histograms, strict=True))
    times_table = pa.table({"time": times.astype(np.int64), "facts": counts})
    return manifest.replace(shards=parts, times_file=add("times", times_table))


def _digest_of(entities: list[str], relations: list[str]) -> str:
    return hashlib.sha256(json.dumps([entities, relations]).encode()).hexdigest()[:16]


def _extends(graph: Graph, store: Store) -> bool:
    """Whether the graph's first snapshots are exactly the store's."""
    if not graph.kind == store.kind == "snapshots":
        return False
    old_and_new: list[tuple[list[Any], list[Any]]] = [
        (store.entities, graph.entities),
        (store.relations, graph.relations),
        (store.snapshots.entities, graph.snapshots.entities),
        (store.snapshots.relations, graph.snapshots.relations),
    ]
    earlier = graph.facts[graph.facts[:, SNAPSHOT] < store.snapshots.count]
    are_prefixes = all(old == new[: len(old)] for old, new in old_and_new)
    return are_prefixes and np.array_equal(store.facts(), earlier)
