"""What the readers of a file's syntax and the readers of its meaning tell each other."""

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


@dataclass(frozen=True)
class TableLayout:
    feed: Feed
    columns: dict[str, int]
    """Where the columns that are needed stand, by their roles."""
    widths: tuple[int, ...]
    """How many fields a row may have."""
    first_row: int
    """Of the data, in the sample."""
    header: list[str] | None = None
    missing: tuple[str, ...] = ("", "NULL", "\\N")


class Malformed(NamedTuple):
    line: int
    reason: str
    text: str


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a file, as text."""

    cells: Mapping[str, Callable[[], pa.Array]]
    """By role. Some are seldom needed, so each is made when it is."""
    lines: NDArray[np.int64]
    text_of: Callable[[int], str]
    """A row as the file has it, by its line."""
    malformed: list[Malformed] = field(default_factory=list)
    """The rows that could not be cut into cells."""
    widths: NDArray[np.int64] | int = 0


class Syntax(Protocol):
    has_header: bool
    """Whether the first row of a sample is certain to name the columns."""

    def samples(self) -> Iterator[Sample]:
        """The ways to cut the first rows, the likeliest first. `chunks` uses the last one given."""

    def chunks(self, layout: TableLayout) -> Iterator[Chunk]: ...
