"""A table of questions, from a file or from memory, whose bad rows are refused by number."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service.readers.named import read_columns, roles_in
from data_service.readers.syntax.columns import Column

EMPTY_CELLS = ("", "?", "NULL")
EMPTY, UNKNOWN = -1, -2  # In place of an id.


@dataclass(frozen=True)
class QueryRows:
    row_prefix: str
    """What a message puts before a row's number, such as `queries.csv, line`."""
    row_numbers: np.ndarray
    cells: dict[str, pa.Array]
    """The text of each role that the table has a column for."""
    ignored_columns: list[str]
    unknown: dict[str, str] = field(default_factory=dict)
    """Why each name that `ids` has skipped could not be found."""

    @classmethod
    def read(cls, queries: Any, roles: Sequence[str], needed: Sequence[str]) -> Self:
        """Read a file, a list of dicts, or whatever `pyarrow.table` takes."""
        if isinstance(queries, str | os.PathLike):
            file = Folder.at(queries)
            rows = cls(f"{file}, line", *read_columns(file, roles, needed))
        else:
            table = _rows_as_text(queries) if isinstance(queries, list) else pa.table(queries)
            headings = table.column_names
            positions = roles_in(headings, roles)
            cells = {role: table[at].combine_chunks().cast("str") for role, at in positions.items()}
            ignored = [name for at, name in enumerate(headings) if at not in positions.values()]
            rows = cls("Query", np.arange(len(table)), cells, ignored)
        if not len(rows.row_numbers):
            raise InputError("There are no queries to answer.")
        return rows

    def column(self, role: str) -> Column:
        cells = self.cells.get(role, pa.nulls(len(self.row_numbers), "str"))
        return Column.of(cells.fill_null(""), EMPTY_CELLS)

    def ids(self, role: str, id_of: Callable[[str], int], skip_unknown: bool = False) -> np.ndarray:
        """Return each row's id, EMPTY or UNKNOWN, looking up each distinct text only once."""
        column = self.column(role)
        ids = np.full(len(column.values), EMPTY)
        for code, text in enumerate(column.values.to_pylist()):
            try:
                if text is not None:
                    ids[code] = id_of(text)
            except InputError as error:
                if not skip_unknown:
                    self.refuse(column.codes == code, str(error))
                ids[code], self.unknown[text] = UNKNOWN, str(error)
        return ids[column.codes]

    def refuse(self, is_bad: np.ndarray, cause: str) -> None:
        """Raise an error for the first bad row, if there is any."""
        if is_bad.any():
            raise InputError(f"{self.row_prefix} {self.row_numbers[is_bad.argmax()]}: {cause}")


def _rows_as_text(rows: list[dict[str, Any]]) -> pa.Table:
    """Make a table of text, since the rows may differ in their keys and in their values' types."""

    def text(value: Any) -> str:
        return "" if value is None or value != value else str(value)  # NaN is pandas' empty cell.

    headings = dict.fromkeys(heading for row in rows for heading in row)
    return pa.table({heading: [text(row.get(heading)) for row in rows] for heading in headings})
