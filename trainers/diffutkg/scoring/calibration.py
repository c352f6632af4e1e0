"""From scores to probabilities that mean what they say.

Three things are fitted: a temperature, the thresholds of conformal prediction sets, and a Platt
scaling of the confidence head. All that is kept of past queries is a few sums and histograms, so
an update can add its own queries and let the oldest fade.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Chebyshev
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[np.float64]
MEMORY = 20_000  # Queries. Older ones fade as newer ones come.

# The loss is smooth in log(1 / temperature), so its values at 8 Chebyshev nodes give all others.
LOG_INVERSE_TEMPERATURES = np.log([0.4, 2.0])
NODES = Chebyshev.basis(8, LOG_INVERSE_TEMPERATURES).roots().real  # NumPy 2.5 makes them complex.
OBSERVED_COLUMNS = 1 + len(NODES)

NLL_EDGES = np.linspace(0, 25, 251)  # Upper bin edges of -log p(answer). The last bin is open.
NEW_LOGITS = np.linspace(-10, 10, 81)  # Bin centres of the head's logit that the answer is new.


@dataclass(frozen=True)
class Calibration:
    """Statistics of past queries, and what is fitted to them. Models store these fields by name."""

    queries: float = 0
    """How many queries the statistics stand for, after fading."""
    losses: tuple[float, ...] = (0,) * len(NODES)
    """The summed negative log-likelihood of the answers, at each of NODES."""
    surprises: tuple[float, ...] = (0,) * len(NLL_EDGES)
    """A histogram of the answers' negative log-likelihoods. An answer that is the best candidate
    counts as 0, because every prediction set holds the best candidate."""
    new: tuple[float, ...] = (0,) * len(NEW_LOGITS)
    """A histogram of the confidence head's logits, for the answers that were new."""
    seen: tuple[float, ...] = (0,) * len(NEW_LOGITS)
    """The same histogram for the answers that had been seen."""

    @staticmethod
    def observe(scores: Tensor, answers: Tensor) -> Tensor:
        """Reduce each row of scores to the OBSERVED_COLUMNS numbers that `learn` needs.

        The first is the gap from the best score down to the answer's. The others are the softmax's
        log normalizer at each of NODES, so that -log p(answer) = gap / temperature + normalizer.
        """
        shifted = scores - scores.amax(1, keepdim=True)
        normalizers = [(shifted * float(np.exp(node))).exp_().sum(1).log() for node in NODES]
        gaps = -shifted.gather(1, answers[:, None])
        return torch.column_stack([gaps, *normalizers]).double()

    def learn(
        self, observed: Array, seen_logits: Array, is_seen: NDArray[np.bool_]
    ) -> "Calibration":
        """Return a calibration with these queries added. The model must not have learned them."""
        is_full = self.queries + len(observed) > MEMORY
        kept_share = max(1 - len(observed) / MEMORY, 0) if is_full else 1

        def fade_and_add(old: tuple[float, ...], added: NDArray[Any]) -> tuple[float, ...]:
            return tuple((kept_share * np.array(old) + added).round(4).tolist())

        queries = kept_share * self.queries + len(observed)
        gaps, normalizers = observed[:, 0], observed[:, 1:]
        node_losses = gaps[:, None] * np.exp(NODES) + normalizers
        is_candidate = np.isfinite(gaps)  # Other answers have an infinite loss at any temperature.
        losses = fade_and_add(self.losses, node_losses[is_candidate].sum(0))

        inverse_temperature = _best_inverse_temperature(losses)
        normalizer = normalizers @ _interpolation_weights(np.log(inverse_temperature))
        negative_log_likelihoods = np.where(gaps > 0, gaps * inverse_temperature + normalizer, 0)
        likelihood_bins = np.searchsorted(NLL_EDGES[:-1], negative_log_likelihoods)
        logit_bins = np.searchsorted((NEW_LOGITS[1:] + NEW_LOGITS[:-1]) / 2, -seen_logits)
        likelihood_counts = np.bincount(likelihood_bins, minlength=len(NLL_EDGES))
        new_counts = np.bincount(logit_bins[~is_seen], minlength=len(NEW_LOGITS))
        seen_counts = np.bincount(logit_bins[is_seen], minlength=len(NEW_LOGITS))
        return Calibration(
            queries=queries,
            losses=losses,
            surprises=fade_and_add(self.surprises, likelihood_counts),
            new=fade_and_add(self.new, new_counts),
            seen=fade_and_add(self.seen, seen_counts),
        )

    @cached_property
    def inverse_temperature(self) -> float:
        return _best_inverse_temperature(self.losses)

    def probabilities(self, scores: Tensor) -> Tensor:
        return (scores * self.inverse_temperature).softmax(1)

    def threshold(self, coverage: float) -> float:
        """Return the least probability that a prediction set with this coverage admits.

        Such a set holds the best candidate and all that reach the threshold. It is 0 if the past
        queries are too few, or too hard, to promise the coverage with less than all entities.
        """
        cumulative = np.cumsum(self.surprises)
        needed = coverage * (cumulative[-1] + 1)  # The + 1 is that of split conformal prediction.
        if needed > cumulative[-2]:
            return 0.0
        return float(np.exp(-np.interp(needed, cumulative[:-1], NLL_EDGES[:-1])))

    def chance_of_new(self, seen_logits: Tensor) -> Tensor:
        """Turn the confidence head's logits into the chance that the answer is a new one."""
        slope, intercept = self._platt_scaling
        return (intercept - slope * seen_logits.clamp(NEW_LOGITS[0], NEW_LOGITS[-1])).sigmoid()

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @cached_property
    def _platt_scaling(self) -> tuple[float, float]:
        """Fit a slope and an intercept to the logits, by Newton's method for logistic regression.

        The head's loss weights both classes alike, so its own logits are not yet probabilities.
        """
        new = np.array(self.new)
        total = np.add(self.new, self.seen)
        inputs = np.column_stack([NEW_LOGITS, np.ones_like(NEW_LOGITS)])
        weights = np.zeros(2)
        for _ in range(30):  # A ridge of 1 keeps the weights finite if the classes are separable.
            chance = 1 / (1 + np.exp(-inputs @ weights))
            gradient = inputs.T @ (new - total * chance) - weights
            curvature = inputs.T * (total * chance * (1 - chance)) @ inputs + np.eye(2)
            weights += np.linalg.solve(curvature, gradient)
        slope, intercept = weights.tolist()
        return slope, intercept


def _best_inverse_temperature(node_losses: tuple[float, ...]) -> float:
    """Return the 1 / temperature under which the answers were likeliest, or 1 without any."""
    if not any(node_losses):
        return 1.0
    lowest, highest = LOG_INVERSE_TEMPERATURES
    grid = np.linspace(lowest, highest, 400)
    return float(np.exp(grid[_interpolate(node_losses)(grid).argmin()]))


def _interpolation_weights(point: float) -> list[float]:
    """Return the weights by which a function's values at NODES give its value at the point."""
    return [_interpolate(unit_vector)(point) for unit_vector in np.eye(len(NODES))]


def _interpolate(node_values: tuple[float, ...] | Array) -> Chebyshev:
    return Chebyshev.fit(NODES, node_values, len(NODES) - 1)
