"""Facts and names to and from the store's Parquet files."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cluster.storage.errors import DamagedFileError
from cluster.storage.folder import Folder
from cluster.storage.integrity import read_checked
from cluster.storage.versions import Versions
from data_service.core.facts import COLUMNS, Facts, Kind
from data_service.core.histogram import Histogram


def read_parquet(folder: Folder, file: str) -> pa.Table:
    content = read_checked(folder, file)
    try:
        return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise DamagedFileError(f"{folder / file} is damaged: {error}") from error


def add_table(versions: Versions, subfolder: str, table: pa.Table) -> str:
    return versions.add_file(subfolder, ".parquet", parquet_bytes(table))


def add_rows(
    versions: Versions,
    subfolder: str,
    files: Sequence[str],
    new: pa.Table,
    read: Callable[[str], pa.Table] | None = None,
) -> list[str]:
    """Write `new` rows after those of `files`. Return the files that hold all rows.

    The last files are merged while they are about as small as the new rows. So n appends leave
    log n files, and write each row log n times. Give `read` if the files are at hand already.
    """
    unchanged = list(files)
    if not len(new):
        return unchanged
    while unchanged:
        last = read(unchanged[-1]) if read else read_parquet(versions.folder, unchanged[-1])
        if len(last) > 2 * len(new):
            break
        unchanged.pop()
        new = pa.concat_tables([last, new])
    return [*unchanged, add_table(versions, subfolder, new)]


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


def times_table(histogram: Histogram) -> pa.Table:
    return pa.table({"time": histogram.times.astype(np.int64), "facts": histogram.counts})
