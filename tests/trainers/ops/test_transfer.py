"""Knowledge transfer, apart from any model."""

import torch

from trainers.ops.transfer import TransferNetwork


def test_g_starts_as_the_identity():
    rows = torch.randn(3, 4)
    assert torch.equal(TransferNetwork(4, 2)(rows), rows)
