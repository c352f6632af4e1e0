"""The outlook's network, and the predictions that it makes from a past.

The time ahead is cut into a few segments. For each, the network gives a positive rate, at which
both the mean and the shape of the count grow. So no longer window can get a lower probability.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cluster.training.ranks import Tensors
from trainers.diffutkg.outlooks.distribution import NegativeBinomial
from trainers.diffutkg.outlooks.features import FEATURES, FeatureBuilder, Inputs
from trainers.diffutkg.outlooks.neighbourhood import SLOTS
from trainers.diffutkg.outlooks.past import Cells, Past
from trainers.diffutkg.outlooks.tallies import Tally

WINDOWS = (1, 3, 7, 14, 30)
"""Those that are trained on. They end the segments too, but for the last, which never ends."""
WINDOW_WEIGHTS = (0.2, 0.2, 0.45, 0.1, 0.05)  # In the loss. The third is the one most asked about.
SEGMENTS = len(WINDOWS)
WIDTH = 96
LARGEST_CORRECTION = 12  # Of the first guess, as a logarithm.
LEAST_SPREAD = 0.1
CELLS_AT_ONCE = 2**12


class Examples(NamedTuple):
    inputs: Inputs
    exposure: Tensor  # [rows, windows, SEGMENTS], from `exposure_of`
    counts: Tensor  # [rows, windows]
    weights: Tensor  # [rows, windows]


class OutlookNetwork(nn.Module):
    centre: Tensor
    spread: Tensor
    limits: Tensor
    common_relations: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(FEATURES))
        self.register_buffer("spread", torch.ones(FEATURES))
        self.register_buffer("limits", torch.zeros(2, FEATURES))
        self.register_buffer("common_relations", torch.full((SLOTS - 1,), -1))
        output = nn.Linear(WIDTH, 2 * SEGMENTS + 1)
        for parameter in output.parameters():
            nn.init.zeros_(parameter)
        self.layers = nn.Sequential(
            nn.Linear(FEATURES, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU(), output
        )

    @classmethod
    def of(cls, weights: Tensors) -> "OutlookNetwork":
        network = cls()
        network.load_state_dict(weights)
        return network.eval()

    def standardize(self, features: Tensor) -> None:
        """Take the features' means, spreads and ranges from a sample of those of training."""
        self.centre.copy_(features.mean(0))
        self.spread.copy_(features.std(0, correction=0).clamp(min=LEAST_SPREAD))
        self.limits.copy_(torch.stack(features.aminmax(dim=0)))

    def forward(self, examples: Examples) -> Tensors:
        counts = self.counts(examples.inputs, examples.exposure)
        return {"counts": -(examples.weights * counts.log_likelihood(examples.counts)).sum()}

    def counts(self, inputs: Inputs, exposure: Tensor) -> NegativeBinomial:
        """The [rows, windows] distributions. `exposure` is [rows or 1, windows, SEGMENTS]."""
        # Beyond what training met, the correction stays as it is, and the first guess takes over.
        features = inputs.features.clamp(self.limits[0], self.limits[1])
        outputs = self.layers((features - self.centre) / self.spread)
        corrections = LARGEST_CORRECTION * (outputs / LARGEST_CORRECTION).tanh()
        rates = (corrections + inputs.log_base[:, None]).exp()[:, None]  # [rows, 1, outputs]
        mean_rates, shape_rates, least_shape = rates.split(SEGMENTS, dim=2)
        mean, shape = (mean_rates * exposure).sum(2), (shape_rates * exposure).sum(2)
        # A window that no file covers has no weight, but its loss must still be finite.
        return NegativeBinomial(mean.clamp(min=1e-20), shape + least_shape[:, :, 0])

    @torch.no_grad()
    def predict(
        self, builder: FeatureBuilder, tally: Tally, cells: Cells, shares: np.ndarray
    ) -> NegativeBinomial:
        """The [cells] distributions, in float64, of the window whose steps have these `shares`."""
        exposure = torch.from_numpy(exposure_of(builder.past, shares).sum(0))[None, None]
        parts = [
            self.counts(builder(tally, cells[start : start + CELLS_AT_ONCE]), exposure)
            for start in range(0, max(len(cells), 1), CELLS_AT_ONCE)
        ]
        return NegativeBinomial(*(torch.cat(one)[:, 0] for one in zip(*parts, strict=True)))


def windows_of(scale: float) -> np.ndarray:
    return np.round(np.array(WINDOWS) * scale).astype(np.int64)


def exposure_of(past: Past, shares: np.ndarray) -> np.ndarray:
    """[steps, SEGMENTS]: how much each step from the origin on adds to each segment."""
    stop = past.origin + len(shares)
    ahead = np.arange(past.origin, stop) - past.end
    segments = np.searchsorted(windows_of(past.scale)[:-1], ahead, "right")
    return np.eye(SEGMENTS)[segments] * (shares * past.busyness(past.origin, stop))[:, None]
