"""The store: facts and vocabularies as Parquet, under numbered manifests. See docs/formats.md."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from cluster.common.errors import InputError
from cluster.storage.errors import MissingFileError
from cluster.storage.folder import Folder, Url
from cluster.storage.versions import Versions, files_named, manifest_name
from data_service.core.facts import TIME, Facts, Kind, checksum, in_order, no_events
from data_service.core.graph import FactSource, Graph
from data_service.core.growth import SNAPSHOT
from data_service.core.histogram import Histogram, add_up
from data_service.core.layouts import HasLayout, Layout, Timeline
from data_service.store.manifest import EARLIEST, FORMAT, LATEST, NamesDigest, Part, StoreManifest
from data_service.store.parquet import add_rows, read_parquet, times_table, to_facts
from data_service.store.writing import with_untrained_entities, write_files

SUMMARIES = "summaries"
FOLDERS = (
    *("manifests", "facts", "entities", "relations", "times", "untrained", SUMMARIES),
    *("sources", "reports", "malformed", "feeds", "issues", "aliases", "stamps"),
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
        if not (version := version or versions.latest()):
            return None
        content = versions.manifest(version)
        if "learner" in content:  # A model's folder has numbered manifests too.
            return None
        return cls(folder, version, StoreManifest.parse(content, folder / manifest_name(version)))

    @classmethod
    def create(cls, folder: Folder, data: FactSource, may_extend: bool = False) -> "Store":
        """Fill a new store. If the folder holds these very facts already, nothing is written.

        With `may_extend`, snapshots that continue those of the store become its next version.
        """
        versions = Versions(folder, FORMAT)
        # Look again after each commit, because another writer may have been faster.
        while not (store := cls.find(folder)) or store.fingerprint != data.fingerprint:
            if store is None:
                require_room(folder)
            elif not (may_extend and isinstance(data, Graph) and _extends(data, store)):
                raise InputError(f"{folder} holds other data already. Choose another place.")
            if isinstance(data, Store) and not data.is_ingested:
                manifest = data._copied_to(versions)
            else:
                manifest = write_files(store.versions if store else versions, data)
            versions.commit(store.version + 1 if store else 1, manifest.as_json())
        return store

    def __reduce__(self) -> tuple[Any, ...]:
        """Send a store to a worker without its cached names, which may be millions."""
        return Store, (self.folder, self.version, self.manifest)

    def at_most(self, version: int | None) -> "Store | None":
        """The store as it was at `version`, if it has grown since. None if that is cleaned away."""
        if not version or version >= self.version:
            return self
        try:
            return Store.find(self.folder, version)
        except MissingFileError:
            return None

    def standing_in_for(self, version: int, fingerprint: str) -> "Store":
        """Identify a version that is cleaned away, for a run that has its own copy of the facts."""
        manifest = self.manifest.replace(fingerprint=fingerprint)
        return replace(self, version=version, manifest=manifest)

    @cached_property
    def files(self) -> set[str]:
        """All that this version consists of."""
        return files_named(self.manifest.as_json())

    @property
    def versions(self) -> Versions:
        """For writing the next version, which shares files with this one."""
        return Versions(self.folder, FORMAT, self.files)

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

    @cached_property
    def source_tables(self) -> dict[str, pa.Table]:
        """The files of the ledger, by their names. See provenance/ledger.py."""
        return {file: self._read([file]) for file in self.manifest.source_files}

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
        facts = to_facts(self._read(part.facts)) if part.facts else no_events()
        return in_order(facts) if self.is_ingested else facts

    def times(self) -> Histogram:
        """The distinct times of the events, and how many events each has."""
        return self._histogram

    def add_times(self, versions: Versions, change: Histogram) -> list[str]:
        """Write the `times_files` of a later version, whose counts differ by `change`."""
        if versions.folder == self.folder and (files := self.manifest.times_files):
            return add_rows(versions, "times", files, times_table(change))
        return add_rows(versions, "times", [], times_table(add_up([self.times(), change])))

    @cached_property
    def _histogram(self) -> Histogram:
        manifest = self.manifest
        files = [manifest.times_file] if manifest.times_file else manifest.times_files
        if files is None:
            return Histogram.of(self.facts()[:, TIME])
        return add_up(tuple(to_facts(self._read([file])).T) for file in files)

    @property
    def checksum(self) -> int:
        """Of the events. A store that was made from a benchmark has not recorded it."""
        recorded = self.manifest.checksum
        return sum(map(checksum, self.chunks())) % 2**64 if recorded is None else recorded

    @cached_property
    def untrained_entities(self) -> frozenset[int]:
        """Those that no training event names. The facts of an earlier release's run list none."""
        file = self.manifest.untrained_file
        return frozenset(self._read([file])["id"].to_pylist() if file else ())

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
        """Give `folder` this version's files, under the same names."""
        if folder != self.folder:
            for file in sorted(self.files):
                self.folder.copy_to(folder, file)

    def _copied_to(self, versions: Versions) -> StoreManifest:
        """Copy the facts and the names, without the record of where they came from."""
        manifest = self.manifest.without("source_files", "report_files")
        replace(self, manifest=manifest).copy_files_to(versions.folder)
        if self.kind == "events" and not manifest.untrained_file:
            return with_untrained_entities(versions, self, manifest)
        return manifest

    def _read(self, files: Sequence[str]) -> pa.Table:
        return pa.concat_tables(read_parquet(self.folder, file) for file in files)


Result = TypeVar("Result")
Change = Callable[[Store | None], tuple[Store, Result]]
"""Writes the next version's files and returns it unpublished, or returns the store as it is."""


def open_store(url: Url) -> Store:
    store = Store.find(Folder.at(url))
    if store is None:
        raise InputError(f"{url} is not a store. `python -m data_service ingest` makes one.")
    return store


def publish_change(
    folder: Folder, change: Change[Result], confirm: Callable[[], None], known: Store | None = None
) -> tuple[Store, Result]:
    """Commit what `change` makes of the newest version, again if another writer was faster.

    The caller is a `shared_writer`, whose function `confirm` is. If the `known` version is still
    the newest, what has been read of it is not read again.
    """
    while True:
        newest = Store.find(folder)
        store = known if newest == known else newest
        changed, result = change(store)
        if changed is store:
            return changed, result
        confirm()
        if Versions(folder, FORMAT).commit(changed.version, changed.manifest.as_json()):
            return changed, result


def require_room(folder: Folder) -> None:
    """Refuse to make a store among other files."""
    others = [name for name in folder.names() if name[0] != "." and name not in FOLDERS]
    if others or (Versions(folder, FORMAT).latest() and not Store.find(folder)):
        held = others[0] if others else "a model"
        raise InputError(f"{folder} cannot become a store: it holds {held}.")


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
