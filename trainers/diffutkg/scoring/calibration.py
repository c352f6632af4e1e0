"""From scores to probabilities that mean what they say, and the measures of whether they do.

All that is kept of past queries is a few sums, so an update can add its own and forget the oldest.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Chebyshev
from numpy.typing import NDArray
from torch import Tensor

from trainers.diffutkg.metrics import PredictionSets, Reliability, ReliabilityBin

Array = NDArray[np.float64]
MEMORY = 20_000  # Queries. Older ones fade as newer ones come.
LOG_SHARPNESS = np.log([0.4, 2.0])  # The range of log(1 / temperature).
# log Σ exp is smooth in the sharpness, so its values here give all others.
NODES = Chebyshev.basis(8, LOG_SHARPNESS).roots().real  # NumPy 2.5 makes them complex.
SURPRISES = np.linspace(0, 25, 251)  # Bin edges of -log p(answer).
NOVELTIES = np.linspace(-10, 10, 81)  # Bin centres of the confidence head's logit.
COVERAGES = (0.5, 0.8, 0.9)
RELIABILITY_BINS = 15


@dataclass(frozen=True)
class Calibration:
    queries: float = 0
    losses: tuple[float, ...] = (0,) * len(NODES)
    """The summed -log p(answer), at each of NODES."""
    surprises: tuple[float, ...] = (0,) * len(SURPRISES)
    """How many answers fell in each bin. The best candidate counts as no surprise."""
    new: tuple[float, ...] = (0,) * len(NOVELTIES)
    seen: tuple[float, ...] = (0,) * len(NOVELTIES)
    """How many answers of either kind had each logit."""

    @staticmethod
    def observe(scores: Tensor, answers: Tensor) -> Tensor:
        """[queries, 1 + NODES]: how far the answer trails the best, and log Σ exp at each node."""
        behind = scores - scores.amax(1, keepdim=True)
        sums = [(behind * float(np.exp(node))).exp_().sum(1).log() for node in NODES]
        return torch.column_stack([-behind.gather(1, answers[:, None]), *sums]).double()

    def learn(
        self, observed: Array, seen_logits: Array, is_seen: NDArray[np.bool_]
    ) -> "Calibration":
        """With these queries added, which the model must not have been trained on."""
        fading = max(1 - len(observed) / MEMORY, 0) if self.queries + len(observed) > MEMORY else 1

        def added(old: tuple[float, ...], new: Any) -> tuple[float, ...]:
            return tuple((fading * np.array(old) + new).round(4).tolist())

        trail, sums = observed[:, 0], observed[:, 1:]
        losses = (trail[:, None] * np.exp(NODES) + sums)[np.isfinite(trail)].sum(0)
        queries = fading * self.queries + len(observed)
        sharpness = Calibration(queries, added(self.losses, losses)).sharpness
        weights = [
            Chebyshev.fit(NODES, one, len(NODES) - 1)(np.log(sharpness))
            for one in np.eye(len(NODES))
        ]
        surprise = np.where(trail > 0, trail * sharpness + sums @ weights, 0)
        bins = np.searchsorted(SURPRISES[:-1], surprise)
        novelty = np.searchsorted((NOVELTIES[1:] + NOVELTIES[:-1]) / 2, -seen_logits)
        return Calibration(
            queries,
            added(self.losses, losses),
            added(self.surprises, np.bincount(bins, minlength=len(SURPRISES))),
            added(self.new, np.bincount(novelty[~is_seen], minlength=len(NOVELTIES))),
            added(self.seen, np.bincount(novelty[is_seen], minlength=len(NOVELTIES))),
        )

    @cached_property
    def sharpness(self) -> float:
        """1 / temperature: the one under which the answers were likeliest."""
        if not any(self.losses):
            return 1.0
        tried = np.linspace(LOG_SHARPNESS[0], LOG_SHARPNESS[1], 400)
        return float(
            np.exp(tried[Chebyshev.fit(NODES, self.losses, len(NODES) - 1)(tried).argmin()])
        )

    def probabilities(self, scores: Tensor) -> Tensor:
        return (scores * self.sharpness).softmax(1)

    def threshold(self, coverage: float) -> float:
        """The best candidate and all that are this probable hold the answer so often."""
        counts = np.cumsum(self.surprises)
        needed = coverage * (counts[-1] + 1)  # As split conformal prediction has it.
        if needed > counts[-2]:
            return 0.0
        return float(np.exp(-np.interp(needed, counts[:-1], SURPRISES[:-1])))

    def chance_of_new(self, seen_logits: Tensor) -> Tensor:
        slope, shift = self._platt
        return (shift - slope * seen_logits.clamp(NOVELTIES[0], NOVELTIES[-1])).sigmoid()

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @cached_property
    def _platt(self) -> tuple[float, float]:
        """Logistic regression by Newton's method. The head's loss weights both classes alike."""
        new, total = np.array(self.new), np.add(self.new, self.seen)
        inputs, weights = np.column_stack([NOVELTIES, np.ones_like(NOVELTIES)]), np.zeros(2)
        for _ in range(30):  # A ridge of 1 keeps the weights finite if the classes part.
            chance = 1 / (1 + np.exp(-inputs @ weights))
            curvature = inputs.T * (total * chance * (1 - chance)) @ inputs + np.eye(2)
            weights += np.linalg.solve(curvature, inputs.T @ (new - total * chance) - weights)
        return float(weights[0]), float(weights[1])

    def assess(self, scores: Tensor, answers: Tensor) -> Tensor:
        """[queries, 2 + 2 × COVERAGES]: the best candidate's probability, and whether it is the
        answer; then each prediction set's size, and whether it holds the answer."""
        chances = self.probabilities(scores)
        top, own = chances.amax(1), chances.gather(1, answers[:, None])[:, 0]
        columns = [top, own == top]
        for least in (top.clamp(max=self.threshold(coverage)) for coverage in COVERAGES):
            columns += [(chances >= least[:, None]).count_nonzero(1), own >= least]
        return torch.column_stack([column.double() for column in columns])


def reliability(assessed: Array) -> Reliability:
    """Of the rows that `assess` gave."""
    confidence, is_right = assessed[:, 0], assessed[:, 1]
    bins = np.minimum((confidence * RELIABILITY_BINS).astype(int), RELIABILITY_BINS - 1)
    sizes, said, right = (np.bincount(bins, weights) for weights in (None, confidence, is_right))
    sets = assessed[:, 2:].T.reshape(len(COVERAGES), 2, -1)
    return Reliability(
        ece=float(np.abs(said - right).sum() / len(bins)),
        reliability=[
            ReliabilityBin(
                probability=said[at] / size, hits_at_1=right[at] / size, queries=int(size)
            )
            for at, size in enumerate(sizes)
            if size
        ],
        sets=[
            PredictionSets(
                asked=asked, coverage=holds.mean(), median=np.median(size), mean=size.mean()
            )
            for asked, (size, holds) in zip(COVERAGES, sets, strict=True)
        ],
    )


def auroc(scores: Array, is_positive: NDArray[np.bool_]) -> float | None:
    """The chance that a positive outscores a negative, ties counting half."""
    negatives, positives = np.sort(scores[~is_positive]), scores[is_positive]
    if not len(negatives) or not len(positives):
        return None
    below = sum(np.searchsorted(negatives, positives, side).sum() for side in ("left", "right"))
    return float(below / 2 / len(negatives) / len(positives))
