"""A store's events are cut into parts by time, so that an append reads only those it touches.

A span is the plan for one part of the next version, and the unit of work of the later stages.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cluster.storage.versions import Versions
from data_service.core.clock import Times
from data_service.store.manifest import EARLIEST, LATEST, Part
from data_service.store.parquet import parquet_bytes, read_parquet

PART_FACTS = 2**19


class Histogram(NamedTuple):
    """Distinct times, ascending, and how many rows each has."""

    times: Times
    counts: np.ndarray

    def between(self, first: int, last: int) -> "Histogram":
        start, stop = np.searchsorted(self.times, [first, last + 1])
        return Histogram(self.times[start:stop], self.counts[start:stop])


@dataclass(frozen=True)
class Span:
    """The times of one part of the next version, and the old part that it grows out of."""

    first: int
    last: int
    old: Part
    is_cut: bool = False
    """Whether the old part has grown too large, so that this span takes only a share of it."""

    def read_old(self, versions: Versions, files: Sequence[str]) -> list[pa.Table]:
        """Read the rows that lie in this span from files of the old part."""
        tables = []
        for file in files:
            table = read_parquet(versions.folder, file)
            times = table["time"].to_numpy()
            tables.append(table.filter((times >= self.first) & (times <= self.last)))
        return tables

    def write(
        self,
        versions: Versions,
        subfolder: str,
        files: Sequence[str],
        old: list[pa.Table],
        new: pa.Table,
    ) -> list[str]:
        """Add `new` rows to the `old` ones, which were read from `files`. Return the next files."""
        if self.is_cut:  # The old files also hold other spans' rows, so none can stay.
            return add_rows(versions, subfolder, [], [], pa.concat_tables([*old, new]))
        return add_rows(versions, subfolder, files, old, new)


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


def add_up(histograms: Iterable[tuple[Times, np.ndarray]]) -> Histogram:
    empty = np.zeros(0, np.int64)
    all_times, all_counts = zip((empty, empty), *histograms, strict=True)
    times, positions = np.unique(np.concatenate(all_times), return_inverse=True)
    counts = np.bincount(positions, weights=np.concatenate(all_counts))
    return Histogram(times, counts.astype(np.int64))


def add_rows(
    versions: Versions, subfolder: str, files: Sequence[str], tables: list[pa.Table], new: pa.Table
) -> list[str]:
    """Write `new` rows after `files`, which hold `tables`. Return the files that hold all rows.

    The last files are merged while they are about as small as the new rows. So n appends leave
    log n files, and write each row log n times.
    """
    if not len(new):
        return list(files)
    unchanged = len(files)
    while unchanged and len(tables[unchanged - 1]) <= 2 * len(new):
        unchanged -= 1
        new = pa.concat_tables([tables[unchanged], new])
    return [*files[:unchanged], versions.add_file(subfolder, ".parquet", parquet_bytes(new))]


def _cuts(rows: Histogram) -> list[int]:
    """Choose the times at which new parts begin, about PART_FACTS rows apart."""
    rows_before = rows.counts.cumsum() - rows.counts
    begins_part = np.diff(rows_before // PART_FACTS) > 0
    return rows.times[1:][begins_part].tolist()
