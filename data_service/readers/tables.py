"""Small tables with fixed columns: benchmark files, files of triples, id maps and aliases.

They are unpacked, cut and tidied by the same code as in `ingest`, so a file gives the same names to
both. But where `ingest` sets a bad row aside, a table with a bad row is refused.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Folder
from data_service.readers.feeds.options import FileOptions
from data_service.readers.plain.evidence import objection_to
from data_service.readers.plain.first_row import has_usual_order, kind_of_first_row
from data_service.readers.recognition import syntax_of
from data_service.readers.syntax.archives import unpacked
from data_service.readers.syntax.blocks import BLANK, UNDECODED
from data_service.readers.syntax.columns import Column, Mask
from data_service.readers.syntax.cutting import WRONG_FIELDS
from data_service.readers.syntax.delimited import Delimited
from data_service.readers.syntax.files import File, NotEventsError, list_files
from data_service.readers.syntax.headers import positions_in
from data_service.readers.syntax.layout import (
    MISSING,
    MOST_FIELDS,
    SAMPLE_ROWS,
    Sample,
    Syntax,
    TableLayout,
)

TRIPLE = ("subject", "relation", "object")


@dataclass(frozen=True)
class Table:
    """The rows of a file, as one column of text for each role. No cell is missing."""

    file: str
    lines: NDArray[np.int64]
    """The line, counted from 1, that each row starts on."""
    columns: dict[str, Column]
    has_header: bool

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
    files, tables = list_files([folder / name]), []
    with unpacked(files[0]) as members:
        for member, stream in members:
            tables.append(table_in(files[0], member, stream, roles, spare))
    if len(files) > 1 or len(tables) != 1:
        raise InputError(f"{folder / name} must be one table.")
    return tables[0]


def table_in(
    source: File, file: str, stream: IO[bytes], roles: Sequence[str], spare: int = 0
) -> Table:
    """Do as `read_table` with the member `file` of `source`."""
    try:
        syntax = syntax_of(source, file, stream, FileOptions(), min_width=min(len(roles), 3))
    except NotEventsError as error:
        raise InputError(f"{file} is {error}") from None
    grid = _read_grid(file, syntax, roles, spare)
    positions, max_width = list(range(len(roles))), len(roles) + spare
    is_data = grid.widths > 0
    if "id" in roles and grid.starts_with_a_count():
        is_data[is_data.argmax()] = False
    found = _find_header(file, grid, roles) or _find_unusual_header(file, grid, roles, syntax)
    if found:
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
    table = Table(file, grid.lines[is_data], columns, has_header=bool(found))
    _refuse_missing_cells(table)
    return table


def check_order(table: Table) -> None:
    """Refuse triples whose values contradict their roles, as `ingest` does."""
    sure = frozenset(TRIPLE if table.has_header else ())
    if objection := objection_to(table.columns, frozenset(TRIPLE), sure):
        raise InputError(
            f"{table.file}: the column of the {objection.role} {objection.finding}. Give it a "
            "header of subject, relation and object, or `ingest` it with --columns."
        )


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

    def starts_with_a_count(self) -> bool:
        """OpenKE's files begin with their number of rows."""
        first = self.row(int((self.widths > 0).argmax())) if self.widths.any() else []
        return len(first) == 1 and first[0].isdecimal()

    def rows_like(self, row: int, positions: list[int]) -> Mask:
        """Mark the rows that equal `row` in these columns, but for case and a byte-order mark."""
        is_alike = np.ones(len(self.lines), bool)
        for column in map(self.column, positions):
            texts = pc.utf8_ltrim(pc.utf8_lower(column.values), "\ufeff")
            is_alike &= column.where(pc.equal(texts, texts[column.codes[row]]))
        return is_alike


def _read_grid(file: str, syntax: Syntax, roles: Sequence[str], spare: int) -> _Grid:
    if isinstance(syntax, Delimited):
        sample, header = _choose_separator(syntax, roles), None
        width = min(max([len(roles), *map(len, sample)]) + spare, MOST_FIELDS)
    else:
        sample = next(syntax.samples())
        header = sample[0][:MOST_FIELDS]
        width = len(header)
    columns = {str(position): position for position in range(width)}
    layout = TableLayout("table", columns, tuple(range(width, 0, -1)), first_row=0, header=header)
    chunks = list(syntax.chunks(layout)) if sample else []
    malformed = [row for chunk in chunks for row in chunk.malformed]
    if malformed:
        line, reason, row_text = min(malformed)
        cause = f"{reason} in {row_text[:80]!r}."
        if reason == WRONG_FIELDS:
            cause = _wrong_fields(roles, "more", row_text)
        raise InputError(f"{file}, line {line}: {cause}")

    if left_out := sum(sum(chunk.dropped.values()) for chunk in chunks):
        say(f"Left out {left_out:,} statements of {file}, whose objects are literals.")

    first_lines = np.zeros(1 if header else 0, np.int64)  # Named columns get a row for their names.
    lines = np.concatenate([first_lines, *(chunk.lines for chunk in chunks)])
    cells = []
    for role, position in columns.items():
        parts = [pa.array((header or [])[position : position + 1], "str")]
        texts = pa.chunked_array(parts + [chunk.cells[role]() for chunk in chunks])
        cells.append(Column.of(texts.fill_null("").combine_chunks(), missing=()))
    are_undecoded = [column.where(pc.match_substring(column.values, UNDECODED)) for column in cells]
    if (is_undecoded := np.any(are_undecoded, axis=0)).any():
        line = lines[is_undecoded.argmax()]
        raise InputError(f"{file}, line {line}: not UTF-8 text. Save it as UTF-8.")
    return _Grid(lines, cells, syntax.separator if isinstance(syntax, Delimited) else ",")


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


def _find_unusual_header(
    file: str, grid: _Grid, roles: Sequence[str], syntax: Syntax
) -> tuple[int, list[int]] | None:
    """Above triples of names, a header in other words could pass for a fact."""
    rows = np.flatnonzero(grid.widths == len(TRIPLE))[:SAMPLE_ROWS].tolist()
    kind = "header" if syntax.has_header else "fact"
    if tuple(roles) == TRIPLE and rows and kind == "fact":
        kind = kind_of_first_row([grid.row(row) for row in rows])
    if kind == "fact":
        return None
    first = rows[0] if rows and not syntax.has_header else 0
    headings = ", ".join(grid.row(first))[:200]
    if tuple(roles) == TRIPLE and kind == "header" and has_usual_order(grid.row(first)):
        say(f"{file}: the columns {headings} are taken as {', '.join(roles)}.")
        return first, list(range(len(roles)))
    raise InputError(
        f"{file} starts with {headings}, which could be a header. If it is, rename its columns "
        f"to {', '.join(roles)}, in their order. If it is a fact, put that header above it."
    )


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
