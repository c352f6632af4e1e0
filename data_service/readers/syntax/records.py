"""Tables whose columns have names and types of their own: Parquet and JSON Lines."""

import json
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from cluster.common.errors import InputError
from data_service.readers.syntax.layout import SAMPLE_ROWS, Chunk, Malformed, Sample, TableLayout

ROWS_AT_ONCE = 2**17
BAD_JSON = "not a JSON object of plain values"
JSON_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


class Parquet:
    """A row's number stands for its line."""

    has_header = True

    def __init__(self, name: str, stream: IO[bytes], check_size: Callable[[int], None]) -> None:
        self._name, self._file = name, pq.ParquetFile(stream)
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        check_size(sum(group.total_byte_size for group in groups))

    def samples(self) -> Iterator[Sample]:
        first = next(self._file.iter_batches(SAMPLE_ROWS), None)
        rows = zip(*map(_sampled_column, first.columns), strict=True) if first else []
        yield [self._file.schema_arrow.names, *map(list, rows)]

    def chunks(self, layout: TableLayout) -> Iterator[Chunk]:
        names = {role: self._file.schema_arrow.names[at] for role, at in layout.columns.items()}
        first = 1
        for batch in self._file.iter_batches(ROWS_AT_ONCE, columns=sorted(set(names.values()))):
            try:
                cells = {
                    role: _as_text(pa.chunked_array([batch[n]])).combine_chunks
                    for role, n in names.items()
                }
            except pa.ArrowException as error:
                raise InputError(
                    f"{self._name}: a column is not text or numbers: {error}"
                ) from None

            def text_of(line: int, batch: pa.RecordBatch = batch, first: int = first) -> str:
                row = batch.slice(line - first, 1)
                return json.dumps({n: _sampled_column(row[n])[0] for n in row.column_names})

            yield Chunk(cells, np.arange(first, first + len(batch)), text_of)
            first += len(batch)


class JsonLines:
    has_header = True

    def __init__(self, first: bytes, rest: Iterator[bytes]) -> None:
        self._first, self._rest = first, rest

    def samples(self) -> Iterator[Sample]:
        lines = self._first.lstrip().split(b"\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
        records = [record for line in lines if (record := _record(line))]
        names = list(dict.fromkeys(chain.from_iterable(records)))
        yield [
            list(map(_sampled, names)),
            *([_sampled(record.get(name)) for name in names] for record in records),
        ]

    def chunks(self, layout: TableLayout) -> Iterator[Chunk]:
        assert layout.header
        names = {role: layout.header[at] for role, at in layout.columns.items()}
        first = 1
        for block in chain([self._first], self._rest):
            texts = pc.split_pattern(pa.array([block.removesuffix(b"\n")], "str"), "\n").flatten()
            filled = np.flatnonzero(pc.match_substring_regex(texts, r"\S"))
            bad: list[int] = []
            tables = list(_read_json(texts, filled, sorted(set(names.values())), bad))

            def text_of(line: int, texts: pa.Array = texts, first: int = first) -> str:
                return texts[line - first].as_py()

            cells = {
                role: pa.chunked_array(
                    [part for t in tables for part in t[name].chunks], "str"
                ).combine_chunks
                for role, name in names.items()
            }
            malformed = [Malformed(first + at, BAD_JSON, text_of(first + at)) for at in bad]
            yield Chunk(cells, first + np.setdiff1d(filled, bad), text_of, malformed)
            first += len(texts)


def _read_json(
    texts: pa.Array, rows: np.ndarray, names: list[str], bad: list[int]
) -> Iterator[pa.Table]:
    """Arrow reads all lines or none, so they are halved until a bad one stands alone."""
    if not len(rows):
        return
    lines = texts.take(rows)
    first = _record(lines[0].as_py()) or {}
    schema = pa.schema({name: JSON_TYPES.get(type(first.get(name)), "str") for name in names})
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer()
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(joined),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(joined) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
    except pa.ArrowException:
        table = None
    if table is not None and len(table) == len(rows):
        yield pa.table({name: _as_text(table[name]) for name in names})
    elif len(rows) == 1:
        bad.append(int(rows[0]))
    else:
        for half in np.array_split(rows, 2):
            yield from _read_json(texts, half, names, bad)


def _record(line: str | bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _sampled(value: Any) -> str:
    return "" if value is None else str(value).encode(errors="replace").decode()


def _sampled_column(column: pa.Array) -> list[str]:
    try:
        return _as_text(pa.chunked_array([column])).to_pylist()
    except pa.ArrowException:  # Such as a list, which matters only if the column is needed.
        return ["?"] * len(column)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Data frames keep whole numbers as floats when some are missing. Those stay whole."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)
        whole = pc.cast(column, pa.int64(), safe=False)
        is_whole = pc.equal(pc.cast(whole, column.type, safe=False), column)
        column = pc.if_else(is_whole, whole.cast("str"), column.cast("str"))
    return column.cast("str").fill_null("")
