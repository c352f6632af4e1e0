"""The shortlist network's costliest operations, with their gradients written out for speed.

`read_out` alone is a fifth of a training step on a CPU.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def sum_of_rows(shared: Tensor, lookups: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """Return shared + Σ table[positions] as float32 [rows × slots, width], in one pass.

    `shared` is [rows, width]. Each lookup is an [n, width] table with [rows, slots] positions.
    """
    # The tables are stacked, so that one `embedding_bag` reads a row of each for every slot.
    rows, first_positions = shared.shape[0], lookups[0][1]
    tables = [shared]
    bags = [torch.arange(rows, device=shared.device)[:, None].expand_as(first_positions)]
    offset = rows
    for table, positions in lookups:
        tables.append(table)
        bags.append(positions + offset)
        offset = offset + table.shape[0]
    stacked = torch.cat([table.float() for table in tables])
    return _SumOfRows.apply(stacked, torch.stack(bags, dim=2))


class _SumOfRows(torch.autograd.Function):
    """Sums of [rows, slots, terms] table rows, where the first term of row i is table row i."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, positions: Tensor) -> Tensor:
        ctx.save_for_backward(positions)
        ctx.height = table.shape[0]
        return functional.embedding_bag(positions.flatten(0, 1), table.detach(), mode="sum")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (positions,) = ctx.saved_tensors
        rows, slots, terms = positions.shape
        d_table = gradient.new_zeros(ctx.height, gradient.shape[1])
        d_table[:rows] = gradient.unflatten(0, (rows, slots)).sum(1)
        for term in range(1, terms):
            d_table.index_add_(0, positions[:, :, term].flatten(), gradient)
        return d_table, None


def read_out(
    hidden: Tensor, shares: Tensor, rival_map: Tensor, weight: Tensor, bias: Tensor, gate: Tensor
) -> Tensor:
    """Return the [rows, slots] scores of the network's second layer and output.

        first = silu(hidden)                                       [rows, slots, width]
        rivals = Σ over the slots of shares · first                [rows, width]
        second = silu(weight first + bias + rival_map rivals)   [rows, slots, width]
        score = gate · second                                      [rows, slots]

    `shares` is [rows, slots], and `gate` is [rows, width].
    """
    with torch.autocast(hidden.device.type, enabled=False):
        return _Readout.apply(hidden.float(), shares, rival_map, weight, bias, gate.float())


class _Readout(torch.autograd.Function):
    """`read_out`, whose gradient makes two [rows, slots, width] tensors, to autograd's seven."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        shares: Tensor,
        rival_map: Tensor,
        weight: Tensor,
        bias: Tensor,
        gate: Tensor,
    ) -> Tensor:
        first = functional.silu(hidden)
        rivals = (shares[:, None] @ first)[:, 0]
        linear = (first @ weight.T).add_(functional.linear(rivals, rival_map, bias)[:, None])
        second = functional.silu(linear)
        ctx.save_for_backward(
            hidden, first, rivals, linear, second, shares, rival_map, weight, gate
        )
        return (gate[:, None] @ second.mT)[:, 0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """`d_x` is the gradient of x."""
        hidden, first, rivals, linear, second, shares, rival_map, weight, gate = ctx.saved_tensors
        gradient = gradient.contiguous()
        # The compiler traces this under the autocast of the forward pass.
        with torch.autocast(gradient.device.type, enabled=False):
            d_gate = (gradient[:, None] @ second)[:, 0]
            d_linear = _silu_backward_(gradient[:, :, None] * gate[:, None], linear)
            d_row = d_linear.sum(1)  # For the terms that a row's slots share.
            d_weight = d_linear.flatten(0, 1).T @ first.flatten(0, 1)
            d_rivals = d_row @ rival_map
            d_first = (d_linear @ weight).addcmul_(shares[:, :, None], d_rivals[:, None])
            d_hidden = _silu_backward_(d_first, hidden)
            d_rival_map = d_row.T @ rivals
            d_bias = d_row.sum(0)
        return d_hidden, None, d_rival_map, d_weight, d_bias, d_gate


def _silu_backward_(gradient: Tensor, argument: Tensor) -> Tensor:
    """Multiply `gradient` in place by the derivative of silu at `argument`."""
    return torch.ops.aten.silu_backward.grad_input(gradient, argument, grad_input=gradient)
