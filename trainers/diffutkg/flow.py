"""Sparse matrices, whose product gathers rows, weighs them and adds them up in a single pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from data_service.ordering import sort
from data_service.ragged import pick


@dataclass(frozen=True)
class Flow:
    """A [targets, sources] matrix, as its entries in ascending order of their target."""

    source: Tensor
    target: Tensor
    weight: Tensor
    targets: int

    def __call__(self, columns: Tensor) -> Tensor:
        """Its product with dense [sources, width] columns, in float32."""
        return _Product.apply(columns.float(), self)

    def reversed(self, sources: int) -> "Flow":
        target, order = sort(self.source)
        return Flow(pick(self.target, order), target, pick(self.weight, order), sources)

    @cached_property
    def starts(self) -> Tensor:
        """Of each target's entries."""
        sizes = self.target.new_zeros(self.targets + 1)
        return sizes.index_add_(0, self.target + 1, torch.ones_like(self.target)).cumsum(0)[:-1]


def sum_of_picks(terms: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """Σ table[positions] over (table, positions), where all positions have one shape."""
    tables, positions = zip(*terms, strict=True)
    offsets = accumulate(map(len, tables), initial=0)
    source = torch.stack([at + offset for at, offset in zip(positions, offsets, strict=False)], -1)
    targets = torch.arange(positions[0].numel(), device=source.device)
    target = targets[:, None].expand(-1, len(tables)).flatten()
    flow = Flow(
        source.flatten(), target, torch.ones_like(target, dtype=torch.float32), len(targets)
    )
    return flow(torch.cat(tables)).unflatten(0, positions[0].shape)


class _Product(torch.autograd.Function):
    """The gradient is the reversed flow, which is several times as fast as `embedding_bag`'s."""

    @staticmethod
    def forward(ctx: Any, columns: Tensor, flow: Flow) -> Tensor:
        ctx.flow, ctx.sources = flow, len(columns)
        return functional.embedding_bag(
            flow.source, columns.detach(), flow.starts, mode="sum", per_sample_weights=flow.weight
        )

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.flow.reversed(ctx.sources)(gradient.contiguous()), None
