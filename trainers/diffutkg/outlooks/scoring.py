"""Scoring the network and its baselines on rolling windows. See docs/outlook.md.

The cells of a window are chosen from its origin's past alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cluster.training.ranks import Ranks
from data_service.core.clock import time_label
from trainers.diffutkg.metrics import CellScores, CountScores, OutlookBin, OutlookMetrics
from trainers.diffutkg.outlooks.baselines import Assessment, HalfLifeBaseline, resampled
from trainers.diffutkg.outlooks.features import FeatureBuilder
from trainers.diffutkg.outlooks.neighbourhood import Lexicon
from trainers.diffutkg.outlooks.network import OutlookNetwork
from trainers.diffutkg.outlooks.past import Cells, Chronicle, Grouping, Outcomes, Past
from trainers.diffutkg.outlooks.tallies import HALF_LIVES, Tally

KINDS = ("pairs", "triples", "never_met")
METHODS = ("model", "half_life", "resampled")
MOST_WINDOWS, FITTING_WINDOWS = 20, 4
MOST_CELLS = 2**17  # Of one kind in one window. Of more, a random sample is scored.
STRANGERS_AMONG, MOST_STRANGERS = 256, 2**14  # The busiest actors, and the pairs drawn of them.
LEAST_COVERED = 0.9  # The share of a window that the files must cover, for it to be scored.
CALIBRATION_BINS = 20
# Average precision is computed from a histogram of the log-odds, to which windows just add.
ODDS_BINS, LARGEST_LOG_ODDS = 4096, 20
SUMS = CELLS, POSITIVE, PROBABILITY, BRIER, LOG_LOSS, COVERED, LIKELY, LIKELY_COVERED = range(8)


def cells_to_score(builder: FeatureBuilder) -> Iterator[tuple[Tally, Cells]]:
    """For each of KINDS: the pairs and the triples that were active lately, and strangers."""
    past, pairs = builder.past, builder.pairs
    generator = np.random.default_rng(len(past.events))

    def some(cells: Cells, most: int) -> Cells:
        return cells[np.sort(generator.permutation(len(cells))[:most])]

    for tally in (pairs, builder.tally(Grouping.singles(past.relations))):
        yield tally, some(tally.cells[tally.usual_rates[:-1] > 0], MOST_CELLS)
    actors = np.sort(builder.around.busiest[:STRANGERS_AMONG])
    subjects, objects = np.repeat(actors, len(actors)), np.tile(actors, len(actors))
    cells = Cells(subjects, np.zeros_like(subjects), objects)
    has_met = np.minimum(pairs.rows(cells), pairs.rows(cells.mirrored())) < len(pairs.keys)
    yield pairs, some(cells[~has_met & (subjects != objects)], MOST_STRANGERS)


@dataclass(frozen=True)
class _Window:
    """One kind of cells at one origin, with what happened."""

    builder: FeatureBuilder
    tally: Tally
    cells: Cells
    shares: np.ndarray  # [steps]
    counts: Tensor  # [cells]

    @property
    def rates(self) -> Tensor:
        return self.tally.rates[self.tally.rows(self.cells)]

    @property
    def steps(self) -> float:
        past = self.builder.past
        return float(self.shares @ past.busyness(past.origin, past.origin + len(self.shares)))


class OutlookEvaluator:
    """Fits the baselines on the steps `valid`, and scores on those of `test`, which follow them."""

    def __init__(
        self, chronicle: Chronicle, lexicon: Lexicon, valid: range, test: range, ranks: Ranks
    ) -> None:
        self._chronicle, self._lexicon, self._ranks = chronicle, lexicon, ranks
        # The first step has no past, so no window starts there.
        valid = range(max(valid.start, int(chronicle.steps[0]) + 1), valid.stop)
        self._length = min(chronicle.window, len(test))
        self._fitting_length = min(self._length, len(valid))
        self._origins = self._spread(test, self._length, MOST_WINDOWS, LEAST_COVERED)
        self._fitting_origins = self._spread(valid, self._fitting_length, FITTING_WINDOWS, 1e-9)

    def evaluate(self, network: OutlookNetwork) -> OutlookMetrics | None:
        """None if the files cover no window to score. Every rank must call this."""
        if not (self._origins and self._fitting_origins):
            return None
        baselines = self._fit_baselines()
        sums = torch.zeros(len(KINDS), len(METHODS), len(SUMS), ODDS_BINS, dtype=torch.float64)
        for origin in self._ranks.share_of(self._origins):
            for kind, window in enumerate(self._windows(origin, self._length)):
                if (baseline := baselines[kind]) and len(window.cells):
                    for method, stated in enumerate(_assess(window, network, baseline)):
                        sums[kind, method] += histogram_of(stated, window.counts)
        sums = self._ranks.all_reduce_sum(self._ranks.to_device(sums)).cpu()

        timeline, scale = self._chronicle.timeline, self._chronicle.scale
        kinds = {
            kind: _cell_scores(of_kind, HALF_LIVES[baseline.column] * scale)
            for kind, of_kind, baseline in zip(KINDS, sums, baselines, strict=True)
            if baseline and of_kind[0, CELLS].any()
        }
        return OutlookMetrics(
            window=self._length,
            windows=len(self._origins),
            first=time_label(timeline.time_of(self._origins[0]), timeline.clock),
            last=time_label(timeline.time_of(self._origins[-1] + self._length - 1), timeline.clock),
            **kinds,
        )

    def _spread(self, period: range, length: int, most: int, least_covered: float) -> list[int]:
        """Evenly spaced origins, whose windows lie in the period and are covered enough."""
        if length < 1:
            return []
        # Only steps near an event are tried, since a stray date may make a period very long.
        steps, shares = self._chronicle.steps, self._chronicle.coverage.shares
        origins = np.union1d(steps, steps + 1)
        origins = origins[(origins >= period.start) & (origins + length <= period.stop)]
        tried = evenly_spaced(origins.tolist(), 10 * most)
        covered = [one for one in tried if shares(one, one + length).mean() >= least_covered]
        return evenly_spaced(covered, most)

    def _windows(self, origin: int, length: int) -> Iterator[_Window]:
        chronicle = self._chronicle
        builder = FeatureBuilder(chronicle.past(origin), self._lexicon)
        shares = chronicle.coverage.shares(origin, origin + length)
        future, bounds = chronicle.between(origin, origin + length), np.array([0, length])
        for tally, cells in cells_to_score(builder):
            counts = Outcomes(future, tally.grouping, builder.past.entities, bounds).of(cells)
            yield _Window(builder, tally, cells, shares, torch.from_numpy(counts[:, 0]).double())

    def _fit_baselines(self) -> list[HalfLifeBaseline | None]:
        """One for each of KINDS, unless validation has no such cell."""
        parts: list[list[tuple[Tensor, Tensor, Tensor]]] = [[] for _ in KINDS]
        for origin in self._fitting_origins:
            for kind, window in enumerate(self._windows(origin, self._fitting_length)):
                if len(window.cells):
                    steps = torch.full_like(window.counts, window.steps)
                    parts[kind].append((window.rates, steps, window.counts))
        return [
            HalfLifeBaseline.best(*map(torch.cat, zip(*of_kind, strict=True))) if of_kind else None
            for of_kind in parts
        ]


def evenly_spaced(steps: list[int], most: int) -> list[int]:
    """Up to `most` of the steps, with the last one among them."""
    positions = np.linspace(len(steps) - 1, 0, min(most, len(steps))).round().astype(int)
    return [steps[position] for position in positions[::-1]]


def histogram_of(stated: Assessment, counts: Tensor) -> Tensor:
    """[SUMS, ODDS_BINS]: the cells' sums, by the log-odds that were stated."""
    probability, (low, high) = stated.probability, stated.interval.T
    is_positive, is_covered = (counts > 0).double(), (low <= counts) & (counts <= high)
    is_likely = probability >= 0.5
    terms = [torch.ones_like(counts), is_positive, probability, (probability - is_positive) ** 2]
    terms += [-stated.log_likelihood, is_covered, is_likely, is_likely & is_covered]
    places = (probability.logit() / LARGEST_LOG_ODDS + 1) * ODDS_BINS / 2
    bins = places.clamp(0, ODDS_BINS - 1).long()
    return torch.stack([bins.bincount(term.double(), ODDS_BINS) for term in terms])


def scores_of(histogram: Tensor) -> CountScores:
    totals = histogram.sum(1).tolist()
    cells, positives = histogram[CELLS].flip(0), histogram[POSITIVE].flip(0)
    precision = positives.cumsum(0) / cells.cumsum(0).clamp(min=1)
    coarse = _by_probability(histogram)
    return CountScores(
        brier=totals[BRIER] / totals[CELLS],
        log_loss=totals[LOG_LOSS] / totals[CELLS],
        average_precision=_ratio(float(precision @ positives), totals[POSITIVE]),
        calibration_error=float((coarse[PROBABILITY] - coarse[POSITIVE]).abs().sum())
        / totals[CELLS],
        coverage=totals[COVERED] / totals[CELLS],
        coverage_of_likely=_ratio(totals[LIKELY_COVERED], totals[LIKELY]),
    )


def _assess(
    window: _Window, network: OutlookNetwork, baseline: HalfLifeBaseline
) -> Iterator[Assessment]:
    """For each of METHODS."""
    stated = network.predict(window.builder, window.tally, window.cells, window.shares)
    yield Assessment.of(stated, window.counts)
    yield Assessment.of(baseline.predict(window.rates, window.steps), window.counts)
    earlier = _earlier_windows(window.builder.past, window.tally, window.cells, len(window.shares))
    yield resampled(earlier, window.counts, baseline.floor * window.steps)


def _earlier_windows(past: Past, tally: Tally, cells: Cells, length: int) -> Tensor:
    """[cells, windows]: the counts in the recent, covered windows of this length, end to end."""
    steps = len(past.shares)
    count = min(-(-past.recent_steps // length), steps // length)
    bounds = steps - length * np.arange(count, -1, -1)
    is_covered = past.shares[bounds[0] :].reshape(count, length).mean(1) >= LEAST_COVERED
    by_window = tally.counts_between(bounds)[tally.rows(cells)]
    return by_window[:, torch.from_numpy(is_covered)].double()


def _cell_scores(sums: Tensor, half_life: float) -> CellScores:
    cells, positives, probabilities = _by_probability(sums[0])[:BRIER].tolist()
    reliability = [
        OutlookBin(probability=stated / count, happened=happened / count, cells=round(count))
        for count, happened, stated in zip(cells, positives, probabilities, strict=True)
        if count
    ]
    return CellScores(
        cells=round(sum(cells)),
        happened=sum(positives) / sum(cells),
        best_half_life=half_life if np.isfinite(half_life) else None,
        reliability=reliability,
        **dict(zip(METHODS, map(scores_of, sums), strict=True)),
    )


def _by_probability(histogram: Tensor) -> Tensor:
    """Join the bins into [SUMS, CALIBRATION_BINS] of equal width in probability."""
    log_odds = ((torch.arange(ODDS_BINS) + 0.5) * 2 / ODDS_BINS - 1) * LARGEST_LOG_ODDS
    bins = (log_odds.sigmoid() * CALIBRATION_BINS).long().clamp(max=CALIBRATION_BINS - 1)
    return histogram.new_zeros(len(SUMS), CALIBRATION_BINS).index_add_(1, bins, histogram)


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
