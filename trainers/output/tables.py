"""Tables of results as files."""

import json

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cluster.common.errors import InputError
from data_service.store.parquet import parquet_bytes

FORMAT_BY_SUFFIX = {"csv": "csv", "jsonl": "jsonl", "ndjson": "jsonl", "parquet": "parquet"}


def format_of(name: str) -> str:
    """Return the format that a file's name asks for."""
    suffix = name.rpartition(".")[2].casefold()
    if suffix not in FORMAT_BY_SUFFIX:
        raise InputError(f"{name} must end in .csv, .jsonl or .parquet.")
    return FORMAT_BY_SUFFIX[suffix]


def table_bytes(table: pa.Table, file_format: str) -> bytes:
    if file_format == "parquet":
        return parquet_bytes(table)
    if file_format == "jsonl":
        rows = (json.dumps(row, ensure_ascii=False) + "\n" for row in table.to_pylist())
        return "".join(rows).encode()
    columns = [_escape_formulas(column) for column in table.columns]
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, table.column_names), sink)
    return sink.getvalue().to_pybytes()


def _escape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    if column.type not in (pa.string(), pa.large_string()):
        return column
    return pc.replace_substring_regex(column, r"^(\s*[=+\-@]|[\t\r])", r"'\1")
