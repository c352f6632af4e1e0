"""A store's events are cut into parts by time, so that an append reads only those it touches.

A span is the plan for one part of the next version, and the unit of work of the later stages.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from cluster.storage.versions import Versions
from data_service.core.histogram import Histogram, add_up
from data_service.store.manifest import EARLIEST, LATEST, Part
from data_service.store.parquet import add_rows, read_parquet

PART_FACTS = 2**19


@dataclass(frozen=True)
class Span:
    """The times of one part of the next version, and the old part that it grows out of."""

    first: int
    last: int
    old: Part
    is_cut: bool = False
    """Whether the old part has grown too large, so that this span takes only a share of it."""


class SpanFiles:
    """A span's share of the old part's files in one subfolder. Each is read once, if at all."""

    def __init__(
        self, versions: Versions, span: Span, subfolder: str, files: Sequence[str]
    ) -> None:
        self._versions = versions
        self._span = span
        self._subfolder = subfolder
        self._files = files
        self._tables: dict[str, pa.Table] = {}

    def newest_first(self) -> Iterator[pa.Table]:
        return map(self._read, reversed(self._files))

    def tables(self) -> list[pa.Table]:
        return [self._read(file) for file in self._files]

    def add(self, new: pa.Table) -> list[str]:
        """Write `new` rows, and return the files of the next version's part."""
        if self._span.is_cut:  # The old files also hold other spans' rows, so none can stay.
            rows = pa.concat_tables([*self.tables(), new])
            return add_rows(self._versions, self._subfolder, [], rows)
        return add_rows(self._versions, self._subfolder, self._files, new, self._read)

    def _read(self, file: str) -> pa.Table:
        if file not in self._tables:
            table = read_parquet(self._versions.folder, file)
            if self._span.is_cut:
                times = table["time"].to_numpy()
                table = table.filter((times >= self._span.first) & (times <= self._span.last))
            self._tables[file] = table
        return self._tables[file]


def plan_spans(parts: list[Part], old: Histogram, new: Histogram) -> list[Span]:
    """Cover all time with spans: one for each part, or several if it would pass twice its size."""
    parts = parts or [Part()]
    combined = add_up([old, new])
    # A part also takes the empty time after it, and the first part all time before it.
    bounds = [EARLIEST, *(part.first for part in parts[1:]), LATEST]
    spans = []
    for part, (first, end) in zip(parts, pairwise(bounds), strict=True):
        rows = combined.between(first, end - 1)
        is_growing = len(new.between(first, end - 1).times) > 0
        cuts = _cuts(rows) if is_growing and rows.counts.sum() > 2 * PART_FACTS else []
        for start, stop in pairwise([first, *cuts, end]):
            spans.append(Span(start, stop - 1, part, is_cut=bool(cuts)))
    return spans


def _cuts(rows: Histogram) -> list[int]:
    """Choose the times at which new parts begin, about PART_FACTS rows apart."""
    rows_before = rows.counts.cumsum() - rows.counts
    begins_part = np.diff(rows_before // PART_FACTS) > 0
    return rows.times[1:][begins_part].tolist()
