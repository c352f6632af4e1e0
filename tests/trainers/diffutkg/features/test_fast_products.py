"""Each fast product and its gradient, against the plain expression under autograd."""

import pytest
import torch
from torch.nn import functional

from data_service.tensors.padding import Padding, Subset
from tests.trainers.diffutkg.features.gradients import assert_alike
from trainers.diffutkg.features.propagation import ENDS_IN_EVENT, Propagation
from trainers.diffutkg.features.sparse import PADDING_PER_BAG, SparseMatrix


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("entries", [0, 4, 60])
@pytest.mark.parametrize("spare", [None, 0, 200])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_sparse_matrix_multiplies_as_its_dense_form(entries, spare, transposed):
    padding = Padding(fixed=spare is not None)
    rows = functional.pad(torch.randint(7, (entries,)).sort().values, (0, spare or 0), value=7)
    columns, weights = torch.randint(5, rows.shape), torch.randn(rows.shape)
    dense = torch.zeros(8, 5).index_put_((rows, columns), weights * (rows < 7), accumulate=True)
    matrix = SparseMatrix.of(rows, columns, weights, 7, padding)
    matrix = matrix.with_transposed(rows, 5, padding) if transposed else matrix
    assert_alike(lambda x: matrix @ x, dense.matmul, (5, 3))
    bag_sizes = matrix.starts.diff(append=torch.tensor([len(rows)]))
    assert bag_sizes.max() <= PADDING_PER_BAG


@pytest.mark.parametrize("fixed", [False, True])
def test_propagated_features_are_read_and_weighted_as_whole_matrices(fixed):
    active = Subset.of(torch.tensor([3, 1, 1]), 5, Padding(fixed))
    whole = torch.randn(7, 6, 4)
    whole[:, 5] = 0
    for index in torch.tensor(ENDS_IN_EVENT).nonzero():
        whole[index, [0, 2, 4]] = 0
    rows = functional.pad(active.ids, (0, 1), value=5)
    values = [
        feature[rows] if ends_in_event else feature
        for feature, ends_in_event in zip(whole, ENDS_IN_EVENT, strict=True)
    ]
    propagation = Propagation(values, ENDS_IN_EVENT[: len(values)], active)
    places = torch.randint(6, (4, 3))
    assert_alike(
        propagation.added_to,
        lambda logits, gates: logits + torch.einsum("kcr,rk->cr", whole[:, :5], gates),
        (5, 4),
        (4, 7),
    )
    torch.testing.assert_close(propagation.total(places[0]), whole.sum(0)[places[0]])
    by_query = whole.permute(2, 1, 0)
    assert torch.equal(propagation.gather(places), by_query[torch.arange(4)[:, None], places])
