"""Any other table of subject, relation, object and perhaps time. TGB's edge lists are such."""

import re
import shlex
from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.common.errors import InputError, did_you_mean
from cluster.common.shell import say
from data_service.core.clock import DAY, Clock
from data_service.core.facts import COLUMNS
from data_service.readers.feeds.dates import NO_TIME, DateReader, step_numbers
from data_service.readers.feeds.events import Events, plain_name, widths_under
from data_service.readers.feeds.options import FactOptions, FileOptions
from data_service.readers.syntax.columns import Cells, tidy
from data_service.readers.syntax.files import NotEventsError
from data_service.readers.syntax.headers import HEADINGS, positions_in
from data_service.readers.syntax.layout import Chunk, Sample, TableLayout

ROLES = COLUMNS["events"]
HOW = "--columns subject=A,relation=B,object=C,time=D"
HEADER_WORDS = {
    *(word for words in HEADINGS.values() for word in words if len(word) > 2),
    *("actor", "actor1", "actor2", "action", "code", "description", "who", "what", "whom"),
}
TGB_ORDER = {"time": "1", "subject": "2", "object": "3", "relation": "4"}


def parse_columns(text: str) -> dict[str, str]:
    """From `subject=who,relation=what,...`, or `who,what,whom,when` in the order of ROLES."""
    items = [[part.strip() for part in item.split("=", 1)] for item in text.split(",")]
    columns = {
        item[0].casefold() if item[1:] else (*ROLES, "")[min(at, 4)]: item[-1]
        for at, item in enumerate(items)
    }
    if len(columns) < len(items) or not columns.keys() <= {*ROLES} or not all(columns.values()):
        raise InputError(f"--columns {text} is not understood. Write {HOW}, with names or numbers.")
    return columns


def recognise(file: str, sample: Sample, has_header: bool, reading: FileOptions) -> TableLayout:
    given = parse_columns(reading.columns) if reading.columns else {}
    given = given or (TGB_ORDER if reading.format == "tgb" else {})
    is_complete = bool(reading.columns) and "=" not in (reading.columns or "")
    for index, row in enumerate(sample[: 1 if has_header else 10]):
        if columns := _named_in(header := _tidy(row), given, is_complete):
            if "time" in columns:
                columns |= _rest_of_time(header, columns)
            elif not is_complete:
                _warn_of_dates(file, row, sample[index + 1 :], columns)
            shorter = range(max(columns.values()) + 1, len(row))  # Without their last, empty cells.
            return TableLayout(
                "table", columns, (*widths_under(sample, index), *shorter), index + 1, row
            )

    first = next((at for at, row in enumerate(sample) if sum(map(bool, row)) > 1), 0)
    width = Counter(map(len, sample[first:])).most_common(1)[0][0]
    rows = [_tidy(row) for row in sample[first:] if len(row) == width]
    filled = [at for at in range(width) if any(row[at] for row in rows)]
    if given and all(name.isdecimal() for name in given.values()):
        columns = {role: int(name) - 1 for role, name in given.items()}
        if not {*ROLES[:3]} <= columns.keys() or not all(0 <= c < width for c in columns.values()):
            raise NotEventsError(f"a table of {width} columns, which --columns does not fit.")
    elif given or has_header or not _is_bare_table(rows, filled):
        raise NotEventsError(_what_else(rows, filled, given))
    else:
        columns = dict(zip(ROLES, filled, strict=False))
    has_header = has_header or (len(sample[first]) == width and _is_header(rows[0], columns))
    widths = (width, *range(max(columns.values()) + 1, width))
    return TableLayout(
        "table", columns, widths, first + has_header, sample[first] if has_header else None
    )


class Reader:
    def __init__(
        self, file: str, layout: TableLayout, choices: FactOptions, reading: FileOptions
    ) -> None:
        heading = layout.header[layout.columns.get("time", 0)] if layout.header else ""
        self._dates = DateReader(file, reading.date_order, serials="date" in heading.casefold())
        self._months = Clock.of(choices.step).months
        self._dated: bool | None = None

    def __call__(self, cells: Cells, chunk: Chunk) -> Events:
        names = cells["subject"], cells["relation"], cells["object"]
        if "time" not in cells:
            return Events(*names, None)
        time = cells["time"]
        for role, mark in (("month", "-"), ("day", "-"), ("time of day", " ")):
            if role in cells:
                time = time.join(cells[role], partial(_joined, mark))
        seconds, numbers = self._dates.seconds(time.values), step_numbers(time.values)
        if self._months:  # Then 2025 is a year, and 202501 a month.
            year, month = np.divmod(np.where(numbers < 10_000, numbers * 100 + 1, numbers), 100)
            is_date = (numbers > 0) & (month >= 1) & (month <= 12) & (seconds == NO_TIME)
            is_date &= (numbers >= 100_000) | (self._months == 12)
            seconds[is_date] = Clock(months=1).starts(((year - 1970) * 12 + month - 1)[is_date])
        if self._dated is None:
            self._dated = bool((seconds != NO_TIME).sum() >= (numbers != NO_TIME).sum())
        times = seconds if self._dated else numbers
        is_daily = self._dated and not (times[times != NO_TIME] % DAY).any()
        return Events(*names, times[time.codes], self._dated, DAY if is_daily else 1)


def _joined(mark: str, start: pa.Array, end: pa.Array) -> pa.Array:
    return pc.coalesce(pc.binary_join_element_wise(start, end, mark), start)


def _rest_of_time(header: list[str], columns: dict[str, int]) -> dict[str, int]:
    """The further columns of a time that is written as `date, time` or `year, month, day`."""
    at = {plain_name(cell): at for at, cell in enumerate(header)}
    chosen = plain_name(header[columns["time"]])
    if chosen in ("year", "day") and {"year", "month"} <= at.keys():
        return {"time": at["year"]} | {role: at[role] for role in ("month", "day") if role in at}
    return {"time of day": at["time"]} if chosen == "date" and "time" in at else {}


def _is_header(row: list[str], columns: dict[str, int]) -> bool:
    """In words that do not say which column is which."""
    if "time" in columns:
        return bool(re.fullmatch(r"\D+", row[columns["time"]]))
    return sum(plain_name(cell) in HEADER_WORDS for cell in row) >= 2


def _is_bare_table(rows: Sample, filled: list[int]) -> bool:
    """Whether its columns can be taken in the usual order."""
    if len(filled) not in (3, 4) or _is_header(rows[0], dict(zip(ROLES, filled, strict=False))):
        return False
    last = [row[filled[-1]] for row in rows]
    return _are_times(last, or_numbers=True).mean() >= 0.5 if filled[3:] else not _are_dates(last)


def _are_dates(texts: list[str]) -> bool:
    return bool(_are_times(texts).all()) and not all(map(str.isdecimal, texts))


def _tidy(row: list[str]) -> list[str]:
    return tidy(pa.array(row, "str")).to_pylist()


def _named_in(header: list[str], given: dict[str, str], is_complete: bool) -> dict[str, int] | None:
    """The columns, if this row is a header: as `given`, and the rest by their usual names."""
    plain = [plain_name(cell) for cell in header]
    columns = {}
    for role, name in given.items():
        if name in header or (plain_name(name) and plain_name(name) in plain):
            columns[role] = header.index(name) if name in header else plain.index(plain_name(name))
        elif name.isdecimal() and 0 < int(name) <= len(header):
            columns[role] = int(name) - 1
        else:
            return None
    if all(name.isdecimal() for name in given.values()) and not positions_in(header, ROLES[:3]):
        return None  # Numbers fit any row.
    free = ["" if at in columns.values() else cell for at, cell in enumerate(header)]
    for roles in (ROLES[:3],) if is_complete and "time" not in given else (ROLES, ROLES[:3]):
        left = [role for role in roles if role not in given]
        if (found := positions_in(free, left)) is not None:
            return columns | dict(zip(left, found, strict=True))
    return None


def _are_times(texts: list[str], or_numbers: bool = False) -> np.ndarray:
    values = pa.array(texts, "str")
    is_number = step_numbers(values) != NO_TIME
    is_date = DateReader("", "dmy").seconds(values) != NO_TIME
    is_date |= DateReader("", "mdy").seconds(values) != NO_TIME
    return is_date | (is_number & or_numbers)


def _warn_of_dates(file: str, header: list[str], rows: Sample, columns: dict[str, int]) -> None:
    for at, name in enumerate(header):
        cells = [row[at] for row in rows if at < len(row)]
        if at not in columns.values() and cells and _are_times(cells).all():
            option = shlex.quote(f"time={name}")
            say(f"Warning: {file} is read without time. If {name!r} is it: --columns {option}")


def _what_else(rows: Sample, filled: list[int], given: dict[str, str]) -> str:
    first = [cell for cell in rows[0] if cell]
    shown = ", ".join(first)[:200]
    for name in given.values():
        if not name.isdecimal() and plain_name(name) not in map(plain_name, first):
            return (
                f"a table without the column {name!r}: it has {shown}.{did_you_mean(name, first)}"
            )
    codes = sum(bool(re.fullmatch(r"\d{2,4}|[A-Z]{2,3}", row[0])) for row in rows)
    if len(filled) in (2, 3) and 2 * codes >= len(rows) and not _are_dates([rows[-1][-1]]):
        return "a code table, which explains codes and holds no events."
    actors = [c for c in first if re.search("actor|^(subj|obj|head|tail|source|target)", c, re.I)]
    is_dated = len(filled) == 3 and _are_dates([rows[-1][filled[2]]])
    if len(actors) == 1 or len(filled) == 2 or (is_dated and not actors):
        return f"a table with no second actor: it has {shown}. If it has one, name it: {HOW}"
    if len(filled) < 2:
        return "text, but not a table."
    return f"a table whose columns are not known: it starts with {shown}. Name them: {HOW}"
