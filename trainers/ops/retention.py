"""Knowledge retention (CLKGE, Eq. 6-9 and 25): what keeps trained rows from being overwritten."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainers.ops import randomness

ENERGY_WIDTH = 64
CONTRASTED_ROWS = 16  # Of each step, for a `DriftEnergy`. Langevin noise for all would cost most.
SIZE_PENALTY = 0.1  # On squared energies, which could otherwise grow without bound.


def l2_retention(rows: Tensor, previous: Tensor, weights: Tensor) -> Tensor:
    """Return Eq. 25: Σ ω‖row - previous‖², with `weights` as ω."""
    return _weighted_squares(rows - previous, weights)


def _weighted_squares(drift: Tensor, weights: Tensor) -> Tensor:
    """Return Σ weight · ‖row‖²."""
    total = torch.dot((drift.detach() * weights[:, None]).flatten(), drift.flatten())
    # `total` has the right value but half the gradient. Mending that here takes fewer passes over
    # the rows than differentiating the square would.
    return 2 * total - total.detach()


class _EnergyNetwork(nn.Module):
    """The paper's energy (Eq. 6), an MLP with one output, and its sampler (Eq. 7)."""

    def __init__(self, width: int, langevin_steps: int, step_size: float) -> None:
        super().__init__()
        self.hidden = nn.Parameter(torch.randn(ENERGY_WIDTH, width) / math.sqrt(width))
        self.bias = nn.Parameter(torch.zeros(ENERGY_WIDTH))
        self.output = nn.Parameter(torch.randn(ENERGY_WIDTH) / math.sqrt(ENERGY_WIDTH))
        self.langevin_steps = langevin_steps
        self.step_size = step_size

    def energy(self, rows: Tensor, frozen: bool = False) -> Tensor:
        """Return the MLP's output for each row. If `frozen`, no gradient reaches its weights."""
        weights = (self.hidden, self.bias, self.output)
        hidden, bias, output = (weight.detach() if frozen else weight for weight in weights)
        return functional.softplus(functional.linear(rows, hidden, bias)) @ output

    @torch.no_grad()
    def sample(self, rows: Tensor, keys: Tensor) -> Tensor:
        """Run Langevin dynamics from `rows`, with each row's noise drawn from its key."""
        rows = rows.detach()
        for step in range(self.langevin_steps):
            noise = randomness.normal(randomness.key_of(keys, step), rows.shape[1])
            gradient = self._gradient(rows)
            rows = rows - self.step_size / 2 * gradient + math.sqrt(self.step_size) * noise
        return rows

    def _gradient(self, rows: Tensor) -> Tensor:
        """Return ∂E/∂z by hand: a second backward pass would set off DeepSpeed's gradient hooks."""
        activation_slopes = functional.linear(rows, self.hidden, self.bias).sigmoid()
        return (activation_slopes * self.output) @ self.hidden


class EnergyRetention(_EnergyNetwork):
    """An energy model and the rows, trained against each other. Each loss reaches only one side.

    The energy learns to be low on previous rows, and high on current rows and on their Langevin
    samples (Eq. 8). The current rows learn to lower their energy. That keeps their distribution,
    but holds no row in its place.
    """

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


class DriftEnergy(_EnergyNetwork):
    """The same game, played on each row's drift d from its own previous value.

    E(d) = ‖d‖² + tilt · (MLP(d) - MLP(0)): a Gaussian around the previous row, which the MLP tilts.
    The first term holds a row in every direction. The second learns the directions in which many
    rows are drifting, and pushes them back. A previous row has the energy 0.
    """

    def __init__(self, width: int, langevin_steps: int, step_size: float, tilt: float) -> None:
        super().__init__(width, langevin_steps, step_size)
        self.tilt = tilt

    def forward(
        self, drift: Tensor, weights: Tensor, ids: Tensor, key: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return Σ weight · E(drift), and the MLP's loss on a few of the rows that have weight."""
        learned = weights @ self._above_previous(drift, frozen=True).float()
        rows_loss = _weighted_squares(drift, weights) + self.tilt * learned

        # Rows are chosen by their ids, so that padding changes no choice.
        keys = randomness.key_of(key, ids)
        chosen = (keys * (weights > 0)).topk(min(CONTRASTED_ROWS, len(ids))).indices
        current = drift.detach().index_select(0, chosen)
        energies = self._above_previous(torch.cat([current, self.sample(current, keys[chosen])]))
        is_real = (weights[chosen] > 0).repeat(2)
        contrast = SIZE_PENALTY * energies.square() - energies
        return rows_loss, (contrast * is_real).sum() / is_real.sum().clamp(min=1)

    def _above_previous(self, drift: Tensor, frozen: bool = False) -> Tensor:
        return self.energy(drift, frozen) - self.energy(drift.new_zeros(1, drift.shape[1]), frozen)

    def _gradient(self, rows: Tensor) -> Tensor:
        return 2 * rows + self.tilt * super()._gradient(rows)
