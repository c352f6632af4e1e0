"""Any other table of subject, relation, object and perhaps time. TGB's edge lists are such."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_service.core.clock import DAY, Clock, Times
from data_service.readers.feeds.dates import NO_TIME, DateReader, step_numbers
from data_service.readers.feeds.events import Events
from data_service.readers.feeds.options import FactOptions, FileOptions
from data_service.readers.syntax.columns import Cells, Column
from data_service.readers.syntax.layout import Chunk, TableLayout

# The further columns that a time may be spread over, and the mark that joins each to the rest.
TIME_PARTS = {"month": "-", "day": "-", "time of day": " "}


class Reader:
    """Turns the chunks of one plain table into events."""

    def __init__(
        self, file: str, layout: TableLayout, choices: FactOptions, reading: FileOptions
    ) -> None:
        heading = layout.header[layout.columns.get("time", 0)] if layout.header else ""
        self._dates = DateReader(file, reading.date_order, serials="date" in heading.casefold())
        self._months_per_step = Clock.of(choices.step).months
        self._dated: bool | None = None  # The first chunk decides between dates and numbers.

    def __call__(self, cells: Cells, chunk: Chunk) -> Events:
        subject, relation, target = cells["subject"], cells["relation"], cells["object"]
        if "time" not in cells:
            return Events(subject, relation, target, times=None)
        column = _time_column(cells)
        seconds = self._dates.seconds(column.values)
        numbers = step_numbers(column.values)
        if self._months_per_step:
            self._add_years_and_months(seconds, numbers)
        if self._dated is None:
            self._dated = bool((seconds != NO_TIME).sum() >= (numbers != NO_TIME).sum())
        times = seconds if self._dated else numbers
        is_daily = self._dated and not (times[times != NO_TIME] % DAY).any()
        duration = DAY if is_daily else 1
        return Events(subject, relation, target, times[column.codes], self._dated, duration)

    def _add_years_and_months(self, seconds: Times, numbers: Times) -> None:
        """Fill in `seconds` for 202501 as a month and, if a step is a year, for 2025 as a year."""
        as_year_month = np.where(numbers < 10_000, numbers * 100 + 1, numbers)
        year, month = np.divmod(as_year_month, 100)
        is_date = (seconds == NO_TIME) & (numbers > 0) & (month >= 1) & (month <= 12)
        if self._months_per_step != 12:
            is_date &= numbers >= 100_000
        months_since_1970 = (year - 1970) * 12 + month - 1
        seconds[is_date] = Clock(months=1).starts(months_since_1970[is_date])


def _time_column(cells: Cells) -> Column:
    column = cells["time"]
    for role, mark in TIME_PARTS.items():
        if role in cells:
            column = column.join(cells[role], partial(_joined, mark))
    return column


def _joined(mark: str, start: pa.Array, end: pa.Array) -> pa.Array:
    """Join the texts, keeping `start` alone where `end` is missing."""
    return pc.coalesce(pc.binary_join_element_wise(start, end, mark), start)
