"""Two plain outlooks for the network to beat."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from trainers.diffutkg.outlooks.distribution import INTERVAL, NegativeBinomial


class Assessment(NamedTuple):
    """What a method said of some cells, as far as the scores need it."""

    probability: Tensor  # [cells]
    log_likelihood: Tensor  # [cells]: of the true counts
    interval: Tensor  # [cells, 2]

    @classmethod
    def of(cls, stated: NegativeBinomial, counts: Tensor) -> Self:
        return cls(stated.probability(), stated.log_likelihood(counts), stated.interval())


@dataclass(frozen=True)
class HalfLifeBaseline:
    """A negative binomial whose mean is `floor` + `slope` × the cell's rate at one half-life."""

    column: int
    """Of the rates."""
    slope: float
    floor: float
    shape: float
    loss: float

    @classmethod
    def best(cls, rates: Tensor, steps: Tensor, counts: Tensor) -> "HalfLifeBaseline":
        """The likeliest fit to [cells, half-lives] rates, in windows of [cells] steps."""
        columns = range(rates.shape[1]) if rates.any() else [rates.shape[1] - 1]
        fits = (cls._fit(column, rates[:, column], steps, counts) for column in columns)
        return min(fits, key=lambda fit: fit.loss)

    def predict(self, rates: Tensor, steps: float) -> NegativeBinomial:
        mean = steps * (self.floor + self.slope * rates[:, self.column].double())
        return NegativeBinomial(mean, torch.full_like(mean, self.shape))

    @classmethod
    @torch.enable_grad()
    def _fit(cls, column: int, rates: Tensor, steps: Tensor, counts: Tensor) -> "HalfLifeBaseline":
        # Most cells have one of a few rates and no event, so equal ones are taken together.
        columns = np.column_stack([rates.half().numpy(), steps.numpy(), counts.numpy()])
        _, firsts, repeats = np.unique(
            columns @ np.array([1, np.pi, np.e]), return_index=True, return_counts=True
        )
        rates, steps, counts = torch.from_numpy(columns[firsts]).double().T
        weights = torch.from_numpy(repeats / repeats.sum())
        logs = torch.tensor([0.0, -6.0, -1.0], dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.LBFGS(
            [logs], max_iter=25, tolerance_change=1e-7, line_search_fn="strong_wolfe"
        )

        def parameters() -> Tensor:
            return logs.clamp(-16, 6).exp()

        def loss() -> Tensor:
            slope, floor, shape = parameters()
            stated = NegativeBinomial(steps * (floor + slope * rates), shape)
            value = -stated.log_likelihood(counts) @ weights
            optimizer.zero_grad()
            value.backward()
            return value.detach()

        optimizer.step(loss)
        slope, floor, shape = parameters().tolist()
        return cls(column, slope, floor, shape, float(loss()))


def resampled(earlier: Tensor, counts: Tensor, floor: float) -> Assessment:
    """Assess the guess that a window will be like one of the cell's [cells, windows] earlier ones.

    A count that none of them had would be impossible. So one more window is imagined, with a
    geometric count whose mean is theirs plus `floor`.
    """
    windows = earlier.shape[1]
    mean = earlier.sum(1) / max(windows, 1) + floor
    imagined = NegativeBinomial(mean, torch.ones_like(mean))
    matches = (earlier == counts[:, None]).sum(1).double()
    log_likelihood = torch.logaddexp(matches.log(), imagined.log_likelihood(counts))
    probability = ((earlier > 0).sum(1) + imagined.probability()) / (windows + 1)
    interval = imagined.interval()
    if windows:
        places = (np.ceil(np.array(INTERVAL) * windows) - 1).astype(int)
        interval = torch.from_numpy(np.sort(earlier.numpy(), axis=1)[:, places])
    return Assessment(probability, log_likelihood - np.log(windows + 1), interval)
