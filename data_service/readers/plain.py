"""Any other table of subject, relation, object and perhaps time. TGB's edge lists are such."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.errors import InputError, did_you_mean
from cluster.shell import say
from data_service.clock import DAY, Clock
from data_service.graph import COLUMNS
from data_service.readers.columns import Cells, tidy
from data_service.readers.dates import NO_TIME, DateReader, step_numbers
from data_service.readers.events import Events, plain_name, widths_under
from data_service.readers.files import NotEventsError
from data_service.readers.layout import Chunk, Layout, Sample
from data_service.readers.options import Choices, Reading
from data_service.tables import positions_in

ROLES = COLUMNS["events"]
HOW = "--columns subject=A,relation=B,object=C,time=D"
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


def recognise(file: str, sample: Sample, has_header: bool, reading: Reading) -> Layout:
    given = parse_columns(reading.columns) if reading.columns else {}
    given = given or (TGB_ORDER if reading.format == "tgb" else {})
    for index, row in enumerate(sample[: 1 if has_header else 10]):
        if columns := _named_in(_tidy(row), given):
            if "time" not in columns and not given:
                _warn_of_dates(file, row, sample[index + 1 :], columns)
            return Layout("table", columns, widths_under(sample, index), index + 1, row)

    first = next((at for at, row in enumerate(sample) if sum(map(bool, row)) > 1), 0)
    rows = [_tidy(row) for row in sample[first:]]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    filled = [at for at in range(width) if any(row[at] for row in rows if len(row) == width)]
    if given and all(name.isdecimal() for name in given.values()):
        columns = {role: int(name) - 1 for role, name in given.items()}
        if not {*ROLES[:3]} <= columns.keys() or not all(0 <= c < width for c in columns.values()):
            raise NotEventsError(f"a table of {width} columns, which --columns does not fit.")
    elif given or has_header or len(filled) not in (3, 4):
        raise NotEventsError(_what_else(rows, filled, given))
    else:
        columns = dict(zip(ROLES, filled, strict=False))
    if "time" in columns and not has_header:
        at = columns["time"]
        is_time = _are_times([row[at] if at < len(row) else "" for row in rows], or_numbers=True)
        has_header = not is_time[0] and bool(rows[0][at : at + 1] != [""])
        if not given and (has_header or is_time.mean() < 0.5):
            raise NotEventsError(_what_else(rows, filled, given))
    header = sample[first] if has_header and len(sample[first]) == width else None
    return Layout("table", columns, (width,), first + bool(header), header)


class Reader:
    def __init__(self, file: str, layout: Layout, choices: Choices, reading: Reading) -> None:
        self._dates = DateReader(file, reading.date_order)
        self._counts_years = Clock.of(choices.step).months == 12
        self._dated: bool | None = None

    def __call__(self, cells: Cells, chunk: Chunk) -> Events:
        names = cells["subject"], cells["relation"], cells["object"]
        if "time" not in cells:
            return Events(*names, None)
        time = cells["time"]
        seconds, numbers = self._dates.seconds(time.values), step_numbers(time.values)
        if self._counts_years:
            is_year = (numbers > 0) & (numbers < 10_000)
            seconds[is_year] = Clock(months=12).starts(numbers[is_year] - 1970)
        if self._dated is None:
            self._dated = bool((seconds != NO_TIME).sum() >= (numbers != NO_TIME).sum())
        times = seconds if self._dated else numbers
        is_daily = self._dated and not (times[times != NO_TIME] % DAY).any()
        return Events(*names, times[time.codes], self._dated, DAY if is_daily else 1)


def _tidy(row: list[str]) -> list[str]:
    return tidy(pa.array(row, "str")).to_pylist()


def _named_in(header: list[str], given: dict[str, str]) -> dict[str, int] | None:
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
    for roles in (ROLES[:3],) if len(given) == 3 and "time" not in given else (ROLES, ROLES[:3]):
        left = [role for role in roles if role not in given]
        if (found := positions_in(free, left)) is not None:
            return columns | dict(zip(left, found, strict=True))
    return None


def _are_times(texts: list[str], or_numbers: bool = False) -> np.ndarray:
    values = pa.array(texts, "str")
    is_number = step_numbers(values) != NO_TIME
    is_date = DateReader("", "dmy").seconds(values) != NO_TIME
    is_date |= DateReader("", "mdy").seconds(values) != NO_TIME
    if or_numbers:
        return is_date | is_number
    return is_date & ~np.asarray(pc.utf8_is_decimal(values), bool)


def _warn_of_dates(file: str, header: list[str], rows: Sample, columns: dict[str, int]) -> None:
    for at, name in enumerate(header):
        cells = [row[at] for row in rows if at < len(row)]
        if at not in columns.values() and cells and _are_times(cells).all():
            say(f"Warning: {file} is read without time. If {name!r} is it: --columns time={name}")


def _what_else(rows: Sample, filled: list[int], given: dict[str, str]) -> str:
    first = [cell for cell in rows[0] if cell]
    shown = ", ".join(first)[:200]
    for name in given.values():
        if not name.isdecimal() and plain_name(name) not in map(plain_name, first):
            return (
                f"a table without the column {name!r}: it has {shown}.{did_you_mean(name, first)}"
            )
    codes = sum(bool(re.fullmatch(r"\d{2,4}|[A-Z]{2,3}", row[0])) for row in rows if row)
    if len(filled) == 2 and 2 * codes > len(rows):
        return "a code table, which explains codes and holds no events."
    has_subject, has_object = (positions_in(first, [role]) for role in ("subject", "object"))
    actors = [cell for cell in first if "actor" in cell.casefold()]
    if (has_subject and not has_object) or len(actors) == 1 or len(filled) == 2:
        return f"a table with no second actor: it has {shown}. If it has one, name it: {HOW}"
    if len(filled) < 2:
        return "text, but not a table."
    return f"a table whose columns are not known: it starts with {shown}. Name them: {HOW}"
