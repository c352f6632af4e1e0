import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from data_service.core.facts import row_keys


@given(st.lists(st.tuples(*[st.sampled_from([-5, 0, 7, 2**40])] * 3), min_size=1))
def test_row_keys_order_rows_of_any_size(rows):
    keys = row_keys(np.array(rows)).tolist()
    assert [row for _, row in sorted(set(zip(keys, rows, strict=True)))] == sorted(set(rows))
    assert len(set(keys)) == len(set(rows))
