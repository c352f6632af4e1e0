"""Tables of results as files."""

import json

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cluster.common.errors import InputError
from data_service.store.parquet import parquet_bytes

SUFFIXES = {"csv": "csv", "jsonl": "jsonl", "ndjson": "jsonl", "parquet": "parquet"}


def format_of(name: str) -> str:
    if (suffix := name.rpartition(".")[2].casefold()) not in SUFFIXES:
        raise InputError(f"{name} must end in .csv, .jsonl or .parquet.")
    return SUFFIXES[suffix]


def table_bytes(table: pa.Table, file_format: str) -> bytes:
    if file_format == "parquet":
        return parquet_bytes(table)
    if file_format == "jsonl":
        rows = (json.dumps(row, ensure_ascii=False) + "\n" for row in table.to_pylist())
        return "".join(rows).encode()
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(list(map(_inert, table.columns)), table.column_names), sink)
    return sink.getvalue().to_pybytes()


def _inert(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A spreadsheet would run text that starts like a formula. An apostrophe keeps it text."""
    if not pa.types.is_string(column.type):
        return column
    return pc.replace_substring_regex(column, r"^(\s*[=+\-@]|[\t\r])", r"'\1")
