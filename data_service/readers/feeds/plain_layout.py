"""Which column of a plain table is which: by `--columns`, by its header, or by the usual order."""

import re
import shlex
from collections import Counter

import numpy as np
import pyarrow as pa

from cluster.common.errors import InputError, did_you_mean
from cluster.common.shell import say
from data_service.core.facts import COLUMNS
from data_service.readers.feeds.dates import NO_TIME, DateReader, step_numbers
from data_service.readers.feeds.events import (
    HEADER_ROWS,
    first_row_after_title,
    plain_name,
    widths_under,
)
from data_service.readers.feeds.options import FileOptions
from data_service.readers.syntax.columns import tidy
from data_service.readers.syntax.files import NotEventsError
from data_service.readers.syntax.headers import HEADINGS, positions_in
from data_service.readers.syntax.layout import Sample, TableLayout

ROLES = COLUMNS["events"]
TRIPLE_ROLES = ("subject", "relation", "object")
USAGE = "--columns subject=A,relation=B,object=C,time=D"
HEADER_WORDS = {word for words in HEADINGS.values() for word in words if len(word) > 2}
HEADER_WORDS |= {"actor", "actor1", "actor2", "action", "code", "description"}
HEADER_WORDS |= {"who", "what", "whom"}
TGB_ORDER = {"time": "1", "subject": "2", "object": "3", "relation": "4"}

Given = dict[str, str]
"""The column that the user gave each role: a heading, or a number counted from 1."""


def parse_columns(text: str) -> Given:
    """Parse `subject=who,relation=what,...`, or `who,what,whom,when` in the order of ROLES."""
    given: Given = {}
    for index, item in enumerate(text.split(",")):
        if "=" in item:
            role, column = item.split("=", 1)
        else:
            role = ROLES[index] if index < len(ROLES) else ""
            column = item
        role, column = role.strip().casefold(), column.strip()
        if role not in ROLES or role in given or not column:
            raise InputError(
                f"--columns {text} is not understood. Write {USAGE}, with names or numbers."
            )
        given[role] = column
    return given


def recognise(file: str, sample: Sample, has_header: bool, reading: FileOptions) -> TableLayout:
    """Return the table's layout, or raise a NotEventsError that says what the file is instead."""
    given: Given = {}
    is_complete = False  # A list without `=` names all columns: no time is looked for beyond it.
    if reading.columns:
        given = parse_columns(reading.columns)
        is_complete = "=" not in reading.columns
    elif reading.format == "tgb":
        given = TGB_ORDER

    candidates = sample[:1] if has_header else sample[:HEADER_ROWS]
    for index, row in enumerate(candidates):
        header = _tidy(row)
        columns = _columns_in_header(header, given, is_complete)
        if not columns:
            continue
        if "time" in columns:
            columns |= _rest_of_time(header, columns)
        elif not is_complete:
            _warn_of_dates(file, row, sample[index + 1 :], columns)
        widths = widths_under(sample, index) + _shorter_widths(columns, len(row))
        return TableLayout("table", columns, widths, first_row=index + 1, header=row)
    return _layout_by_position(sample, has_header, given)


def _layout_by_position(sample: Sample, has_header: bool, given: Given) -> TableLayout:
    """Lay out a table whose header, if it has one, does not say which column is which."""
    first = first_row_after_title(sample)
    width = Counter(map(len, sample[first:])).most_common(1)[0][0]
    rows = [_tidy(row) for row in sample[first:] if len(row) == width]
    filled = [position for position in range(width) if any(row[position] for row in rows)]
    if given and _are_numbers(given):
        columns = {role: int(number) - 1 for role, number in given.items()}
        has_triple = all(role in columns for role in TRIPLE_ROLES)
        if not has_triple or not all(0 <= position < width for position in columns.values()):
            raise NotEventsError(f"a table of {width} columns, which --columns does not fit.")
    elif given or has_header or not _is_bare_table(rows, filled):
        raise NotEventsError(_describe_other_file(rows, filled, given))
    else:
        columns = dict(zip(ROLES, filled, strict=False))

    widths = (width, *_shorter_widths(columns, width))
    if has_header or (len(sample[first]) == width and _looks_like_header(rows[0], columns)):
        return TableLayout("table", columns, widths, first_row=first + 1, header=sample[first])
    return TableLayout("table", columns, widths, first_row=first)


def _shorter_widths(columns: dict[str, int], width: int) -> tuple[int, ...]:
    """Return the widths of rows that leave out empty cells after the last needed one."""
    return tuple(range(max(columns.values()) + 1, width))


def _columns_in_header(header: list[str], given: Given, is_complete: bool) -> dict[str, int] | None:
    """Find the `given` columns, and the rest by their usual names. None if the row is no header."""
    columns = {}
    for role, name in given.items():
        position = _position_of(name, header)
        if position is None:
            return None
        columns[role] = position
    if _are_numbers(given) and not positions_in(header, TRIPLE_ROLES):
        return None  # Numbers fit any row, so they do not show that this one is a header.

    unused = ["" if position in columns.values() else cell for position, cell in enumerate(header)]
    may_have_time = "time" in given or not is_complete
    attempts = [ROLES, TRIPLE_ROLES] if may_have_time else [TRIPLE_ROLES]
    for roles in attempts:
        remaining = [role for role in roles if role not in given]
        positions = positions_in(unused, remaining)
        if positions is not None:
            return columns | dict(zip(remaining, positions, strict=True))
    return None


def _position_of(name: str, header: list[str]) -> int | None:
    """Find a column by its exact heading, else by a loose spelling of it, else by its number."""
    if name in header:
        return header.index(name)
    plain_header = [plain_name(cell) for cell in header]
    if plain_name(name) and plain_name(name) in plain_header:
        return plain_header.index(plain_name(name))
    if name.isdecimal() and 0 < int(name) <= len(header):
        return int(name) - 1
    return None


def _rest_of_time(header: list[str], columns: dict[str, int]) -> dict[str, int]:
    """Find the further columns of a time that is written as `date, time` or `year, month, day`."""
    positions = {plain_name(cell): position for position, cell in enumerate(header)}
    heading = plain_name(header[columns["time"]])
    if heading in ("year", "day") and "year" in positions and "month" in positions:
        parts = {role: positions[role] for role in ("month", "day") if role in positions}
        return {"time": positions["year"]} | parts
    if heading == "date" and "time" in positions:
        return {"time of day": positions["time"]}
    return {}


def _looks_like_header(row: list[str], columns: dict[str, int]) -> bool:
    """Tell a header in unusual words: its time has no digit or, without time, two words show it."""
    if "time" in columns:
        return bool(re.fullmatch(r"\D+", row[columns["time"]]))
    return sum(plain_name(cell) in HEADER_WORDS for cell in row) >= 2


def _is_bare_table(rows: Sample, filled: list[int]) -> bool:
    """Tell whether the `filled` columns can be taken in the usual order."""
    if len(filled) not in (3, 4):
        return False
    if _looks_like_header(rows[0], dict(zip(ROLES, filled, strict=False))):
        return False
    last_column = [row[filled[-1]] for row in rows]
    if len(filled) == 3:  # With dates at its end, it is a table of events that lacks a column.
        return not _is_date_column(last_column)
    is_number = step_numbers(pa.array(last_column, "str")) != NO_TIME
    return bool((_are_dates(last_column) | is_number).mean() >= 0.5)


def _are_numbers(given: Given) -> bool:
    return all(name.isdecimal() for name in given.values())


def _are_dates(texts: list[str]) -> np.ndarray:
    """Mark the texts that are dates, with either the day or the month first."""
    values = pa.array(texts, "str")
    day_first = DateReader("", "dmy").seconds(values)
    month_first = DateReader("", "mdy").seconds(values)
    return (day_first != NO_TIME) | (month_first != NO_TIME)


def _is_date_column(texts: list[str]) -> bool:
    """Tell whether all are dates. Digits alone do not count, since they may be ids."""
    return bool(_are_dates(texts).all()) and not all(map(str.isdecimal, texts))


def _tidy(row: list[str]) -> list[str]:
    return tidy(pa.array(row, "str")).to_pylist()


def _warn_of_dates(file: str, header: list[str], rows: Sample, columns: dict[str, int]) -> None:
    """Point out the unused columns of dates in a table that is read without time."""
    for position, heading in enumerate(header):
        cells = [row[position] for row in rows if position < len(row)]
        if position not in columns.values() and cells and _are_dates(cells).all():
            option = shlex.quote(f"time={heading}")
            say(f"Warning: {file} is read without time. If {heading!r} is it: --columns {option}")


def _describe_other_file(rows: Sample, filled: list[int], given: Given) -> str:
    """Complete the sentence "The file is ..." for a file that cannot be read as facts."""
    headings = [cell for cell in rows[0] if cell]
    shown = ", ".join(headings)[:200]
    for name in given.values():
        if not name.isdecimal() and plain_name(name) not in map(plain_name, headings):
            hint = did_you_mean(name, headings)
            return f"a table without the column {name!r}: it has {shown}.{hint}"

    last_row = rows[-1]
    code_rows = sum(bool(re.fullmatch(r"\d{2,4}|[A-Z]{2,3}", row[0])) for row in rows)
    if len(filled) in (2, 3) and 2 * code_rows >= len(rows) and not _is_date_column([last_row[-1]]):
        return "a code table, which explains codes and holds no events."

    actor_heading = re.compile("actor|^(subj|obj|head|tail|source|target)", re.IGNORECASE)
    actors = [heading for heading in headings if actor_heading.search(heading)]
    is_dated = len(filled) == 3 and _is_date_column([last_row[filled[-1]]])
    if len(actors) == 1 or len(filled) == 2 or (is_dated and not actors):
        return f"a table with no second actor: it has {shown}. If it has one, name it: {USAGE}"
    if len(filled) < 2:
        return "text, but not a table."
    return f"a table whose columns are not known: it starts with {shown}. Name them: {USAGE}"
