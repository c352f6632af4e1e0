"""The shortlist network's second layer and its output: a fifth of a training step on a CPU."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def read_out(
    hidden: Tensor, shares: Tensor, of_rivals: Tensor, weight: Tensor, bias: Tensor, gate: Tensor
) -> Tensor:
    """[rows, slots]: Σ gate · silu(weight a + bias + of_rivals Σ shares a), where a = silu(hidden).

    `hidden` is [rows, slots, width], `shares` is [rows, slots], and `gate` is [rows, width].
    """
    with torch.autocast(hidden.device.type, enabled=False):
        return _Readout.apply(hidden.float(), shares, of_rivals, weight, bias, gate.float())


class _Readout(torch.autograd.Function):
    """Its gradient takes two new [rows, slots, width] tensors, where autograd's takes seven."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        shares: Tensor,
        of_rivals: Tensor,
        weight: Tensor,
        bias: Tensor,
        gate: Tensor,
    ) -> Tensor:
        first = functional.silu(hidden)
        rivals = (shares[:, None] @ first)[:, 0]
        deeper = (first @ weight.T).add_(functional.linear(rivals, of_rivals, bias)[:, None])
        second = functional.silu(deeper)
        ctx.save_for_backward(
            hidden, first, rivals, deeper, second, shares, of_rivals, weight, gate
        )
        return (gate[:, None] @ second.mT)[:, 0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """`d_x` is the gradient of x."""
        hidden, first, rivals, deeper, second, shares, of_rivals, weight, gate = ctx.saved_tensors
        gradient = gradient.contiguous()
        # The compiler traces this under the autocast of the forward pass.
        with torch.autocast(gradient.device.type, enabled=False):
            d_gate = (gradient[:, None] @ second)[:, 0]
            d_deeper = _through_silu(gradient[:, :, None] * gate[:, None], deeper)
            d_shared = d_deeper.sum(1)
            d_weight = d_deeper.flatten(0, 1).T @ first.flatten(0, 1)
            d_rivals = d_shared @ of_rivals
            d_first = (d_deeper @ weight).addcmul_(shares[:, :, None], d_rivals[:, None])
            d_hidden = _through_silu(d_first, hidden)
            return d_hidden, None, d_shared.T @ rivals, d_weight, d_shared.sum(0), d_gate


def _through_silu(gradient: Tensor, argument: Tensor) -> Tensor:
    """In place."""
    return torch.ops.aten.silu_backward.grad_input(gradient, argument, grad_input=gradient)
