"""Facts and names to and from the store's Parquet files."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cluster.storage.folder import Folder, StorageError
from data_service.core.facts import COLUMNS, Facts, Kind


def read_parquet(folder: Folder, file: str) -> pa.Table:
    try:
        return pq.ParquetFile(pa.BufferReader(folder.read(file))).read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise StorageError(f"{folder} holds a damaged file: {error}") from error


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def to_facts(table: pa.Table, prefer_int32: bool = False) -> Facts:
    """The table's columns as one array: of int64, or of int32 if that is preferred and fits."""

    def fits(column: pa.ChunkedArray) -> bool:
        return (pc.max(pc.abs(column)).as_py() or 0) < 2**30

    use_int32 = prefer_int32 and all(map(fits, table.columns))
    facts = np.empty(table.shape, np.int32 if use_int32 else np.int64)
    for at, column in enumerate(table.columns):
        facts[:, at] = column.to_numpy()
    return facts


def facts_table(kind: Kind, facts: Facts) -> pa.Table:
    columns = {}
    for name, column in zip(COLUMNS[kind], facts.T, strict=True):
        columns[name] = column.astype(np.int64 if name == "time" else np.int32)
    return pa.table(columns)


def vocabulary_table(names: list[str] | pa.Array, first_id: int = 0) -> pa.Table:
    ids = np.arange(first_id, first_id + len(names), dtype=np.int32)
    return pa.table({"id": ids, "name": pa.array(names, pa.string())})
