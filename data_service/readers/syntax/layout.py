"""The types that pass between the readers of a file's syntax and the readers of its meaning."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Feed = Literal["gdelt", "icews", "acled", "ucdp", "polecat", "table"]
Sample = list[list[str]]
"""The cells of a table's first rows, without the empty rows."""
SAMPLE_ROWS = 50
MOST_FIELDS = 1000  # Of a row that is longer than its layout.
MISSING = ("", "NULL", "\\N")  # How databases export a missing value.
DATA_FRAME_MISSING = ("NA", "NaN", "nan", "None", "null")  # How R and Python may.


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
    takes_longer_rows: bool = False
    """Whether a row may also have further fields than `widths` allow."""
    guessed: frozenset[str] = frozenset()
    """The roles whose columns neither the user nor a feed has named, so that they are checked."""
    sure: frozenset[str] = frozenset()
    """Those of them that have a heading such as `predicate`. Only strong evidence counts there."""
    notes: tuple[str, ...] = ()
    """What the user should know about this reading, in sentences."""

    def heading(self, position: int) -> str:
        """A column as `--columns` would name it: by its heading, or else by its number."""
        headings = [cell.strip('" ') for cell in self.header or []]
        heading = headings[position] if position < len(headings) else ""
        is_usable = headings.count(heading) == 1 and not re.search(r"[,=]|^\d*$", heading)
        return heading if is_usable else str(position + 1)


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
    dropped: Mapping[str, int] = field(default_factory=dict)
    """How many well-formed rows were left out, by reason."""


class Syntax(Protocol):
    """A reader for one open file of CSV, JSON, Parquet or RDF."""

    has_header: bool
    """Whether the first row of a sample is certain to name the columns."""

    def samples(self) -> Iterator[Sample]:
        """Yield the ways to cut the first rows, the likeliest first."""

    def chunks(self, layout: TableLayout) -> Iterator[Chunk]:
        """Yield all rows of data, cut in the same way as the last sample that was taken."""
