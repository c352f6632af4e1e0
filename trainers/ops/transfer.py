"""Knowledge transfer (CLKGE, Eq. 1-4): a row starts from what its neighbours say it should be."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn


class TransferNetwork(nn.Module):
    """g: a residual MLP that starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(width, width), nn.Linear(width, width)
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

    `counts` holds the facts that each row has been trained on. For `old` rows this is Eq. 1-2,
    and for `new` ones, whose count is 0, Eq. 3-4. `estimates` yields (rows, one estimate of each).
    """
    sums, votes = torch.zeros_like(table), torch.zeros_like(counts)
    for rows, values in estimates:
        sums.index_add_(0, rows, values)
        votes.index_add_(0, rows, votes.new_ones(len(rows)))
    wanted = torch.where(counts > 0, old, new)
    rows = (wanted & (votes > 0)).nonzero().squeeze(1)
    votes, counts = votes[rows, None], counts[rows, None]
    table[rows] = (counts * table[rows] + votes * network(sums[rows] / votes)) / (counts + votes)
