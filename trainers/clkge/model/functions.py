"""Two pieces of the loss that torch lacks."""

from typing import Any

import torch
from torch import Tensor


def log1mexp(values: Tensor) -> Tensor:
    """Return log(1 - exp(-x)) for positive x, without cancellation where x is small."""
    return torch.log(-torch.expm1(-values))


class N3(torch.autograd.Function):
    """The N3 penalty: Σ weight · |z|³ over the rows' complex numbers (Lacroix et al., 2018).

    Its gradient is 3 · weight · |z| · row, which autograd would take several times as long to find.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weights: Tensor) -> Tensor:
        squares = rows.square()
        weighted_moduli = (squares[:, 0::2] + squares[:, 1::2]).sqrt_().mul_(weights[:, None])
        # Each modulus twice: once for the real part, and once for the imaginary one.
        repeated = torch.view_as_real(torch.complex(weighted_moduli, weighted_moduli)).flatten(1)
        third_of_gradient = repeated.mul_(rows)
        ctx.save_for_backward(third_of_gradient)
        return (third_of_gradient * rows).sum()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (third_of_gradient,) = ctx.saved_tensors
        return third_of_gradient * (3 * gradient), None
