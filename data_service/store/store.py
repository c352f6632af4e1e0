"""The store: facts and vocabularies as Parquet, under numbered manifests. See docs/formats.md."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cluster.common.errors import InputError
from cluster.storage.folder import Folder, StorageError, Url
from cluster.storage.versions import Versions
from data_service.core.graph import COLUMNS, TIME, Facts, Graph, Kind, time_keys

if TYPE_CHECKING:
    from data_service.store.views import View

FORMAT = 2
FOLDERS = (
    *("manifests", "facts", "entities", "relations", "times"),
    *("sources", "malformed", "feeds", "issues", "aliases"),
)


@dataclass(frozen=True)
class Store:
    """One version of a store. It never changes, whatever is written to the folder later."""

    folder: Folder
    version: int
    manifest: dict[str, Any]

    @classmethod
    def find(cls, folder: Folder, version: int | None = None) -> "Store | None":
        """The given or the newest version, or None if the folder holds no store."""
        versions = Versions(folder, FORMAT)
        latest = versions.latest()
        if not latest:
            return None
        manifest = versions.manifest(version or latest)
        return cls(folder, version or latest, manifest) if "fact_files" in manifest else None

    @classmethod
    def create(
        cls,
        folder: Folder,
        data: "Graph | View",
        may_extend: bool = False,
        notes: dict[str, Any] | None = None,
    ) -> "Store":
        """Fill a new store. If the folder holds these very facts already, nothing is written.

        With `may_extend`, snapshots that continue those of the store become its next version.
        `notes` are further keys of the manifest.
        """
        versions = Versions(folder, FORMAT)
        while not (store := cls.find(folder)) or store.fingerprint != data.fingerprint:
            if store is None:
                require_room(folder)
            elif not (may_extend and isinstance(data, Graph) and _extends(data, store)):
                raise InputError(f"{folder} holds other data already. Choose another place.")
            versions.commit(
                store.version + 1 if store else 1, write_files(versions, data) | (notes or {})
            )
        return store

    def at_most(self, version: int | None) -> "Store":
        """The store as it was, if it has grown since `version`."""
        earlier = version and version < self.version and Store.find(self.folder, version)
        return earlier or self

    @property
    def kind(self) -> Kind:
        return self.manifest["kind"]

    @property
    def fingerprint(self) -> str:
        return self.manifest["fingerprint"]

    @property
    def synthetic(self) -> bool:
        return self.manifest["synthetic"]

    @property
    def layout(self) -> dict[str, Any]:
        return self.manifest["layout"]

    @property
    def fact_files(self) -> list[str]:
        return self.manifest["fact_files"]

    @property
    def clock(self) -> str | None:
        """The length of a time step, unless the times are plain numbers."""
        return self.manifest.get("clock") or self.layout.get("clock")

    @property
    def parts(self) -> list[dict[str, Any]]:
        """Events by ranges of time. A store that was written at once is a single part."""
        whole = {"first": -np.inf, "last": np.inf, "facts": self.fact_files}
        return self.manifest.get("parts", [whole])

    def chunks(self, first: float = -np.inf, last: float = np.inf) -> Iterator[Facts]:
        """The events in their fixed order, part by part: at least those from `first` to `last`."""
        for part in self.parts:
            if part["last"] >= first and part["first"] <= last:
                facts = to_facts(self._read(part["facts"]))
                yield facts[time_keys(facts).argsort()]

    def times(self) -> tuple[Facts, Facts]:
        """The distinct times of events, and how many each has."""
        if file := self.manifest.get("times_file"):
            times, counts = to_facts(read_parquet(self.folder, file)).T
            return times, counts
        return np.unique(self.facts()[:, TIME], return_counts=True)

    def entities(self) -> list[str]:
        return self._read(self.manifest["entity_files"])["name"].to_pylist()

    def relations(self) -> list[str]:
        return self._read(self.manifest["relation_files"])["name"].to_pylist()

    def names_record(self) -> dict[str, Any]:
        """By which a later version of this store, or a copy, is known to have the same ids."""
        entities, relations = self.entities(), self.relations()
        digest = names_digest(entities, relations)
        return {"entities": len(entities), "relations": len(relations), "digest": digest}

    def facts(self) -> Facts:
        """All facts, read by this process. Training reads them through Ray Data instead."""
        if "parts" in self.manifest:
            return np.concatenate(list(self.chunks()))
        return to_facts(self._read(self.fact_files))

    def graph(self) -> Graph:
        content = self.facts(), self.entities(), self.relations(), self.layout
        return Graph(self.kind, *content, self.manifest["counts"]["dropped"], self.synthetic)

    def copy_files_to(self, folder: Folder) -> dict[str, Any]:
        """Copy this version's files under their own names, and return their manifest."""
        for key in ("fact_files", "entity_files", "relation_files"):
            for file in self.manifest[key]:
                folder.write(file, self.folder.read(file))
        return self.manifest

    def _read(self, files: list[str]) -> pa.Table:
        return pa.concat_tables(read_parquet(self.folder, file) for file in files)


def open_store(url: Url) -> Store:
    store = Store.find(Folder.at(url))
    if store is None:
        raise InputError(f"{url} is not a store. `python -m data_service ingest` makes one.")
    return store


def names_digest(entities: list[str], relations: list[str]) -> str:
    return hashlib.sha256(json.dumps([entities, relations]).encode()).hexdigest()[:16]


def require_room(folder: Folder) -> None:
    """Refuse to make a store among other files."""
    others = [name for name in folder.names() if name[0] != "." and name not in FOLDERS]
    if others or (Versions(folder, FORMAT).latest() and not Store.find(folder)):
        raise InputError(f"{folder} cannot become a store: it holds {[*others, 'a model'][0]}.")


def read_parquet(folder: Folder, file: str) -> pa.Table:
    try:
        return pq.ParquetFile(pa.BufferReader(folder.read(file))).read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise StorageError(f"{folder} holds a damaged file: {error}") from error


def to_facts(table: pa.Table, narrowly: bool = False) -> Facts:
    """`narrowly` gives 32 bits, if the numbers fit."""
    fits = narrowly and all((pc.max(pc.abs(c)).as_py() or 0) < 2**30 for c in table.columns)
    facts = np.empty(table.shape, np.int32 if fits else np.int64)
    for at, column in enumerate(table.columns):
        facts[:, at] = column.to_numpy()
    return facts


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def facts_table(kind: Kind, facts: Facts) -> pa.Table:
    pairs = zip(COLUMNS[kind], facts.T, strict=True)
    return pa.table(
        {n: column.astype(np.int64 if n == "time" else np.int32) for n, column in pairs}
    )


def vocabulary_table(names: list[str] | pa.Array, first_id: int = 0) -> pa.Table:
    ids = np.arange(first_id, first_id + len(names), dtype=np.int32)
    return pa.table({"id": ids, "name": pa.array(names, pa.string())})


def write_files(versions: Versions, data: "Graph | View") -> dict[str, Any]:
    """Write a whole data set, and return its manifest."""

    def add(kind: str, table: pa.Table) -> str:
        return versions.add_file(kind, ".parquet", parquet_bytes(table))

    files = [(add("facts", facts_table(data.kind, facts)), len(facts)) for facts in data.chunks()]
    facts, entities, relations = sum(size for _, size in files), data.entities, data.relations
    return {
        "kind": data.kind,
        "fingerprint": data.fingerprint,
        "synthetic": data.synthetic,
        "layout": data.layout,
        "counts": {
            "rows_read": facts + sum(data.dropped.values()),
            "facts": facts,
            "dropped": data.dropped,
            "entities": len(entities),
            "relations": len(relations),
        },
        "fact_files": [file for file, _ in files],
        "entity_files": [add("entities", vocabulary_table(entities))],
        "relation_files": [add("relations", vocabulary_table(relations))],
    }


def _extends(graph: Graph, store: Store) -> bool:
    if not graph.kind == store.kind == "snapshots":
        return False
    old = store.graph()
    pairs = [(old.entities, graph.entities), (old.relations, graph.relations)]
    pairs += [(sizes, graph.layout[key]) for key, sizes in old.layout.items()]
    earlier = graph.facts[graph.facts[:, 3] < len(old.layout["entities"])]
    return np.array_equal(old.facts, earlier) and all(a == b[: len(a)] for a, b in pairs)
