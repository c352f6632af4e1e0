"""Knowledge retention (CLKGE, Eq. 6-9 and 25): what keeps trained rows from being overwritten."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainers.ops import randomness

ENERGY_WIDTH = 64
SIZE_PENALTY = 0.1  # On squared energies, which could otherwise grow without bound.


def l2_retention(rows: Tensor, previous: Tensor, weights: Tensor) -> Tensor:
    """Return Eq. 25: Σ ω‖row - previous‖², with `weights` as ω."""
    drift = rows - previous
    total = torch.dot((drift.detach() * weights[:, None]).flatten(), drift.flatten())
    # `total` has the right value but half the gradient. Mending that here takes fewer passes over
    # the rows than differentiating the square would.
    return 2 * total - total.detach()


class EnergyRetention(nn.Module):
    """An energy model and the rows, trained against each other. Each loss reaches only one side.

    The energy E (Eq. 6) learns to be low on previous rows, and high on current rows and on their
    Langevin samples (Eq. 8). The current rows learn to lower their energy.
    """

    def __init__(self, width: int, langevin_steps: int, step_size: float) -> None:
        super().__init__()
        self.hidden = nn.Parameter(torch.randn(ENERGY_WIDTH, width) / math.sqrt(width))
        self.bias = nn.Parameter(torch.zeros(ENERGY_WIDTH))
        self.output = nn.Parameter(torch.randn(ENERGY_WIDTH) / math.sqrt(ENERGY_WIDTH))
        self.langevin_steps = langevin_steps
        self.step_size = step_size

    def forward(
        self, rows: Tensor, previous: Tensor, keys: Tensor, is_real: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the rows' loss and the energy model's. Both are means where `is_real` is true."""
        samples = self.sample(rows, keys)
        previous_energy = self.energy(previous)
        current_energy = self.energy(rows.detach())
        sampled_energy = self.energy(samples)
        sizes = previous_energy.square() + (current_energy.square() + sampled_energy.square()) / 2
        contrast = previous_energy - (current_energy + sampled_energy) / 2 + SIZE_PENALTY * sizes
        shares = is_real / is_real.sum().clamp(min=1)
        rows_loss = (shares * self.energy(rows, frozen=True)).sum()
        return rows_loss, (shares * contrast).sum()

    def energy(self, rows: Tensor, frozen: bool = False) -> Tensor:
        """Return E of each row (Eq. 6). If `frozen`, no gradient reaches E's own weights."""
        weights = (self.hidden, self.bias, self.output)
        hidden, bias, output = (weight.detach() if frozen else weight for weight in weights)
        return functional.softplus(functional.linear(rows, hidden, bias)) @ output

    @torch.no_grad()
    def sample(self, rows: Tensor, keys: Tensor) -> Tensor:
        """Run Langevin dynamics (Eq. 7) from `rows`, with each row's noise drawn from its key."""
        rows = rows.detach()
        for step in range(self.langevin_steps):
            # ∂E/∂z by hand: a second backward pass would set off DeepSpeed's gradient hooks.
            activation_slopes = functional.linear(rows, self.hidden, self.bias).sigmoid()
            gradient = (activation_slopes * self.output) @ self.hidden
            noise = randomness.normal(randomness.key_of(keys, step), rows.shape[1])
            rows = rows - self.step_size / 2 * gradient + math.sqrt(self.step_size) * noise
        return rows
