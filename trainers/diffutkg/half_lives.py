"""Half-lives that follow from the data, whether a time step is a quarter of an hour or a year."""

import math

import numpy as np

from data_service.core.facts import OBJECT, SUBJECT, TIME, row_hashes
from data_service.core.graph import FactSource

DAILY_NEWS = (2.0, 14.0, 100.0)
MOST_EVENTS = 2**20  # Beyond so many, a sample of the pairs stands for all.
LEAST_LONG = 6  # Where facts repeat at every step, the last few steps must still be told apart.
LEAST_RATIO = 16  # Of the long half-life to the short one.


def half_lives_of(data: FactSource) -> tuple[float, float, float]:
    """Return the short, the middle and the long half-life, from how soon pairs meet again.

    The short one is twice the gap within which a tenth of the training events' repeats come. The
    long one is the gap within which 95% do, and the middle one is their geometric mean. They are
    rounded to DAILY_NEWS times powers of two, so that similar data gets the very same ones.
    """
    pairs, steps = _sampled_meetings(data)
    order = np.lexsort((steps, pairs))
    gaps = np.diff(steps[order])[np.diff(pairs[order]) == 0]
    if not gaps.any():
        return DAILY_NEWS
    soon, late = np.quantile(gaps[gaps > 0], [0.1, 0.95])
    long = max(late, LEAST_LONG)
    short = min(2 * soon, long / LEAST_RATIO)
    short_scale = 2.0 ** round(math.log2(short / DAILY_NEWS[0]))
    long_scale = 2.0 ** round(math.log2(long / DAILY_NEWS[2]))
    middle = round(DAILY_NEWS[1] * math.sqrt(short_scale * long_scale), 2)
    return DAILY_NEWS[0] * short_scale, middle, DAILY_NEWS[2] * long_scale


def _sampled_meetings(data: FactSource) -> tuple[np.ndarray, np.ndarray]:
    """Return the pair's hash and the time step of each training event of the sampled pairs."""
    timeline, highest_hash = data.timeline, 2**64 - 1
    pairs, steps = np.zeros(0, np.uint64), np.zeros(0, np.int64)
    for chunk in data.chunks():
        events = chunk[chunk[:, TIME] < timeline.valid_from]
        ends = events[:, SUBJECT], events[:, OBJECT]
        hashes = row_hashes(np.minimum(*ends), np.maximum(*ends))
        is_sampled = hashes <= highest_hash
        pairs = np.concatenate([pairs, hashes[is_sampled]])
        steps = np.concatenate([steps, timeline.in_steps(events[is_sampled])[:, TIME]])
        while len(pairs) > MOST_EVENTS and highest_hash:
            highest_hash //= 2
            pairs, steps = pairs[pairs <= highest_hash], steps[pairs <= highest_hash]
    return pairs, steps
