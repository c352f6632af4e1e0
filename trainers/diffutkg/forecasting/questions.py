"""Questions as people write them, and as the model takes them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Any, Self

import numpy as np
import pyarrow as pa

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Folder
from data_service.core.clock import time_label, time_of
from data_service.core.layouts import Timeline
from data_service.readers.feeds.dates import NO_TIME, DateReader
from data_service.readers.named import read_columns, roles_in
from data_service.readers.syntax.columns import Column
from data_service.readers.vocabulary import Vocabulary

ROLES = ("subject", "relation", "object", "time")
EMPTY_CELLS = ("", "?", "NULL")
EMPTY = -1  # The id of an empty cell.
STEP_LIMIT = 10**7
DATE_DIGITS = 8  # As in 20250131. In dated data, a shorter number is a step.


@dataclass(frozen=True)
class EncodedQueries:
    """Queries as ids. Each array has one entry for each query."""

    entities: np.ndarray
    """The entity that the query names."""
    relations: np.ndarray
    """The directed relation, which is odd if the subject is asked for."""
    steps: np.ndarray

    def __len__(self) -> int:
        return len(self.entities)

    def select(self, rows: np.ndarray | slice) -> "EncodedQueries":
        return EncodedQueries(self.entities[rows], self.relations[rows], self.steps[rows])


def parse_step(moment: Any, timeline: Timeline) -> int:
    """Return the time step that a date or a number names.

    A number is the data's own time or, if the data has dates, a count of steps from its first.
    """
    if isinstance(moment, date):
        text = moment.isoformat()
    else:
        text = str(moment).strip().removesuffix(".0")  # A column with gaps holds floats.
    if timeline.clock:
        if text.isdecimal() and len(text) < DATE_DIGITS:
            return int(text)
        text = _iso_dates(pa.array([text]), "The time").get(text, text)
    step = timeline.step_of(time_of(text, timeline.clock))
    if step < 0:
        raise InputError(f"{text} lies before the first event.")
    if step >= STEP_LIMIT:
        raise InputError(f"{text} lies too far after the last event.")
    return step


def step_label(step: int, timeline: Timeline) -> str | int:
    """Return a time step as people read it: a date, or the data's own time."""
    return time_label(timeline.time_of(step), timeline.clock)


@dataclass(frozen=True)
class QueryTable:
    """A table of queries as text, which remembers where each row came from for error messages."""

    row_prefix: str
    """What a message puts before a row's number, such as `queries.csv, line`."""
    row_numbers: np.ndarray
    cells: dict[str, pa.Array]
    """The text of each of ROLES that the table has a column for."""
    ignored_columns: list[str]

    @classmethod
    def of(cls, queries: Any) -> Self:
        """Read a file, a list of dicts, or whatever `pyarrow.table` takes."""
        if isinstance(queries, str | os.PathLike):
            table = cls._from_file(Folder.at(queries))
        elif isinstance(queries, list):
            table = cls._from_arrow(_rows_as_text(queries))
        else:
            table = cls._from_arrow(pa.table(queries))
        ignored = table.ignored_columns
        if ignored and "time" not in table.cells:
            say(f"Warning: no column is called time, and these are ignored: {ignored}.")
        if not len(table.row_numbers):
            raise InputError("There are no queries to answer.")
        return table

    @classmethod
    def _from_file(cls, file: Folder) -> Self:
        lines, cells, ignored = read_columns(file, ROLES, needed="relation")
        return cls(f"{file}, line", lines, cells, ignored)

    @classmethod
    def _from_arrow(cls, table: pa.Table) -> Self:
        names = table.column_names
        positions = roles_in(names, ROLES)
        cells = {
            role: table[position].combine_chunks().cast("str")
            for role, position in positions.items()
        }
        ignored = [name for index, name in enumerate(names) if index not in positions.values()]
        return cls("Query", np.arange(len(table)), cells, ignored)

    def encode(
        self, entities: Vocabulary, relations: Vocabulary, timeline: Timeline, default_step: int
    ) -> EncodedQueries:
        """Look up every name and time. A bad row is refused with its number."""
        subjects = self._ids("subject", entities.id_of)
        objects = self._ids("object", entities.id_of)
        relation_ids = self._ids("relation", relations.id_of)
        self._refuse(relation_ids == EMPTY, "the relation is empty.")
        asks_subject = subjects == EMPTY
        asks_object = objects == EMPTY
        self._refuse(asks_subject == asks_object, "give either the subject or the object.")
        # The dates are read together, because one of them may show how the others are meant.
        dates = _iso_dates(self._column("time").values, self.row_prefix) if timeline.clock else {}
        steps = self._ids("time", lambda text: parse_step(dates.get(text, text), timeline))
        return EncodedQueries(
            entities=np.where(asks_subject, objects, subjects),
            relations=2 * relation_ids + asks_subject,
            steps=np.where(steps == EMPTY, default_step, steps),
        )

    def _column(self, role: str) -> Column:
        cells = self.cells.get(role, pa.nulls(len(self.row_numbers), "str"))
        return Column.of(cells.fill_null(""), EMPTY_CELLS)

    def _ids(self, role: str, id_of: Callable[[str], int]) -> np.ndarray:
        """Return each row's id or EMPTY, looking up each distinct text only once."""
        column = self._column(role)
        ids = []
        for code, text in enumerate(column.values.to_pylist()):
            try:
                ids.append(EMPTY if text is None else id_of(text))
            except InputError as error:
                self._refuse(column.codes == code, str(error))
        return np.array(ids, np.int64)[column.codes]

    def _refuse(self, is_bad: np.ndarray, cause: str) -> None:
        """Raise an error for the first bad row, if there is any."""
        if is_bad.any():
            raise InputError(f"{self.row_prefix} {self.row_numbers[is_bad.argmax()]}: {cause}")


def _rows_as_text(rows: list[dict[str, Any]]) -> pa.Table:
    """Make a table of text, since the rows may differ in their keys and in their values' types."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {}
    for name in names:
        columns[name] = [_cell_text(row.get(name)) for row in rows]
    return pa.table(columns)


def _cell_text(value: Any) -> str:
    is_missing = value is None or value != value  # NaN is pandas' empty cell.
    return "" if is_missing else str(value)


def _iso_dates(texts: pa.Array, source: str) -> dict[str, str]:
    """Map each text that is a date, in any spelling, to its ISO form. Errors name `source`."""
    try:
        seconds = DateReader(source.removesuffix(", line"), None).seconds(texts)
    except InputError as error:
        # The reader's own advice names an option of `ingest`, which a forecast does not have.
        cause, _, _ = str(error).partition(" Say which")
        raise InputError(f"{cause} Write 2025-01-31.") from None
    pairs = zip(texts.to_pylist(), seconds.tolist(), strict=True)
    return {text: str(np.datetime64(second, "s")) for text, second in pairs if second != NO_TIME}
