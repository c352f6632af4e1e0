"""Cutting one block of delimited text into columns, while keeping track of every line."""

import re
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pyarrow.csv import InvalidRow

from data_service.readers.syntax.blocks import BLANK
from data_service.readers.syntax.columns import may_contain
from data_service.readers.syntax.layout import MOST_FIELDS, Chunk, Malformed, TableLayout
from data_service.readers.syntax.regular import cut_regular

WRONG_FIELDS = "wrong number of fields"
OPEN_QUOTE = "unclosed quote"


def cut_block(
    text: bytes, first_line: int, separator: str, layout: TableLayout
) -> tuple[Chunk, int]:
    """Return the block's rows, and the line that the next block starts on."""
    block = _Block(text, first_line, separator, layout)
    return block.cut_if_regular() or block.cut_with_arrow()


class _Block:
    """Whole rows of text, and what is needed to cut them."""

    def __init__(self, text: bytes, first_line: int, separator: str, layout: TableLayout) -> None:
        self._text = text
        self._first_line = first_line
        self._separator = separator
        self._layout = layout
        self._positions = sorted(set(layout.columns.values()))
        # In tab-separated feeds a quote is a character: taking it for quoting would swallow rows.
        self._is_quoted = separator != "\t" and b'"' in text
        first_width = text.count(separator.encode(), 0, text.find(b"\n")) + 1
        self._usual_width = first_width if first_width in layout.widths else layout.widths[0]

    def cut_if_regular(self) -> tuple[Chunk, int] | None:
        """Take the fast way, which needs rows of one width and no quoting."""
        if self._is_quoted or self._positions[-1] >= self._usual_width:
            return None
        regular = cut_regular(self._text, self._separator, self._usual_width, self._positions)
        if regular is None:
            return None
        row_count, columns = regular
        cells = {role: columns[position] for role, position in self._layout.columns.items()}
        next_line = self._first_line + row_count
        lines = np.arange(self._first_line, next_line)
        return Chunk(cells, lines, self._text_at, [], self._usual_width), next_line

    def cut_with_arrow(self) -> tuple[Chunk, int]:
        """Arrow takes one width at a time, so rows of other allowed widths are parsed again."""
        usual_table, odd_rows = self._parse(self._text, self._usual_width)
        # These arrays have an entry for every row of the block, well-formed or not.
        is_usual = np.ones(len(usual_table) + len(odd_rows), bool)
        is_usual[[row.number - 1 for row in odd_rows]] = False
        widths = np.full(len(is_usual), self._usual_width)
        widths[~is_usual] = [row.actual_columns for row in odd_rows]
        is_allowed = is_usual.copy()
        is_allowed[~is_usual] = [self._has_allowed_width(row) for row in odd_rows]
        line_counts = np.ones(len(is_usual), np.int64)
        if self._is_quoted:
            line_counts[is_usual] += _line_breaks(usual_table)
            line_counts[~is_usual] += np.array([row.text.count("\n") for row in odd_rows], np.int64)
        starts = self._first_line + np.cumsum(line_counts) - line_counts

        def text_of(line: int) -> str:
            return self._text_at(line, line_counts[np.searchsorted(starts, line)])

        reasons = dict.fromkeys(np.flatnonzero(~is_allowed).tolist(), WRONG_FIELDS)
        for row in np.flatnonzero(line_counts > 1).tolist():
            if not self._has_closed_quotes(text_of(starts[row])):
                reasons[row] = OPEN_QUOTE
        malformed = []
        for row, reason in reasons.items():
            malformed += _malformed_lines(int(starts[row]), text_of(starts[row]), reason)

        tables, row_groups = [usual_table], [np.flatnonzero(is_usual)]
        for width in set(widths[is_allowed & ~is_usual].tolist()):  # As in files that were joined.
            is_chosen = is_allowed & (widths == width)
            text = "\n".join(row.text for row in odd_rows if is_chosen[row.number - 1])
            tables.append(self._parse(text.encode(), width)[0])
            row_groups.append(np.flatnonzero(is_chosen))
        rows = np.concatenate(row_groups)
        table = pa.concat_tables(part.select(self._needed_names) for part in tables)
        if odd_rows or reasons:  # Restore the file's order, and leave out the malformed rows.
            order = rows.argsort()
            order = order[~np.isin(rows[order], list(reasons))]
            rows, table = rows[order], table.take(order)

        columns = self._layout.columns
        cells = {role: table[str(position)].combine_chunks for role, position in columns.items()}
        chunk = Chunk(cells, starts[rows], text_of, malformed, widths[rows])
        return chunk, self._first_line + int(line_counts.sum())

    @property
    def _needed_names(self) -> list[str]:
        return [str(position) for position in self._positions]

    @cached_property
    def _lines(self) -> list[str]:
        return self._text.decode().split("\n")

    def _text_at(self, line: int, line_count: int = 1) -> str:
        start = line - self._first_line
        return "\n".join(self._lines[start : start + line_count])

    def _has_allowed_width(self, row: InvalidRow) -> bool:
        """Tell whether the layout allows the row. Separators at its end do no harm."""
        is_longer = self._usual_width < row.actual_columns <= MOST_FIELDS
        # As in `Washington, D.C.`, a separator before a space is likely to be part of a name.
        is_whole = self._separator == "\t" or f"{self._separator} " not in row.text
        if self._layout.takes_longer_rows and is_longer and is_whole:
            return True
        trailing = len(row.text) - len(row.text.rstrip(self._separator))
        return any(0 <= row.actual_columns - width <= trailing for width in self._layout.widths)

    def _has_closed_quotes(self, row_text: str) -> bool:
        """Tell a quoted line break from a stray quote that has swallowed the following lines."""
        separator = re.escape(self._separator)
        cell = f'(?:"[^"]*(?:""[^"]*)*"|[^"\n{separator}]*)'
        return bool(re.fullmatch(f"{cell}(?:{separator}{cell})*", row_text))

    def _parse(self, text: bytes, width: int) -> tuple[pa.Table, list[InvalidRow]]:
        """Return the rows of `width` fields, in columns named by position, and the other rows."""
        odd_rows: list[InvalidRow] = []

        def set_aside(row: InvalidRow) -> str:
            odd_rows.append(row)
            return "skip"

        names = [str(position) for position in range(width)]
        wanted = self._needed_names
        if self._is_quoted:  # Any column may then hold line breaks, which must be counted.
            wanted = list(dict.fromkeys(names + wanted))
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                column_names=names,
                use_threads=False,  # With threads, Arrow does not number the odd rows.
                block_size=len(text) + 1 if self._is_quoted else 2**21,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                quote_char='"' if self._is_quoted else False,
                newlines_in_values=self._is_quoted,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=wanted,
                include_missing_columns=True,
                column_types=dict.fromkeys(wanted, pa.string()),
                check_utf8=False,
            ),
        )
        return table, odd_rows


def _malformed_lines(first_line: int, row_text: str, reason: str) -> list[Malformed]:
    lines = enumerate(row_text.split("\n"), first_line)
    return [Malformed(line, reason, text) for line, text in lines if not BLANK.fullmatch(text)]


def _line_breaks(table: pa.Table) -> np.ndarray:
    """Count the line breaks within the cells of each row."""
    breaks = np.zeros(len(table), np.int64)
    for column in table.columns:
        if any(may_contain(part, "\n") for part in column.chunks):
            breaks += pc.count_substring(column, "\n").to_numpy()
    return breaks
