import torch
from hypothesis import example, given
from hypothesis import strategies as st

from data_service.tensors.ordering import kth_largest, sort

keys = st.lists(st.integers(0, 3) | st.integers(0, 2**63 - 1), max_size=20)


@given(keys)
@example([2**61 - 1, 0, 2**61 - 1])  # The largest keys that can take their position along.
@example([2**61, 0, 2**61])
def test_keys_of_any_size_sort_as_in_torch(keys):
    keys = torch.tensor(keys, dtype=torch.int64)
    torch.testing.assert_close(sort(keys), tuple(keys.sort(stable=True)))


def test_the_kth_largest_counts_ties():
    values = torch.tensor([[1.0, 3, 3, 0], [4, 2, 0, 5]])
    assert [kth_largest(values, k).tolist() for k in (1, 2, 3)] == [[3, 5], [3, 4], [1, 2]]
