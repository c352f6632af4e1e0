"""The shortlist network's fast operations, against the plain expressions under autograd."""

import pytest
import torch
from torch.nn import functional

from tests.trainers.diffutkg.features.gradients import assert_alike
from trainers.diffutkg.model.shortlist_ops import read_out, sum_of_rows


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_a_sum_of_rows_equals_plain_indexing():
    first, second = torch.randint(5, (4, 6)), torch.randint(3, (4, 6))
    assert_alike(
        lambda shared, a, b: sum_of_rows(shared, [(a, first), (b, second)]),
        lambda shared, a, b: (shared[:, None] + a[first] + b[second]).flatten(0, 1),
        (4, 2),
        (5, 2),
        (3, 2),
    )


def test_the_readout_is_a_layer_that_sees_the_rivals():
    shares = torch.rand(4, 5)

    def plain(hidden, rival_map, weight, bias, gate):
        first = functional.silu(hidden)
        rivals = (shares[:, :, None] * first).sum(1, keepdim=True)
        linear = first @ weight.T + bias + rivals @ rival_map.T
        return (functional.silu(linear) * gate[:, None]).sum(2)

    shapes = (4, 5, 3), (3, 3), (3, 3), (3,), (4, 3)
    assert_alike(lambda hidden, *rest: read_out(hidden, shares, *rest), plain, *shapes)
