"""Lists of a fixed size hold what the exact ones do, and then only padding."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_service.tensors.padding import EXACT, Padding, Subset
from data_service.tensors.ragged import expand_ranges, segment_sum

FIXED = Padding(fixed=True)
paddings = st.sampled_from([EXACT, FIXED])
ids = st.lists(st.integers(0, 6), max_size=12)  # 6 is padding.


def longs(values):
    return torch.tensor(values, dtype=torch.int64)


def padded(values, size, fill, padding=FIXED):
    """Return the list as `padding` would make it."""
    return values + [fill] * (size - len(values)) if padding.fixed else values


def test_batches_fall_into_few_buckets():
    assert sorted({FIXED.rows(n) for n in range(1, 513)}) == [64, 96, 128, 192, 256, 384, 512]
    assert all(n <= FIXED.rows(n) < 1.5 * n for n in range(64, 5000))
    assert [EXACT.rows(n) for n in (1, 8, 9)] == [8, 8, 16]


@given(ids, paddings)
def test_distinct_lists_each_key_once_and_locates_every_key(keys, padding):
    expected = sorted(set(keys) - {6})
    values, places = padding.distinct(longs(keys), none=6)
    assert values.tolist() == padded(expected, len(keys), 6, padding)
    assert places.tolist() == [[*expected, 6].index(key) for key in keys]


@given(ids, paddings)
def test_a_subset_renumbers_its_members(members, padding):
    expected = sorted(set(members) - {6})
    subset = Subset.of(longs(members), 6, padding)
    assert subset.ids.tolist() == padded(expected, min(len(members), 6), 6, padding)
    places = [expected.index(one) if one in expected else subset.size for one in range(7)]
    assert subset.place.tolist() == places


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3))), paddings, st.integers(0, 3))
def test_ranges_expand_to_their_positions(ranges, padding, spare):
    expected = [(i, start + n) for i, (start, size) in enumerate(ranges) for n in range(size)]
    starts, sizes = longs(ranges).view(-1, 2).T
    bound = len(expected) + spare
    range_numbers, positions = expand_ranges(starts, starts + sizes, padding, bound)
    found = zip(range_numbers.tolist(), positions.tolist(), strict=True)
    assert list(found) == padded(expected, bound, (len(ranges), 0), padding)


def test_sums_do_not_depend_on_the_order_of_their_terms():
    generator = torch.Generator().manual_seed(0)
    groups = torch.randint(9, (900,), generator=generator)
    values = torch.rand(900, generator=generator)
    sums = segment_sum(groups, values, 8)
    assert sums.tolist() == pytest.approx([float(values[groups == n].sum()) for n in range(8)])
    assert torch.equal(segment_sum(groups.flip(0), values.flip(0), 8), sums)
