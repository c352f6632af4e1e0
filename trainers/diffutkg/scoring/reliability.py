"""The measures of whether calibrated probabilities mean what they say."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainers.diffutkg.metrics import PredictionSets, Reliability, ReliabilityBin
from trainers.diffutkg.scoring.calibration import Array, Calibration

COVERAGES = (0.5, 0.8, 0.9)
ASSESSED_COLUMNS = 2 + 2 * len(COVERAGES)
RELIABILITY_BINS = 15


def assess(calibration: Calibration, scores: Tensor, answers: Tensor) -> Tensor:
    """Reduce each row of scores to the ASSESSED_COLUMNS numbers that `reliability` needs.

    They are the best candidate's probability and whether it is the answer, and then, for each of
    COVERAGES, the prediction set's size and whether it holds the answer.
    """
    probabilities = calibration.probabilities(scores)
    of_best = probabilities.amax(1)
    of_answer = probabilities.gather(1, answers[:, None])[:, 0]
    columns = [of_best, of_answer == of_best]
    for coverage in COVERAGES:
        cutoff = of_best.clamp(max=calibration.threshold(coverage))
        set_sizes = (probabilities >= cutoff[:, None]).count_nonzero(1)
        columns += [set_sizes, of_answer >= cutoff]
    return torch.column_stack([column.double() for column in columns])


def reliability(assessed: Array) -> Reliability:
    """Summarize rows from `assess`: expected calibration error, its bins, and the sets."""
    confidence, is_right, *set_columns = assessed.T
    bins = np.minimum((confidence * RELIABILITY_BINS).astype(int), RELIABILITY_BINS - 1)
    bin_sizes = np.bincount(bins)
    expected_hits = np.bincount(bins, confidence)
    actual_hits = np.bincount(bins, is_right)
    diagram = [
        ReliabilityBin(probability=expected / size, hits_at_1=actual / size, queries=int(size))
        for size, expected, actual in zip(bin_sizes, expected_hits, actual_hits, strict=True)
        if size
    ]
    set_sizes, holds_answer = set_columns[0::2], set_columns[1::2]
    sets = [
        PredictionSets(
            asked=coverage, coverage=holds.mean(), median=np.median(sizes), mean=sizes.mean()
        )
        for coverage, sizes, holds in zip(COVERAGES, set_sizes, holds_answer, strict=True)
    ]
    error = np.abs(expected_hits - actual_hits).sum() / len(assessed)
    return Reliability(ece=float(error), reliability=diagram, sets=sets)


def auroc(scores: Array, is_positive: NDArray[np.bool_]) -> float | None:
    """Return the chance that a positive outscores a negative, ties counting half."""
    negatives = np.sort(scores[~is_positive])
    positives = scores[is_positive]
    if not len(negatives) or not len(positives):
        return None
    beaten = np.searchsorted(negatives, positives, "left").sum()
    beaten_or_tied = np.searchsorted(negatives, positives, "right").sum()
    return float((beaten + beaten_or_tied) / 2 / len(negatives) / len(positives))
