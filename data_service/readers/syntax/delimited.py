"""CSV and its kin, cut by Arrow. Every line ends up in a row, or is reported with its number."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from data_service.readers.syntax.blocks import BLANK, LONGEST_LINE
from data_service.readers.syntax.columns import holds
from data_service.readers.syntax.headers import SEPARATORS
from data_service.readers.syntax.layout import SAMPLE_ROWS, Chunk, Malformed, Sample, TableLayout
from data_service.readers.syntax.regular import cut_regular

WRONG_FIELDS, OPEN_QUOTE = "wrong number of fields", "unclosed quote"
csv.field_size_limit(max(csv.field_size_limit(), 16 * LONGEST_LINE))


class Delimited:
    has_header = False

    def __init__(self, first: bytes, rest: Iterator[bytes]) -> None:
        self._first, self._rest = first, rest
        self._separator = "\t"
        self._starts: list[int] = []  # The line, from 0, of each row of the sample.

    def samples(self) -> Iterator[Sample]:
        found = islice(re.finditer(rb".*\n?", self._first), 10_000)
        numbered = ((at, line[0].decode()) for at, line in enumerate(found))
        lines = dict(islice((p for p in numbered if not BLANK.fullmatch(p[1])), SAMPLE_ROWS))
        for self._separator in _likely_separators(list(lines.values())):
            self._starts, rows = _cut(lines, self._separator)
            yield rows

    def chunks(self, layout: TableLayout) -> Iterator[Chunk]:
        if layout.first_row < len(self._starts):
            skipped = self._starts[layout.first_row]
        else:
            skipped = self._starts[-1] + 1
        line, separator = skipped + 1, self._separator
        first = b"".join(self._first.split(b"\n", skipped)[skipped:]) if skipped else self._first
        for block in chain([first], self._rest):
            if separator == " ":
                block = re.sub(rb" +", b" ", re.sub(rb"(?m)^ +| +$", b"", block))
            elif separator != "\t" and f'{separator} "'.encode() in block:  # As in `a, "b, c"`.
                block = re.sub(f'(?<={re.escape(separator)}) +"(?!")'.encode(), b'"', block)
            if block:
                chunk, line = _read(block, line, separator, layout)
                yield chunk


def _likely_separators(lines: list[str]) -> Iterator[str]:
    common = [s for s in SEPARATORS if 2 * sum(s in line for line in lines) >= len(lines) > 0]
    if "\t" in common:  # It is never part of a name, as the others may be.
        yield common.pop(0)

    def regularity(separator: str) -> tuple[bool, int]:
        widths = Counter(map(len, _cut(dict(enumerate(lines)), separator)[1]))
        width, rows = widths.most_common(1)[0]
        return width >= 3, rows

    yield from sorted(common, key=regularity, reverse=True) or [" "]


def _cut(lines: dict[int, str], separator: str) -> tuple[list[int], Sample]:
    """The line that each row starts on, and its cells."""
    if separator == "\t":
        return list(lines), [line.rstrip("\n").split("\t") for line in lines.values()]
    texts = (line.strip() if separator == " " else line for line in lines.values())
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    rows, ends = [], [0]
    for row in reader:
        rows.append(row)
        ends.append(reader.line_num)
    numbers = list(lines)
    return [numbers[end] for end in ends[:-1]], rows


def _read(block: bytes, first_line: int, separator: str, layout: TableLayout) -> tuple[Chunk, int]:
    """The block's rows, and the line that the next block starts on."""
    # In tab-separated feeds a quote is a character: taking it for quoting would swallow rows.
    quoted = separator != "\t" and b'"' in block
    width = block.count(separator.encode(), 0, block.find(b"\n")) + 1
    width = width if width in layout.widths else layout.widths[0]
    wanted = sorted(set(layout.columns.values()))
    all_lines = cache(lambda: block.decode().split("\n"))
    if not quoted and (regular := cut_regular(block, separator, width, wanted)):
        cells = {role: regular[1][at] for role, at in layout.columns.items()}
        end = first_line + regular[0]
        lines = np.arange(first_line, end)
        return Chunk(cells, lines, lambda line: all_lines()[line - first_line], [], width), end

    table, others = _parse(block, separator, width, layout, quoted)
    fits = np.ones(len(table) + len(others), bool)
    fits[[row.number - 1 for row in others]] = False
    spans = np.ones(len(fits), np.int64)
    if quoted:
        spans[fits] += _line_breaks(table)
        spans[~fits] += np.array([row.text.count("\n") for row in others], np.int64)
    starts = first_line + np.cumsum(spans) - spans

    def text_of(line: int) -> str:
        span = spans[np.searchsorted(starts, line)]
        return "\n".join(all_lines()[line - first_line : line - first_line + span])

    tables, widths = [table.select(_needed(layout))], np.full(len(fits), width)
    widths[~fits] = [row.actual_columns for row in others]
    places, allowed = [np.flatnonzero(fits)], fits.copy()
    allowed[~fits] = [_is_allowed(row, separator, layout) for row in others]
    for other in set(widths[allowed & ~fits].tolist()):  # Such as files that were joined.
        chosen = allowed & (widths == other)
        text = "\n".join(row.text for row in others if chosen[row.number - 1])
        tables.append(_parse(text.encode(), separator, other, layout, quoted)[0])
        places.append(np.flatnonzero(chosen))

    reasons = dict.fromkeys(np.flatnonzero(~allowed).tolist(), WRONG_FIELDS)
    cell = f'(?:"[^"]*(?:""[^"]*)*"|[^"\n{re.escape(separator)}]*)'
    for at in np.flatnonzero(spans > 1).tolist():
        if not re.fullmatch(f"{cell}(?:{re.escape(separator)}{cell})*", text_of(starts[at])):
            reasons[at] = OPEN_QUOTE
    malformed = [
        Malformed(line, reason, text)
        for at, reason in reasons.items()
        for line, text in enumerate(text_of(starts[at]).split("\n"), int(starts[at]))
        if not BLANK.fullmatch(text)
    ]
    rows, table = (
        np.concatenate(places),
        pa.concat_tables(t.select(_needed(layout)) for t in tables),
    )
    if others or reasons:
        order = rows.argsort()
        order = order[~np.isin(rows[order], list(reasons))]
        rows, table = rows[order], table.take(order)
    cells = {role: table[str(at)].combine_chunks for role, at in layout.columns.items()}
    chunk = Chunk(cells, starts[rows], text_of, malformed, widths[rows])
    return chunk, first_line + int(spans.sum())


def _is_allowed(row: pyarrow.csv.InvalidRow, separator: str, layout: TableLayout) -> bool:
    """Separators at the end of a row do no harm."""
    spare = len(row.text) - len(row.text.rstrip(separator))
    return any(0 <= row.actual_columns - width <= spare for width in layout.widths)


def _needed(layout: TableLayout) -> list[str]:
    return [str(at) for at in sorted(set(layout.columns.values()))]


def _parse(
    block: bytes, separator: str, width: int, layout: TableLayout, quoted: bool
) -> tuple[pa.Table, list[pyarrow.csv.InvalidRow]]:
    """The rows of `width` fields, and the others."""
    others: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        others.append(row)
        return "skip"

    names = [str(at) for at in range(width)]
    wanted = names if quoted else _needed(layout)  # Any quoted column may hold line breaks.
    table = pyarrow.csv.read_csv(
        pa.BufferReader(block),
        # Only one thread knows the rows' numbers. Other cores read other files.
        pyarrow.csv.ReadOptions(
            column_names=names, use_threads=False, block_size=len(block) + 1 if quoted else 2**21
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            quote_char=quoted and '"',
            newlines_in_values=quoted,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=wanted,
            column_types=dict.fromkeys(wanted, pa.string()),
            check_utf8=False,
        ),
    )
    return table, others


def _line_breaks(table: pa.Table) -> np.ndarray:
    breaks = np.zeros(len(table), np.int64)
    for column in table.columns:
        if any(holds(part, "\n") for part in column.chunks):
            breaks += pc.count_substring(column, "\n").to_numpy()
    return breaks
