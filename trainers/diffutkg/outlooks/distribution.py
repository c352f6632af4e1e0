"""The negative binomial distribution of a count, by its mean and its shape."""

from typing import NamedTuple

import torch
from torch import Tensor

INTERVAL = (0.1, 0.9)
TERMS_AT_ONCE = 2**21


class NegativeBinomial(NamedTuple):
    """Its variance is mean + mean² / shape. The chance of an event rises with both."""

    mean: Tensor
    shape: Tensor

    def probability(self) -> Tensor:
        """Of at least one event."""
        return -torch.expm1(self._log_of_none())

    def log_likelihood(self, counts: Tensor) -> Tensor:
        # At a count of 0 the gamma terms cancel, but their huge gradients would round others away.
        shape = torch.where(counts > 0, self.shape, 1)
        ways = (counts + shape).lgamma() - shape.lgamma() - (counts + 1).lgamma()
        return self._log_of_none() + ways - counts * (shape / self.mean).log1p()

    def interval(self) -> Tensor:
        """[n, 2]: the least counts at which the distribution function reaches each of INTERVAL."""
        levels = self.mean.new_tensor(INTERVAL)
        bounds = torch.zeros(len(self.mean), len(levels), dtype=torch.int64)
        reached, start = self._log_of_none().exp(), 1
        bounds += reached[:, None] < levels
        # Most cells are done after a few counts, so the others go on in ever longer strides.
        while len(rows := (reached < levels[-1]).nonzero()[:, 0]):
            stride = max(1, min(2 * start, TERMS_AT_ONCE // len(rows)))
            counts = torch.arange(start, start + stride, dtype=levels.dtype)
            rest = NegativeBinomial(self.mean[rows, None], self.shape[rows, None])
            sums = reached[rows, None] + rest.log_likelihood(counts).exp().cumsum(1)
            bounds[rows] += (sums[:, :, None] < levels).sum(1)
            reached[rows], start = sums[:, -1], start + stride
        return bounds

    def _log_of_none(self) -> Tensor:
        return -self.shape * (self.mean / self.shape).log1p()
