"""Comparing a hand-written operation and its gradient with the plain one under autograd."""

import torch


def assert_alike(fast, plain, *shapes):
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    # Copies, because the fast steps overwrite what they are given.
    found, expected = (way(*(x.clone() for x in inputs)) for way in (fast, plain))
    torch.testing.assert_close(found, expected)
    slope = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, slope) for y in (found, expected)))
