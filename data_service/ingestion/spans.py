"""A store's events are cut into parts by time, so that an append reads only those it touches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cluster.storage.versions import Versions
from data_service.core.clock import Times
from data_service.store.manifest import EARLIEST, LATEST, Part
from data_service.store.parquet import parquet_bytes, read_parquet

PART_FACTS = 2**19
Histogram = tuple[Times, np.ndarray]
"""Distinct times, ascending, and how many rows each has."""


@dataclass(frozen=True)
class Span:
    """The times of one part of the next version, and the old part that it grows out of."""

    first: int
    last: int
    old: Part
    is_cut: bool = False
    """The old part has grown too large, and this span holds just some of it."""

    def old_tables(self, versions: Versions, files: Sequence[str]) -> list[pa.Table]:
        tables = [read_parquet(versions.folder, file) for file in files]
        times = [table["time"].to_numpy() for table in tables]
        inside = [(some >= self.first) & (some <= self.last) for some in times]
        return [table.filter(mask) for table, mask in zip(tables, inside, strict=True)]

    def add(
        self,
        versions: Versions,
        kind: str,
        files: Sequence[str],
        old: list[pa.Table],
        new: pa.Table,
    ) -> list[str]:
        """The part's next files of this kind. `old` is `old_tables` of its present `files`."""
        if self.is_cut:
            return add_rows(versions, kind, [], [], pa.concat_tables([*old, new]))
        return add_rows(versions, kind, files, old, new)


def plan_spans(parts: list[Part], old: Histogram, new: Histogram) -> list[Span]:
    """Spans that cover all time between them. A part that would pass twice its size is cut."""
    times, counts = add_up([old, new])
    firsts = [EARLIEST, *(part.first for part in parts[1:]), LATEST]
    spans = []
    for part, first, end in zip(parts or [Part()], firsts, firsts[1:], strict=False):
        inside = slice(*np.searchsorted(times, [first, end]))
        sizes, starts = counts[inside], [first]
        if sizes.sum() > 2 * PART_FACTS and np.ptp(np.searchsorted(new[0], [first, end])):
            number = (sizes.cumsum() - sizes) // PART_FACTS
            starts += times[inside][1:][np.diff(number) > 0].tolist()
        ends = [*starts[1:], end]
        spans += [Span(a, b - 1, part, len(starts) > 1) for a, b in zip(starts, ends, strict=True)]
    return spans


def add_up(histograms: Iterable[Histogram]) -> Histogram:
    nothing = np.zeros(0, np.int64)
    times, counts = map(np.concatenate, zip((nothing, nothing), *histograms, strict=True))
    distinct, position = np.unique(times, return_inverse=True)
    return distinct, np.bincount(position, counts).astype(np.int64)


def add_rows(
    versions: Versions, kind: str, files: Sequence[str], tables: list[pa.Table], new: pa.Table
) -> list[str]:
    """`files`, which hold `tables`, and then the `new` rows.

    The last files are merged while they are about as small as the new rows. So n appends leave
    log n files, and write each row log n times.
    """
    if not len(new):
        return list(files)
    kept = len(files)
    while kept and len(tables[kept - 1]) <= 2 * len(new):
        kept -= 1
        new = pa.concat_tables([tables[kept], new])
    return [*files[:kept], versions.add_file(kind, ".parquet", parquet_bytes(new))]
