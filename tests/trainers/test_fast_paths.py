"""Each fast product and its gradient, against the plain expression under autograd."""

import pytest
import torch

from trainers.diffutkg.flow import Flow, sum_of_picks
from trainers.fused import GatedSum, Surprise


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_alike(fast, plain, *shapes):
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    # Copies, because the fast steps overwrite what they are given.
    found, expected = (way(*(x.clone() for x in inputs)) for way in (fast, plain))
    torch.testing.assert_close(found, expected)
    slope = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, slope) for y in (found, expected)))


@pytest.mark.parametrize("entries", [0, 4, 60])
def test_a_flow_is_its_dense_matrix(entries):
    source, target = torch.randint(5, (entries,)), torch.randint(7, (entries,)).sort().values
    weight = torch.randn(entries)
    dense = torch.zeros(7, 5).index_put_((target, source), weight, accumulate=True)
    assert_alike(Flow(source, target, weight, 7), dense.matmul, (5, 3))


@pytest.mark.parametrize("shape", [(0,), (9,), (4, 6)])
def test_a_sum_of_picks(shape):
    first, second = torch.randint(5, shape), torch.randint(3, shape)
    assert_alike(
        lambda a, b: sum_of_picks([(a, first), (b, second)]),
        lambda a, b: a[first] + b[second],
        *((5, 2), (3, 2)),
    )


def test_a_gated_sum():
    spreads = torch.randn(3, 5, 4)
    assert_alike(
        lambda start, gates: GatedSum.apply(start, gates, spreads),
        lambda start, gates: start + torch.einsum("kcr,rk->cr", spreads, gates),
        *((5, 4), (4, 3)),
    )


@pytest.mark.parametrize("shift", [0, 200, -200])
def test_the_surprise_is_the_cross_entropy(shift):
    answers = torch.tensor([0, 4, 4, 2])
    assert_alike(
        lambda logits: Surprise.apply(logits + shift, answers),
        lambda logits: -(logits + shift).log_softmax(0)[answers, range(4)],
        (5, 4),
    )
