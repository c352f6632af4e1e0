"""Steps on [candidates, rows] logits whose cost is their passes over memory.

Autograd would make several temporaries of that size for each. These work in place instead.
"""

from typing import Any

import torch
from torch import Tensor


class GatedSum(torch.autograd.Function):
    """start + Σ gates[:, c] * spreads[c]. It overwrites `start`."""

    @staticmethod
    def forward(ctx: Any, start: Tensor, gates: Tensor, spreads: Tensor) -> Tensor:
        ctx.spreads = spreads
        ctx.mark_dirty(start)
        for gate, spread in zip(gates.T.contiguous(), spreads, strict=True):
            start.addcmul_(spread, gate)
        return start

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        product = torch.empty_like(gradient)
        gates = [torch.mul(gradient, spread, out=product).sum(0) for spread in ctx.spreads]
        return gradient, torch.stack(gates, dim=1), None


class Surprise(torch.autograd.Function):
    """[rows]: -log softmax(logits, 0) at each answer. `logits` are of no use afterwards."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, answers: Tensor) -> Tensor:
        logits = logits.detach().sub_(logits.amax(0))
        own = logits.gather(0, answers[None])[0]
        ctx.odds, ctx.answers = logits.exp_(), answers
        ctx.totals = ctx.odds.sum(0)
        return ctx.totals.log() - own

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        chances = ctx.odds.mul_(gradient / ctx.totals)
        return chances.scatter_add_(0, ctx.answers[None], -gradient[None]), None
