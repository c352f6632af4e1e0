"""Small text tables with fixed columns: benchmark files, files of triples, and aliases.

The text is cut and tidied by the same code as in `ingest`, so a file gives the same names to both.
But where `ingest` sets a bad row aside, a table with a bad row is refused.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service.readers.syntax.blocks import BLANK, is_binary, text_blocks
from data_service.readers.syntax.columns import Column, Mask
from data_service.readers.syntax.cutting import WRONG_FIELDS
from data_service.readers.syntax.delimited import Delimited
from data_service.readers.syntax.headers import positions_in
from data_service.readers.syntax.layout import MISSING, SAMPLE_ROWS, Sample, TableLayout

MAX_COLUMNS = 1000  # One line of JSON could otherwise ask for a hundred thousand.


@dataclass(frozen=True)
class Table:
    """The rows of a file, as one column of text for each role. No cell is missing."""

    file: str
    lines: NDArray[np.int64]
    """The line, counted from 1, that each row starts on."""
    columns: dict[str, Column]

    def __len__(self) -> int:
        return len(self.lines)

    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.texts() for column in self.columns.values()), strict=True))

    def refuse(self, row: int, cause: str) -> NoReturn:
        raise InputError(f"{self.file}, line {self.lines[row]}: {cause}")


def read_table(folder: Folder, name: str, roles: Sequence[str], spare: int = 0) -> Table:
    """Read the columns that have the given `roles`.

    Without a header they stand in that order, and up to `spare` further columns are ignored.
    """
    file = str(folder / name)
    grid = _read_grid(file, folder.read(name), roles, spare)
    positions, max_width = list(range(len(roles))), len(roles) + spare
    is_data = grid.widths > 0
    if found := _find_header(file, grid, roles):
        header_row, positions = found
        max_width = grid.widths[header_row]
        is_data[:header_row] = False
        # Files that were joined repeat their header.
        is_data &= ~grid.rows_like(header_row, positions)

    is_misfit = (grid.widths <= max(positions)) | (grid.widths > max_width)
    for row in np.flatnonzero(is_data & is_misfit).tolist():
        cells = grid.row(row)
        if not BLANK.fullmatch("".join(cells)):
            cause = _wrong_fields(roles, str(len(cells)), grid.separator.join(cells))
            raise InputError(f"{file}, line {grid.lines[row]}: {cause}")
        is_data[row] = False

    columns = {
        role: grid.column(position).filter(is_data)
        for role, position in zip(roles, positions, strict=True)
    }
    table = Table(file, grid.lines[is_data], columns)
    _refuse_missing_cells(table)
    return table


class _Grid:
    """Every cell of a file, titles and header included, without the columns that are all empty."""

    def __init__(self, lines: NDArray[np.int64], columns: list[Column], separator: str) -> None:
        self.lines = lines
        self.separator = separator
        self._columns: list[Column] = []
        # Each row's number of cells, without the empty ones that spreadsheets add at its end.
        self.widths = np.zeros(len(lines), np.int64)
        for column in columns:
            is_filled = column.where(pc.not_equal(column.values, ""))
            if is_filled.any():
                self._columns.append(column)
                self.widths[is_filled] = len(self._columns)

    def column(self, position: int) -> Column:
        if position < len(self._columns):
            return self._columns[position]
        return Column(np.zeros(len(self.lines), np.int32), pa.array([""]))

    def row(self, row: int) -> list[str]:
        return [column.text(row) for column in self._columns[: self.widths[row]]]

    def rows_like(self, row: int, positions: list[int]) -> Mask:
        """Mark the rows that equal `row` in these columns, but for case and a byte-order mark."""
        is_alike = np.ones(len(self.lines), bool)
        for column in map(self.column, positions):
            texts = pc.utf8_ltrim(pc.utf8_lower(column.values), "\ufeff")
            is_alike &= column.where(pc.equal(texts, texts[column.codes[row]]))
        return is_alike


def _read_grid(file: str, content: bytes, roles: Sequence[str], spare: int) -> _Grid:
    _check_encoding(file, content)
    blocks = text_blocks(file, io.BytesIO(content), "utf-8", check_size=lambda _: None)
    text = Delimited(next(blocks, b""), blocks, min_width=min(len(roles), 3))
    sample = _choose_separator(text, roles)
    widest = max([len(roles), *map(len, sample)])
    width = min(widest + spare, MAX_COLUMNS)
    layout = TableLayout(
        "table",
        columns={str(position): position for position in range(width)},
        widths=tuple(range(width, 0, -1)),
        first_row=0,
    )
    chunks = list(text.chunks(layout)) if sample else []
    malformed = [row for chunk in chunks for row in chunk.malformed]
    if malformed:
        line, reason, row_text = min(malformed)
        cause = f"{reason} in {row_text[:80]!r}."
        if reason == WRONG_FIELDS:
            cause = _wrong_fields(roles, "more", row_text)
        raise InputError(f"{file}, line {line}: {cause}")

    lines = np.concatenate([np.zeros(0, np.int64), *(chunk.lines for chunk in chunks)])
    columns = []
    for position in layout.columns:
        cells = pa.chunked_array([chunk.cells[position]() for chunk in chunks], "str")
        columns.append(Column.of(cells.fill_null("").combine_chunks(), missing=()))
    return _Grid(lines, columns, text.separator)


def _check_encoding(file: str, content: bytes) -> None:
    bad_line = 1 if is_binary(content) else None
    try:
        content.decode()
    except UnicodeDecodeError as error:
        bad_line = len(content[: error.start + 1].splitlines())
    if bad_line:
        raise InputError(f"{file}, line {bad_line}: not UTF-8 text. Save it as UTF-8.")


def _choose_separator(text: Delimited, roles: Sequence[str]) -> Sample:
    """Settle on the first separator that gives a header, or gives most rows enough fields."""
    for sample in text.samples():
        wide_rows = [row for row in sample if len(row) >= len(roles)]
        if 2 * len(wide_rows) >= len(sample) or any(positions_in(r, roles) for r in wide_rows):
            return sample
    return next(text.samples())  # The likeliest one gives the most useful error.


def _find_header(file: str, grid: _Grid, roles: Sequence[str]) -> tuple[int, list[int]] | None:
    """Return the header's row and the column of each role, if there is a header."""
    full_rows: list[int] = []
    for row in np.flatnonzero(grid.widths)[:SAMPLE_ROWS].tolist():
        cells = grid.row(row)
        if positions := positions_in(cells, roles):
            if full_rows:
                raise InputError(
                    f"{file}, line {grid.lines[row]} is a header, but line "
                    f"{grid.lines[full_rows[0]]} above it could be a title or data. "
                    "Remove the title, or move the header up."
                )
            return row, positions
        if sum(map(bool, cells)) >= len(roles):
            full_rows.append(row)
    return None


def _wrong_fields(roles: Sequence[str], found: str, text: str) -> str:
    return f"expected {len(roles)} fields ({', '.join(roles)}) but found {found} in {text[:80]!r}."


def _refuse_missing_cells(table: Table) -> None:
    for role, column in table.columns.items():
        is_missing = column.where(pc.is_in(column.values, pa.array(MISSING)))
        if is_missing.any():
            row = int(is_missing.argmax())
            mark = column.text(row)
            state = f"{mark}, which stands for a missing value" if mark else "empty"
            table.refuse(row, f"the {role} is {state}.")
