"""Sparse matrices, whose product gathers rows, weighs them and adds them up in a single pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from data_service.tensors.padding import Padding
from data_service.tensors.ragged import take

PADDING_A_BAG = 64


@dataclass(frozen=True)
class SparseMatrix:
    """In compressed rows, as `embedding_bag` takes it."""

    columns: Tensor
    weights: Tensor
    starts: Tensor
    """From `bag_starts`."""
    height: int
    transposed: "SparseMatrix | None" = None
    """With it, the gradient of a product is several times as fast as `embedding_bag`'s own."""

    @classmethod
    def of(
        cls, rows: Tensor, columns: Tensor, weights: Tensor, height: int, padding: Padding
    ) -> Self:
        """From entries in ascending order of their row. Those in row `height` are padding."""
        return cls(columns, weights, bag_starts(rows, height, padding), height)

    @classmethod
    def of_unsorted(
        cls, rows: Tensor, columns: Tensor, weights: Tensor, height: int, padding: Padding
    ) -> Self:
        rows, order = rows.sort(stable=True)
        return cls.of(rows, take(columns, order), take(weights, order), height, padding)

    def with_transposed(self, rows: Tensor, width: int, padding: Padding) -> Self:
        """`rows` are those that it was made from."""
        columns = self.columns.masked_fill(rows == self.height, width)
        return replace(
            self, transposed=self.of_unsorted(columns, rows, self.weights, width, padding)
        )

    def __matmul__(self, dense: Tensor) -> Tensor:
        """[height + 1, columns of `dense`] in float32. The last row, for padding to read, is 0."""
        if self.transposed is None:
            return self._product(dense.float())
        return _Product.apply(dense.float(), self)

    def _product(self, dense: Tensor) -> Tensor:
        sums = functional.embedding_bag(
            self.columns, dense, self.starts, mode="sum", per_sample_weights=self.weights
        )
        return sums[: self.height + 1]


def bag_starts(owners: Tensor, bags: int, padding: Padding) -> Tensor:
    """Offsets for `embedding_bag`, from each entry's ascending bag. Bag `bags` stays empty.

    A GPU adds up a bag's entries one after the other, so padding goes into many short bags after
    that one.
    """
    sizes = owners.new_zeros(bags + 2).index_add_(0, owners + 1, torch.ones_like(owners))
    starts = sizes[: bags + 1].cumsum(0)
    if not padding.fixed:
        return starts
    further = torch.arange(0, len(owners), PADDING_A_BAG, device=owners.device)
    return torch.cat([starts, further.maximum(starts[-1])])


def sum_of_rows(shared: Tensor, terms: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """[n × k, width] in float32: Σ table[positions] + shared, in one pass.

    `shared` is [n, width], and each term is a table with [n, k] positions.
    """
    tables, positions = zip(*terms, strict=True)
    own = torch.arange(shared.shape[0], device=shared.device)[:, None].expand_as(positions[0])
    offsets = accumulate(table.shape[0] for table in (shared, *tables))
    moved = [at + offset for at, offset in zip(positions, offsets, strict=False)]
    table = torch.cat([part.float() for part in (shared, *tables)])
    return _SumOfRows.apply(table, torch.stack([own, *moved], dim=2))


class _SumOfRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, positions: Tensor) -> Tensor:
        ctx.save_for_backward(positions)
        ctx.height = table.shape[0]
        return functional.embedding_bag(positions.flatten(0, 1), table.detach(), mode="sum")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (positions,) = ctx.saved_tensors
        rows, each, terms = positions.shape
        total = gradient.new_zeros(ctx.height, gradient.shape[1])
        total[:rows] = gradient.unflatten(0, (rows, each)).sum(1)
        for term in range(1, terms):
            total.index_add_(0, positions[:, :, term].flatten(), gradient)
        return total, None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: SparseMatrix) -> Tensor:
        ctx.transposed = matrix.transposed
        return matrix._product(dense.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.transposed._product(gradient.contiguous())[:-1], None
