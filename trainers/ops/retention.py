"""Knowledge retention (CLKGE, Eq. 6-9 and 25): what keeps trained rows from being overwritten."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainers.ops import randomness

ENERGY_WIDTH = 64
SIZE_PENALTY = 0.1  # On squared energies, which could otherwise part without bound.


def l2_retention(rows: Tensor, previous: Tensor, weights: Tensor) -> Tensor:
    """Eq. 25."""
    drift = rows - previous
    total = torch.dot((drift.detach() * weights[:, None]).flatten(), drift.flatten())
    return 2 * total - total.detach()  # The value and slope of Σ ω‖drift‖², in fewer passes.


class EnergyRetention(nn.Module):
    """A game of two players, in one loss whose gradients each reach only their own player.

    The energy E (Eq. 6) learns to be low on previous rows, and high on current rows and on their
    Langevin samples (Eq. 8). The current rows learn to lower their energy.
    """

    def __init__(self, width: int, langevin_steps: int, step_size: float) -> None:
        super().__init__()
        self.hidden = nn.Parameter(torch.randn(ENERGY_WIDTH, width) / math.sqrt(width))
        self.bias = nn.Parameter(torch.zeros(ENERGY_WIDTH))
        self.output = nn.Parameter(torch.randn(ENERGY_WIDTH) / math.sqrt(ENERGY_WIDTH))
        self.langevin_steps, self.step_size = langevin_steps, step_size

    def forward(
        self, rows: Tensor, previous: Tensor, keys: Tensor, is_real: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The rows' loss and the energy model's, each a mean over the rows that are no padding."""
        low, current, sampled = map(self.energy, (previous, rows.detach(), self.sample(rows, keys)))
        sizes = low.square() + (current.square() + sampled.square()) / 2
        contrast = low - (current + sampled) / 2 + SIZE_PENALTY * sizes
        shares = is_real / is_real.sum().clamp(min=1)
        return (shares * self.energy(rows, learn=False)).sum(), (shares * contrast).sum()

    def energy(self, rows: Tensor, learn: bool = True) -> Tensor:
        weights = (self.hidden, self.bias, self.output)
        hidden, bias, output = weights if learn else (weight.detach() for weight in weights)
        return functional.softplus(functional.linear(rows, hidden, bias)) @ output

    @torch.no_grad()
    def sample(self, rows: Tensor, keys: Tensor) -> Tensor:
        """Eq. 7, starting from `rows`."""
        rows = rows.detach()
        for step in range(self.langevin_steps):
            # ∂E/∂z by hand: a second backward pass would set off DeepSpeed's gradient hooks.
            slope = (
                functional.linear(rows, self.hidden, self.bias).sigmoid() * self.output
            ) @ self.hidden
            noise = randomness.normal(randomness.key_of(keys, step), rows.shape[1])
            rows = rows - self.step_size / 2 * slope + math.sqrt(self.step_size) * noise
        return rows
