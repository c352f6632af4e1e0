"""Questions as people write them, and as the model takes them."""

import os
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Folder
from data_service.core.clock import time_of
from data_service.core.layouts import Timeline
from data_service.readers.feeds.dates import NO_TIME, DateReader
from data_service.readers.named import read_columns, roles_in
from data_service.readers.syntax.columns import Column
from data_service.readers.vocabulary import Vocabulary

ROLES = ("subject", "relation", "object", "time")
ASKED_FOR = ("", "?", "NULL")
FURTHEST = 10**7  # Steps.


class EncodedQueries(NamedTuple):
    known: np.ndarray
    """The entity that each query names."""
    relations: np.ndarray
    """Directed: odd if the subject is asked for."""
    steps: np.ndarray


def step_of(moment: Any, timeline: Timeline) -> int:
    """From a date, or a number: the data's own time or, if that has dates, steps from its first."""
    text = (
        moment.isoformat() if isinstance(moment, date) else str(moment).strip().removesuffix(".0")
    )
    if timeline.clock and text.isdecimal() and len(text) < 8:
        return int(text)
    text = _in_iso(pa.array([text]), "The time").get(text, text) if timeline.clock else text
    step = (time_of(text, timeline.clock) - timeline.origin) // timeline.step
    if not 0 <= step < FURTHEST:
        raise InputError(
            f"{text} lies {'before the first' if step < 0 else 'too far after the last'} event."
        )
    return step


@dataclass(frozen=True)
class QueryTable:
    place: str
    """Says where a row is, before its number."""
    numbers: np.ndarray
    cells: dict[str, pa.Array]
    ignored: list[str]

    @classmethod
    def of(cls, queries: Any) -> "QueryTable":
        """From a file, a list of dicts, or whatever `pyarrow.table` takes."""
        if isinstance(queries, str | os.PathLike):
            file = Folder.at(queries)
            questions = cls(f"{file}, line", *read_columns(file, ROLES, needed="relation"))
        else:
            if isinstance(queries, list):
                names = dict.fromkeys(name for row in queries for name in row)
                queries = {n: [_text(row.get(n)) for row in queries] for n in names}
            table = pa.table(queries)
            columns = roles_in(table.column_names, ROLES)
            cells = {role: table[at].combine_chunks().cast("str") for role, at in columns.items()}
            others = [n for at, n in enumerate(table.column_names) if at not in columns.values()]
            questions = cls("Query", np.arange(len(table)), cells, others)
        if questions.ignored and "time" not in questions.cells:
            say(f"Warning: no column is called time, and these are ignored: {questions.ignored}.")
        if not len(questions.numbers):
            raise InputError("There are no queries to answer.")
        return questions

    def resolve(
        self, entities: Vocabulary, relations: Vocabulary, timeline: Timeline, now: int
    ) -> EncodedQueries:
        subjects, objects = (self._ids(role, entities.id_of) for role in ("subject", "object"))
        kinds = self._ids("relation", relations.id_of)
        self._refuse(kinds < 0, "the relation is empty.")
        self._refuse((subjects < 0) == (objects < 0), "give either the subject or the object.")
        iso = _in_iso(self._column("time").values, self.place) if timeline.clock else {}
        steps = self._ids("time", lambda text: step_of(iso.get(text, text), timeline))
        return EncodedQueries(
            np.maximum(subjects, objects),
            2 * kinds + (subjects < 0),
            np.where(steps < 0, now, steps),
        )

    def _column(self, role: str) -> Column:
        cells = self.cells.get(role, pa.nulls(len(self.numbers), "str"))
        return Column.of(cells.fill_null(""), ASKED_FOR)

    def _ids(self, role: str, id_of: Any) -> np.ndarray:
        """-1 where the cell is empty."""
        column, ids = self._column(role), []
        for at, text in enumerate(column.values.to_pylist()):
            try:
                ids.append(-1 if text is None else id_of(text))
            except InputError as error:
                self._refuse(column.codes == at, str(error))
        return np.array(ids, np.int64)[column.codes]

    def _refuse(self, is_bad: np.ndarray, cause: str) -> None:
        if is_bad.any():
            raise InputError(f"{self.place} {self.numbers[is_bad.argmax()]}: {cause}")


def _text(value: Any) -> str:
    return "" if value is None or value != value else str(value)  # NaN is pandas' empty cell.


def _in_iso(texts: pa.Array, place: str) -> dict[str, str]:
    """Those that are dates in any spelling."""
    try:
        seconds = DateReader(place.removesuffix(", line"), None).seconds(texts)
    except InputError as error:
        raise InputError(f"{str(error).partition(' Say which')[0]} Write 2025-01-31.") from None
    pairs = zip(texts.to_pylist(), seconds.tolist(), strict=True)
    return {text: str(np.datetime64(second, "s")) for text, second in pairs if second != NO_TIME}
