"""Comparing a hand-written operation and its gradient with the plain one under autograd."""

import torch


def assert_alike(fast, plain, *shapes):
    """Compare the two functions' values and gradients on random inputs of these shapes."""
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    # Copies, because the fast steps overwrite what they are given.
    found, expected = (function(*(x.clone() for x in inputs)) for function in (fast, plain))
    torch.testing.assert_close(found, expected)
    direction = torch.randn_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, inputs, direction) for y in (found, expected))
    )
