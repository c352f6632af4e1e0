"""From the cells of a plain table to its events."""

import shlex
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from data_service.core.clock import DAY, Clock, Times
from data_service.readers.feeds.dates import NO_TIME, DateReader, completed, step_numbers
from data_service.readers.feeds.events import Events
from data_service.readers.feeds.options import FactOptions, FileOptions
from data_service.readers.plain.declared import DECLARED
from data_service.readers.plain.evidence import ROLES, objection_to
from data_service.readers.syntax.columns import Cells, Column
from data_service.readers.syntax.files import NotEventsError
from data_service.readers.syntax.layout import Chunk, TableLayout

# The further columns that a time may be spread over, and the mark that joins each to the rest.
TIME_PARTS = {"month": "-", "day": "-", "time of day": " "}
UNKNOWN_END = r"^(#.*|9999.*|present|now|ongoing|na|nat|nan|none|null)$"


class Reader:
    """Turns the chunks of one plain table into events."""

    def __init__(
        self, file: str, layout: TableLayout, choices: FactOptions, reading: FileOptions
    ) -> None:
        heading = layout.header[layout.columns.get("time", 0)] if layout.header else ""
        self._layout = layout
        self._only_relation = reading.relation
        self._dates = DateReader(file, reading.date_order, serials="date" in heading.casefold())
        self._months_per_step = Clock.of(choices.step).months
        self._is_checked = not layout.guessed
        self._dated: bool | None = None  # The first chunk decides between dates and numbers.

    def __call__(self, cells: Cells, chunk: Chunk) -> Events:
        if not self._is_checked:
            _check_columns(cells, self._layout)
            self._is_checked = True
        subject, relation, target = cells["subject"], self._relations(cells), cells["object"]
        if "time" not in cells:
            return Events(subject, relation, target, times=None)
        times = self._times(_time_column(cells))
        ends = self._ends(cells["end"], times) if "end" in cells else None
        dated = bool(self._dated)
        is_daily = dated and not (times[times != NO_TIME] % DAY).any()
        keys = _keys(cells["id"]) if "id" in cells else None
        return Events(subject, relation, target, times, dated, DAY if is_daily else 1, keys, ends)

    def _relations(self, cells: Cells) -> Column:
        if "relation" not in cells:
            only = Column.of(pa.array([self._only_relation]), missing=())
            return Column(np.zeros_like(cells["subject"].codes), only.values)
        declaration = DECLARED.get(self._layout.feed)
        if declaration and (words := declaration.relations):
            return cells["relation"].look_up(lambda code: words.get(code.removesuffix(".0"), code))
        return cells["relation"]

    def _times(self, column: Column) -> Times:
        seconds = self._dates.seconds(completed(column.values, self._months_per_step))
        numbers = step_numbers(column.values)
        if self._months_per_step:
            self._add_years_and_months(seconds, numbers)
        if self._dated is None:
            self._dated = bool((seconds != NO_TIME).sum() >= (numbers != NO_TIME).sum())
        return (seconds if self._dated else numbers)[column.codes]

    def _ends(self, column: Column, starts: Times) -> Times:
        """An end that is no date, or lies before its start, makes that start a bad date."""
        ends = self._times(column)
        is_open = column.is_missing | column.where(
            pc.match_substring_regex(column.values, UNKNOWN_END, ignore_case=True)
        )
        starts[~is_open & (ends < starts)] = NO_TIME
        return np.where(is_open, NO_TIME, ends)

    def _add_years_and_months(self, seconds: Times, numbers: Times) -> None:
        """Fill in `seconds` for 202501 as a month and, if a step is a year, for 2025 as a year."""
        as_year_month = np.where(numbers < 10_000, numbers * 100 + 1, numbers)
        year, month = np.divmod(as_year_month, 100)
        is_date = (seconds == NO_TIME) & (numbers > 0) & (month >= 1) & (month <= 12)
        if self._months_per_step != 12:
            is_date &= numbers >= 100_000
        months_since_1970 = (year - 1970) * 12 + month - 1
        seconds[is_date] = Clock(months=1).starts(months_since_1970[is_date])


def _check_columns(cells: Cells, layout: TableLayout) -> None:
    headings = {role: layout.heading(at) for role, at in layout.columns.items() if role in ROLES}
    if (objection := objection_to(cells, layout.guessed, layout.sure)) is None:
        return

    def option(reading: dict[str, str]) -> str:
        columns = ",".join(f"{role}={headings[old]}" for role, old in reading.items())
        relation = "" if "relation" in reading else " --relation NAME"
        return f"--columns {shlex.quote(columns)}{relation}"

    as_it_is = {role: role for role in ROLES if role in headings}
    advice = ""
    if objection.likelier not in ({}, as_it_is):
        if "relation" in headings and "relation" not in objection.likelier:
            advice = "It has no relation column. "
        advice += f"Likelier: {option(objection.likelier)}. "
    raise NotEventsError(
        f"a table whose {objection.role} would be column {headings[objection.role]}, which "
        f"{objection.finding}. {advice}To take it as it is: {option(as_it_is)}"
    )


def _keys(ids: Column) -> NDArray[np.int64]:
    """Hash the events' ids to negative numbers, which none of ICEWS's keys is. 0 is for none."""
    texts = ids.values.to_pylist()
    keys = [~(xxhash.xxh3_64_intdigest(text.encode()) >> 1) if text else 0 for text in texts]
    return np.array(keys, np.int64)[ids.codes]


def _time_column(cells: Cells) -> Column:
    column = cells["time"]
    for role, mark in TIME_PARTS.items():
        if role in cells:
            column = column.join(cells[role], partial(_joined, mark))
    return column


def _joined(mark: str, start: pa.Array, end: pa.Array) -> pa.Array:
    """Join the texts, keeping `start` alone where `end` is missing."""
    return pc.coalesce(pc.binary_join_element_wise(start, end, mark), start)
