"""The types that pass between the readers of a file's syntax and the readers of its meaning."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Feed = Literal["gdelt", "icews", "table"]
Sample = list[list[str]]
"""The cells of a table's first rows, without the empty rows."""
SAMPLE_ROWS = 50
MISSING = ("", "NULL", "\\N")  # How databases export a missing value.


@dataclass(frozen=True)
class TableLayout:
    """Where a table's data lies, as worked out from a sample."""

    feed: Feed
    columns: dict[str, int]
    """The position of each column that is needed, by its role, such as `subject`."""
    widths: tuple[int, ...]
    """The numbers of fields that a row may have, the likeliest first."""
    first_row: int
    """The row of the sample at which the data starts."""
    header: list[str] | None = None
    missing: tuple[str, ...] = MISSING
    """The texts that stand for a missing value."""


class Malformed(NamedTuple):
    """A line that could not be read."""

    line: int
    reason: str
    text: str


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a file, as text."""

    cells: Mapping[str, Callable[[], pa.Array]]
    """For each role, a function that builds its column, since some are seldom needed.

    A cell is null only if the layout allows its row to end before it.
    """
    lines: NDArray[np.int64]
    """The line, counted from 1, that each row starts on."""
    text_of: Callable[[int], str]
    """Returns the row that starts on a line, as the file has it."""
    malformed: list[Malformed] = field(default_factory=list)
    """The rows that could not be cut into cells."""
    widths: NDArray[np.int64] | int = 0
    """The number of fields in each row, or in all. Only delimited text has one."""


class Syntax(Protocol):
    """A reader for one open file of CSV, JSON Lines or Parquet."""

    has_header: bool
    """Whether the first row of a sample is certain to name the columns."""

    def samples(self) -> Iterator[Sample]:
        """Yield the ways to cut the first rows, the likeliest first."""

    def chunks(self, layout: TableLayout) -> Iterator[Chunk]:
        """Yield all rows of data, cut in the same way as the last sample that was taken."""
