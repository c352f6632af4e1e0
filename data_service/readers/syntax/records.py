"""Tables whose columns have names and types of their own: Parquet and JSON."""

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
from data_service.readers.syntax.blocks import LONGEST_LINE
from data_service.readers.syntax.files import NotEventsError
from data_service.readers.syntax.headers import positions_in
from data_service.readers.syntax.layout import SAMPLE_ROWS, Chunk, Malformed, Sample, TableLayout

ROWS_AT_ONCE = 2**17
BAD_JSON = "not a JSON object of plain values"
TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
JSON_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


class Parquet:
    """A Parquet file, read as text. A row's number stands for its line."""

    has_header = True

    def __init__(self, name: str, stream: IO[bytes], check_size: Callable[[int], None]) -> None:
        self._name = name
        # As dictionaries, so that a long cell is measured before it is repeated for many rows.
        schema = pq.ParquetFile(stream).schema_arrow
        texts = [field.name for field in schema if field.type in TEXT_TYPES]
        self._file = pq.ParquetFile(stream, read_dictionary=texts)
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        check_size(sum(group.total_byte_size for group in groups))

    def samples(self) -> Iterator[Sample]:
        first = next(self._file.iter_batches(SAMPLE_ROWS), None)
        rows = zip(*map(_sampled_column, first.columns), strict=True) if first else []
        yield [self._file.schema_arrow.names, *map(list, rows)]

    def chunks(self, layout: TableLayout) -> Iterator[Chunk]:
        header = self._file.schema_arrow.names
        names = {role: header[position] for role, position in layout.columns.items()}
        first_line = 1
        for batch in self._file.iter_batches(ROWS_AT_ONCE, columns=sorted(set(names.values()))):
            yield self._chunk(batch, first_line, names)
            first_line += len(batch)

    def _chunk(self, batch: pa.RecordBatch, first_line: int, names: dict[str, str]) -> Chunk:
        def text_of(line: int) -> str:
            row = batch.slice(line - first_line, 1)
            return json.dumps({name: _sampled_column(row[name])[0] for name in row.column_names})

        for name in names.values():
            if _has_long_cell(batch[name]):
                limit = f"{LONGEST_LINE // 2**20} MiB"
                raise InputError(f"{self._name} has a cell of more than {limit} in {name!r}.")
        try:
            cells = {
                role: _as_text(pa.chunked_array([batch[name]])).combine_chunks
                for role, name in names.items()
            }
        except pa.ArrowException as error:
            raise InputError(f"{self._name}: a column is not text or numbers: {error}") from None
        return Chunk(cells, np.arange(first_line, first_line + len(batch)), text_of)


class JsonLines:
    """Blocks of text with one JSON object on each line. The keys stand for a header."""

    has_header = True

    def __init__(self, first_block: bytes, rest: Iterator[bytes]) -> None:
        self._first_block = first_block
        self._rest = rest

    def samples(self) -> Iterator[Sample]:
        lines = self._first_block.lstrip().split(b"\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
        records = [record for record in map(_record, lines) if record]
        names = list(dict.fromkeys(chain.from_iterable(records)))
        sample = [[_sampled(name) for name in names]]
        for record in records:
            sample.append([_sampled(record.get(name)) for name in names])
        yield sample

    def chunks(self, layout: TableLayout) -> Iterator[Chunk]:
        assert layout.header
        names = {role: layout.header[position] for role, position in layout.columns.items()}
        first_line = 1
        for block in chain([self._first_block], self._rest):
            texts = pc.split_pattern(pa.array([block.removesuffix(b"\n")], "str"), "\n").flatten()
            yield _json_chunk(texts, first_line, names)
            first_line += len(texts)


def json_lines_of(text: bytes) -> bytes:
    """Write an array of objects one on each line. An API may have put the array in an object."""
    first_line, _, rest = text.strip().partition(b"\n")
    if (first := _record(first_line)) and (
        rest or positions_in(list(first), ("subject", "object"))
    ):
        return text  # It is JSON Lines, whose first row has an array.
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise NotEventsError(
            f"neither one JSON array nor JSON Lines, which has an object on each line: {error}."
        ) from None
    values = document.values() if isinstance(document, dict) else [document]
    arrays = [one for one in values if isinstance(one, list) and one and isinstance(one[0], dict)]
    if len(arrays) != 1:
        raise NotEventsError("JSON, but neither one array of objects nor JSON Lines.")
    return "".join(json.dumps(record) + "\n" for record in arrays[0]).encode()


def _json_chunk(texts: pa.Array, first_line: int, names: dict[str, str]) -> Chunk:
    def text_of(line: int) -> str:
        return texts[line - first_line].as_py()

    filled_rows = np.flatnonzero(pc.match_substring_regex(texts, r"\S"))
    bad_rows: list[int] = []
    tables = list(_read_json(texts, filled_rows, sorted(set(names.values())), bad_rows))
    cells = {}
    for role, name in names.items():
        parts = [part for table in tables for part in table[name].chunks]
        cells[role] = pa.chunked_array(parts, "str").combine_chunks
    bad_lines = [first_line + row for row in bad_rows]
    malformed = [Malformed(line, BAD_JSON, text_of(line)) for line in bad_lines]
    return Chunk(cells, first_line + np.setdiff1d(filled_rows, bad_rows), text_of, malformed)


def _read_json(
    texts: pa.Array, rows: np.ndarray, names: list[str], bad_rows: list[int]
) -> Iterator[pa.Table]:
    """Yield tables of the good `rows`, and add the others to `bad_rows`.

    Arrow reads all lines or none, so they are halved until a bad one stands alone.
    """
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
        bad_rows.append(int(rows[0]))
    else:
        for half in np.array_split(rows, 2):
            yield from _read_json(texts, half, names, bad_rows)


def _record(line: str | bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _sampled(value: Any) -> str:
    return "" if value is None else str(value).encode(errors="replace").decode()


def _has_long_cell(column: pa.Array) -> bool:
    values = column.dictionary if pa.types.is_dictionary(column.type) else column
    if values.nbytes <= LONGEST_LINE:
        return False
    try:
        lengths = pc.binary_length(values.cast(pa.large_binary()))
    except pa.ArrowException:  # It holds numbers or dates.
        return False
    return (pc.max(lengths).as_py() or 0) > LONGEST_LINE


def _sampled_column(column: pa.Array) -> list[str]:
    if _has_long_cell(column):  # This too matters only if the column is needed.
        return ["?"] * len(column)
    try:
        return _as_text(pa.chunked_array([column])).to_pylist()
    except pa.ArrowException:  # Such as a list, which matters only if the column is needed.
        return ["?"] * len(column)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast to text, writing 7.0 as 7: data frames keep whole numbers with gaps as floats."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)
        whole = pc.cast(column, pa.int64(), safe=False)
        is_whole = pc.equal(pc.cast(whole, column.type, safe=False), column)
        column = pc.if_else(is_whole, whole.cast("str"), column.cast("str"))
    return column.cast("str").fill_null("")
