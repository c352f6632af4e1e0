"""Telling a few mistyped years, such as 2204 or 0025, from the dates of all the other rows."""

import time

import numpy as np

from data_service.core.clock import DAY, Clock, Times
from data_service.core.histogram import Histogram

YEAR = 366 * DAY
WIDEST_GAP = 50 * YEAR  # A few of GDELT's backfiles, from 1979 on, may lie beside today's files.
CENTURY = 99 * YEAR
FEW_ROWS, FEW_SHARE = 3, 0.05


def plausible_seconds(histogram: Histogram, clock: Clock) -> tuple[int, int]:
    """Return the stretch of Unix time outside which a row's date is far from all the others."""
    times, counts = histogram
    while (kept := _without_far_end(clock.starts(times), counts)) is not None:
        times, counts = times[kept], counts[kept]
    return int(clock.starts(times[0])), int(clock.starts(times[-1] + 1))


def _without_far_end(seconds: Times, counts: Times) -> slice | None:
    """Cut off a few rows beyond a gap that is wider than all the others' range, and WIDEST_GAP.

    Into the future, a gap of a year is too wide already.
    """
    # Each array has an entry for each gap between two neighbouring times.
    widths, total = np.diff(seconds), counts.sum()
    before = counts.cumsum()[:-1]
    cuts_start = 2 * before < total
    cut_rows = np.where(cuts_start, before, total - before)
    rest = np.where(cuts_start, seconds[-1] - seconds[1:], seconds[:-1] - seconds[0])
    is_future = ~cuts_start & (seconds[1:] > time.time() + YEAR)
    # One row among three is few only if its date is absurd.
    is_absurd = is_future | (widths > CENTURY)
    few = np.maximum(
        FEW_SHARE * total, np.minimum(FEW_ROWS, np.where(is_absurd, total / 2.5, total / 5))
    )
    is_far = (cut_rows <= few) & (widths > np.maximum(rest, np.where(is_future, YEAR, WIDEST_GAP)))
    if not is_far.any():
        return None
    gap = int(np.argmax(widths * is_far))
    return slice(gap + 1, None) if cuts_start[gap] else slice(gap + 1)
