"""Sparse matrices, whose product gathers rows, weighs them and adds them up in a single pass."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from data_service.tensors.padding import Padding
from data_service.tensors.ragged import take

PADDING_PER_BAG = 64


@dataclass(frozen=True)
class SparseMatrix:
    """A matrix in compressed sparse rows, the form that `embedding_bag` takes."""

    columns: Tensor  # [entries]
    weights: Tensor  # [entries]
    starts: Tensor  # [height + 1 or more]: where each row's entries begin; see `bag_starts`
    height: int
    transposed: "SparseMatrix | None" = None
    """With it, the gradient of a product is several times as fast as `embedding_bag`'s own."""

    @classmethod
    def of(
        cls, rows: Tensor, columns: Tensor, weights: Tensor, height: int, padding: Padding
    ) -> Self:
        """Build it from entries that are sorted by row. Those in row `height` are padding."""
        return cls(columns, weights, bag_starts(rows, height, padding), height)

    @classmethod
    def of_unsorted(
        cls, rows: Tensor, columns: Tensor, weights: Tensor, height: int, padding: Padding
    ) -> Self:
        rows, order = rows.sort(stable=True)
        return cls.of(rows, take(columns, order), take(weights, order), height, padding)

    def with_transposed(self, rows: Tensor, width: int, padding: Padding) -> Self:
        """Return a copy that holds its transpose. `rows` are those that it was built from."""
        columns = self.columns.masked_fill(rows == self.height, width)
        transposed = self.of_unsorted(columns, rows, self.weights, width, padding)
        return replace(self, transposed=transposed)

    def __matmul__(self, dense: Tensor) -> Tensor:
        """Return the float32 [height + 1, n] product. Its last row, which padding reads, is 0."""
        if self.transposed is None:
            return self._product(dense.float())
        return _Product.apply(dense.float(), self)

    def _product(self, dense: Tensor) -> Tensor:
        sums = functional.embedding_bag(
            self.columns, dense, self.starts, mode="sum", per_sample_weights=self.weights
        )
        return sums[: self.height + 1]


def bag_starts(bag_of_entry: Tensor, bags: int, padding: Padding) -> Tensor:
    """Return the offsets for `embedding_bag`, given the ascending bag number of each entry.

    Padding has the number `bags`, but that bag stays empty. A GPU adds up a bag's entries one after
    the other, so the padding goes into many short bags after it.
    """
    sizes = bag_of_entry.new_zeros(bags + 2)  # Shifted by one, so that the starts begin with 0.
    sizes.index_add_(0, bag_of_entry + 1, torch.ones_like(bag_of_entry))
    starts = sizes[: bags + 1].cumsum(0)
    if not padding.fixed:
        return starts
    padding_starts = torch.arange(0, len(bag_of_entry), PADDING_PER_BAG, device=bag_of_entry.device)
    return torch.cat([starts, padding_starts.maximum(starts[-1])])


class _Product(torch.autograd.Function):
    """A sparse matrix times a dense one, whose gradient is a product with the transpose."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: SparseMatrix) -> Tensor:
        ctx.transposed = matrix.transposed
        return matrix._product(dense.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.transposed._product(gradient.contiguous())[:-1], None
