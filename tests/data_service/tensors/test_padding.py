"""Lists of a fixed size hold what the exact ones do, and then only padding."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_service.tensors.padding import EXACT, Padding, Subset
from data_service.tensors.ragged import expand_ranges, segment_sum

FIXED = Padding(fixed=True)
either = st.sampled_from([EXACT, FIXED])
ids = st.lists(st.integers(0, 6), max_size=12)  # 6 is padding.


def longs(values):
    return torch.tensor(values, dtype=torch.int64)


def padded(values, size, none):
    return values + [none] * (size - len(values))


def test_batches_fall_into_few_buckets():
    assert sorted({FIXED.rows(n) for n in range(1, 513)}) == [64, 96, 128, 192, 256, 384, 512]
    assert all(n <= FIXED.rows(n) < 1.5 * n for n in range(64, 5000))
    assert [EXACT.rows(n) for n in (1, 8, 9)] == [8, 8, 16]


@given(ids, either)
def test_distinct_keys(keys, padding):
    expected = sorted(set(keys) - {6})
    values, places = padding.distinct(longs(keys), none=6)
    assert values.tolist() == padded(expected, len(keys) * padding.fixed, 6)
    assert places.tolist() == [[*expected, 6].index(key) for key in keys]


@given(ids, either)
def test_a_subset(members, padding):
    expected, subset = (
        sorted(set(members) - {6}),
        Subset.of(longs(members), 6, padding),
    )
    assert subset.ids.tolist() == padded(expected, min(len(members), 6) * padding.fixed, 6)
    places = [expected.index(one) if one in expected else subset.size for one in range(7)]
    assert subset.place.tolist() == places


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3))), either, st.integers(0, 3))
def test_ranges_expand(ranges, padding, spare):
    expected = [(at, start + n) for at, (start, size) in enumerate(ranges) for n in range(size)]
    starts, sizes = longs(ranges).view(-1, 2).T
    bound = len(expected) + spare
    found = zip(
        *(x.tolist() for x in expand_ranges(starts, starts + sizes, padding, bound)), strict=True
    )
    assert list(found) == padded(expected, bound * padding.fixed, (len(ranges), 0))


def test_sums_do_not_depend_on_the_order_of_their_terms():
    chance = torch.Generator().manual_seed(0)
    groups, values = torch.randint(9, (900,), generator=chance), torch.rand(900, generator=chance)
    sums = segment_sum(groups, values, 8)
    assert sums.tolist() == pytest.approx([float(values[groups == n].sum()) for n in range(8)])
    assert torch.equal(segment_sum(groups.flip(0), values.flip(0), 8), sums)
