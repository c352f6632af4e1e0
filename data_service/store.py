"""The store: facts and vocabularies as Parquet, under numbered manifests. See docs/formats.md."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cluster.errors import InputError
from cluster.storage import Folder, StorageError
from cluster.versions import Versions
from data_service.graph import COLUMNS, Facts, Graph, Kind

FORMAT = 1
PARTS = ("manifests", "facts", "entities", "relations")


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
    def create(cls, folder: Folder, graph: Graph) -> "Store":
        """Fill a new store. If the folder holds these very facts already, nothing is written."""
        versions = Versions(folder, FORMAT)
        if not versions.latest():
            if others := [name for name in folder.names() if name[0] != "." and name not in PARTS]:
                raise InputError(f"{folder} cannot become a store, because it holds {others[0]}.")
            # Losing a race needs no retry: the comparison below judges what the winner wrote.
            versions.commit(1, _write_files(versions, graph))
        store = cls.find(folder)
        if store is None or store.fingerprint != graph.fingerprint:
            raise InputError(f"{folder} holds other data already. Choose another place.")
        return store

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

    def entities(self) -> list[str]:
        return self._read("entity_files")["name"].to_pylist()

    def relations(self) -> list[str]:
        return self._read("relation_files")["name"].to_pylist()

    def facts(self) -> Facts:
        """All facts, read by this process. Training reads them through Ray Data instead."""
        return to_facts(self._read("fact_files"))

    def graph(self) -> Graph:
        content = self.facts(), self.entities(), self.relations(), self.layout
        return Graph(self.kind, *content, self.manifest["counts"]["dropped"], self.synthetic)

    def copy_files_to(self, folder: Folder) -> dict[str, Any]:
        """Copy this version's files under their own names, and return their manifest."""
        for key in ("fact_files", "entity_files", "relation_files"):
            for file in self.manifest[key]:
                folder.write(file, self.folder.read(file))
        return self.manifest

    def _read(self, key: str) -> pa.Table:
        files = (pa.BufferReader(self.folder.read(file)) for file in self.manifest[key])
        try:
            return pa.concat_tables(pq.ParquetFile(file).read() for file in files)
        except (pa.ArrowException, OSError) as error:
            raise StorageError(f"{self.folder} holds a damaged file: {error}") from error


def to_facts(table: pa.Table) -> Facts:
    return np.stack([column.to_numpy() for column in table.columns], axis=1, dtype=np.int64)


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def _write_files(versions: Versions, graph: Graph) -> dict[str, Any]:
    def add(kind: str, columns: dict[str, Any]) -> list[str]:
        return [versions.add_file(kind, ".parquet", parquet_bytes(pa.table(columns)))]

    columns = {
        name: column.astype(np.int64 if name == "time" else np.int32)
        for name, column in zip(COLUMNS[graph.kind], graph.facts.T, strict=True)
    }
    return {
        "kind": graph.kind,
        "fingerprint": graph.fingerprint,
        "synthetic": graph.synthetic,
        "layout": graph.layout,
        "counts": {
            "rows_read": len(graph.facts) + sum(graph.dropped.values()),
            "facts": len(graph.facts),
            "dropped": graph.dropped,
            "entities": len(graph.entities),
            "relations": len(graph.relations),
        },
        "fact_files": add("facts", columns),
        "entity_files": add("entities", _vocabulary(graph.entities)),
        "relation_files": add("relations", _vocabulary(graph.relations)),
    }


def _vocabulary(names: list[str]) -> dict[str, Any]:
    return {"id": np.arange(len(names), dtype=np.int32), "name": pa.array(names, "str")}
