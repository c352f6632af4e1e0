import torch
from torch.nn import functional

from trainers.ops.optimizers import RowAdagrad


def test_row_adagrad_is_torchs_adagrad():
    torch.manual_seed(0)
    start = torch.randn(6, 3), torch.randn(3)
    found = []
    for optimizer_class, sparse in ((RowAdagrad, True), (torch.optim.Adagrad, False)):
        table, bias = (x.clone().requires_grad_() for x in start)
        optimizer = optimizer_class([table, bias], lr=0.3)
        for ids in ([1, 5, 1], [0], [5, 0, 0, 2]):
            optimizer.zero_grad()
            rows = functional.embedding(torch.tensor(ids), table, sparse=sparse)
            (rows + bias).cumsum(0).square().sum().backward()
            optimizer.step()
        found.append([table, bias, optimizer.state[table]["sum"]])
    torch.testing.assert_close(*found)
