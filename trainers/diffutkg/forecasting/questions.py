"""Questions as people write them, and as the model takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cluster.common.errors import InputError
from cluster.common.shell import say
from data_service.core.clock import time_label, time_of
from data_service.core.layouts import Timeline
from data_service.readers.feeds.dates import NO_TIME, DateReader
from data_service.readers.queries import EMPTY, UNKNOWN, QueryRows
from data_service.readers.vocabulary import Vocabulary

ROLES = ("subject", "relation", "object", "time")
YEARS = range(1900, 2101)
SERIAL_DATES = range(20_000, 73_416)  # A spreadsheet's numbers for the days from 1954 to 2100.
FAR_AHEAD = 30  # Steps after the last event, from where a number such as 2021 may mean a year.
STEP_LIMIT = 10**7
DATE_DIGITS = 8  # As in 20250131. In dated data, a shorter number is a step.


class EncodedQuery(NamedTuple):
    """One entry of `EncodedQueries`."""

    entity: int
    relation: int
    step: int


@dataclass(frozen=True)
class EncodedQueries:
    """Queries as ids. Each array has one entry for each query."""

    entities: np.ndarray
    """The entity that the query names."""
    relations: np.ndarray
    """The directed relation, which is odd if the subject is asked for."""
    steps: np.ndarray
    numbers: np.ndarray
    """Each one's row in its table, from 0."""

    @classmethod
    def of(cls, queries: Sequence[EncodedQuery]) -> "EncodedQueries":
        entities, relations, steps = map(np.array, zip(*queries, strict=True))
        return cls(entities, relations, steps, np.arange(len(queries)))

    def __len__(self) -> int:
        return len(self.entities)

    def select(self, rows: np.ndarray | slice) -> "EncodedQueries":
        return EncodedQueries(*(values[rows] for values in vars(self).values()))


def parse_step(moment: Any, timeline: Timeline, next_step: int) -> int:
    """Return the time step that a date or a number names.

    A number is the data's own time or, if the data has dates, a count of steps from its first.
    """
    if isinstance(moment, date):
        text = moment.isoformat()
    else:
        text = str(moment).strip().removesuffix(".0")  # A column with gaps holds floats.
    if timeline.clock:
        if text.isdecimal() and len(text) < DATE_DIGITS:
            _refuse_if_ambiguous(int(text), next_step)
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


def read_queries(queries: Any, needed: Sequence[str] = ("relation",)) -> QueryRows:
    """Read a file or a table. A file's header must have one of the `needed` roles."""
    table = QueryRows.read(queries, ROLES, needed)
    if not table.cells.keys() - {"time"}:
        raise InputError("The queries need columns such as subject, relation and object.")
    if (ignored := table.ignored_columns) and "time" not in table.cells:
        say(f"Warning: no column is called time, and these are ignored: {ignored}.")
    return table


def steps_in(table: QueryRows, timeline: Timeline, next_step: int, default: int) -> np.ndarray:
    # The dates are read together, because one of them may show how the others are meant.
    dates = _iso_dates(table.column("time").values, table.row_prefix) if timeline.clock else {}
    steps = table.ids("time", lambda text: parse_step(dates.get(text, text), timeline, next_step))
    return np.where(steps == EMPTY, default, steps)


def encode(
    table: QueryRows,
    entities: Vocabulary,
    relations: Vocabulary,
    steps: np.ndarray,
    skip_unknown: bool,
) -> EncodedQueries:
    """Look up every name. A bad row is refused with its number."""
    subjects = table.ids("subject", entities.id_of, skip_unknown)
    objects = table.ids("object", entities.id_of, skip_unknown)
    relation_ids = table.ids("relation", relations.id_of, skip_unknown)
    table.refuse(relation_ids == EMPTY, "the relation is empty.")
    asks_subject = subjects == EMPTY
    table.refuse(asks_subject == (objects == EMPTY), "give either the subject or the object.")
    named = np.where(asks_subject, objects, subjects)
    queries = EncodedQueries(named, 2 * relation_ids + asks_subject, steps, np.arange(len(steps)))
    return queries.select((named != UNKNOWN) & (relation_ids != UNKNOWN))


def _refuse_if_ambiguous(step: int, next_step: int) -> None:
    if step <= next_step + FAR_AHEAD:
        return
    if step in YEARS:
        meaning, example = "a year", f"{step}-01-01"
    elif step in SERIAL_DATES:
        meaning, example = "a spreadsheet's date", str(np.datetime64("1899-12-30") + step)
    else:
        return
    raise InputError(
        f"{step} could be {meaning}, or a step far after the last event. "
        f"Write a date, such as {example}."
    )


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
