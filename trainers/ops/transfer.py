"""Knowledge transfer (CLKGE, Eq. 1-4): a row starts from what its neighbours say it should be."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn


class TransferNetwork(nn.Module):
    """The paper's g: a residual MLP that starts as the identity."""

    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(width, hidden_width), nn.Linear(hidden_width, width)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, means: Tensor) -> Tensor:
        return means + self.output(self.hidden(means).relu())


def transfer(
    table: Tensor,
    counts: Tensor,
    estimates: Iterable[tuple[Tensor, Tensor]],
    network: Callable[[Tensor], Tensor],
    old: bool,
    new: bool,
) -> None:
    """Set each row, in place, to (count · row + n · g(mean of its n estimates)) / (count + n).

    `counts` holds the facts that each row has been trained on. `old` enables Eq. 1-2 for trained
    rows, and `new` enables Eq. 3-4 for those whose count is 0. `estimates` yields row ids, which
    may repeat, with one estimate for each.
    """
    sums = torch.zeros_like(table)
    estimate_counts = torch.zeros_like(counts)
    for ids, values in estimates:
        sums.index_add_(0, ids, values)
        estimate_counts.index_add_(0, ids, estimate_counts.new_ones(len(ids)))

    is_enabled = torch.where(counts > 0, old, new)
    changed = (is_enabled & (estimate_counts > 0)).nonzero().squeeze(1)
    old_weight = counts[changed, None]
    new_weight = estimate_counts[changed, None]
    estimated = network(sums[changed] / new_weight)
    weighted_sum = old_weight * table[changed] + new_weight * estimated
    table[changed] = weighted_sum / (old_weight + new_weight)
