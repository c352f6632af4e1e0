import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_service.batching.batches import BatchSampler
from data_service.core.facts import SUBJECT, TIME, with_inverses
from tests.support import small_events


def rows_at(times):
    """Return one fact at each of `times`, whose subject is its row number."""
    return np.column_stack([np.arange(len(times)), *np.zeros((2, len(times)), int), times])


@given(
    times=st.lists(st.integers(0, 4), min_size=1, max_size=40),
    batch_size=st.integers(1, 12),
    ranks=st.integers(1, 4),
    accumulation=st.integers(1, 3),
    by_time=st.booleans(),
)
def test_any_number_of_ranks_shares_the_same_batches(
    times, batch_size, ranks, accumulation, by_time
):
    rows = rows_at(times)
    sampler = BatchSampler(lambda facts: facts, (7,), 2, batch_size, accumulation, by_time)
    plans = [sampler.plan(rows, epoch) for epoch in range(2)]
    for plan in plans:
        assert sorted(np.concatenate(plan)) == list(range(len(rows)))
    assert len(plans[0]) == len(plans[1])

    streams = [sampler.batches_for_rank(rows, rank, ranks) for rank in range(ranks)]
    for step, (planned, *parts) in enumerate(zip([*plans[0], *plans[1]], *streams, strict=True)):
        micro_batches = [micro for part in parts for micro in part.split(accumulation)]
        assert {(micro.step, len(micro.rows)) for micro in micro_batches} == {
            (step, math.ceil(len(planned) / (ranks * accumulation)))
        }
        found = np.concatenate([micro.rows for micro in micro_batches])
        weights = np.concatenate([micro.weights for micro in micro_batches])
        assert found[weights > 0].tolist() == rows[planned].tolist()
        assert weights.sum() == pytest.approx(1)
        assert len(planned) <= batch_size
        assert not by_time or len(set(found[:, TIME])) == 1


@given(
    times=st.lists(st.integers(0, 9), min_size=1, max_size=80),
    batch_size=st.integers(1, 6),
    joined=st.integers(2, 4),
    ranks=st.integers(1, 6),
    accumulation=st.integers(1, 2),
)
def test_joined_batches_are_shared_out_and_never_mixed(
    times, batch_size, joined, ranks, accumulation
):
    rows = rows_at(times)
    sampler = BatchSampler(
        np.asarray, (7,), 1, batch_size, accumulation, by_time=True, joined=joined
    )
    single_rank = list(sampler.batches_for_rank(rows, 0, 1))
    trained = []
    assert len(single_rank) == sampler.steps_per_epoch(rows)
    streams = (sampler.batches_for_rank(rows, rank, ranks) for rank in range(ranks))
    for batch, *parts in zip(single_rank, *streams, strict=True):
        micro_batches = [micro for part in parts for micro in part.split(accumulation)]
        assert len(micro_batches) == np.lcm(joined, ranks) * accumulation
        assert len({len(part.sizes) for part in parts}) == 1
        assert all(len(set(micro.rows[:, TIME])) == 1 for micro in micro_batches)
        real = [row for micro in micro_batches for row in micro.rows[micro.weights > 0, SUBJECT]]
        assert sorted(real) == sorted(batch.rows[batch.weights > 0, SUBJECT])
        # A micro-batch knows all of the batch that it is from, on any number of ranks.
        wholes = {part.numbers.item(): part.whole.tolist() for part in batch.split(accumulation)}
        for micro in micro_batches:
            assert micro.whole.tolist() == wholes[micro.numbers.item()]
            assert all(row in micro.whole.tolist() for row in micro.rows.tolist())
        assert sum(micro.weights.sum() for micro in micro_batches) == pytest.approx(1)
        trained += real
    assert sorted(trained) == list(range(len(rows)))


def test_batches_of_similar_size_are_joined():
    rows = rows_at(np.repeat(np.arange(8), [1, 5, 9, 3, 3, 9, 5, 1]))
    sampler = BatchSampler(np.asarray, (0,), 1, 9, by_time=True, joined=2)
    sizes = sorted(batch.sizes.tolist() for batch in sampler.batches_for_rank(rows, 0, 1))
    assert sizes == [[1, 1], [3, 3], [5, 5], [9, 9]]


def test_the_order_follows_the_seed_and_the_epoch():
    def order(seed, epoch):
        sampler = BatchSampler(lambda facts: facts, (seed,), 2, 8)
        return np.concatenate(sampler.plan(rows_at([0] * 50), epoch)).tolist()

    assert order(0, 0) == order(0, 0)
    assert order(0, 1) != order(0, 0) != order(1, 0)


def test_the_last_epoch_can_drift_from_early_to_late():
    rows = rows_at(np.arange(100))
    plain, drifting = (
        BatchSampler(np.asarray, (0,), 2, 8, by_time=True, recent_last=last)
        for last in (False, True)
    )
    np.testing.assert_equal(drifting.plan(rows, 0), plain.plan(rows, 0))
    times = np.concatenate(drifting.plan(rows, 1))
    assert sorted(times) == list(range(100)) != times.tolist()
    assert np.abs(times - np.arange(100)).max() <= 50


def test_both_ways_gives_the_same_batches_as_an_array_with_inverses():
    facts = small_events().facts
    plain, implicit = (
        BatchSampler(select, (3,), 2, 7, by_time=True, add_inverses=add_inverses)
        for select, add_inverses in ((with_inverses, False), (np.asarray, True))
    )
    batches = list(
        zip(
            plain.batches_for_rank(facts, 1, 2), implicit.batches_for_rank(facts, 1, 2), strict=True
        )
    )
    assert len(batches) == 2 * implicit.steps_per_epoch(facts)
    for expected, found in batches:
        np.testing.assert_equal(vars(expected), vars(found))


def test_padding_repeats_real_rows_at_weight_zero():
    (batch,) = BatchSampler(np.asarray, (0,), 1, 4).batches_for_rank(rows_at([0, 0]), 0, 1)
    padded = batch.padded(5)
    first, second = batch.positions
    assert padded.positions.tolist() == [first, second, first, second, first]
    assert padded.rows[:, SUBJECT].tolist() == padded.positions.tolist()
    assert padded.weights.tolist() == [0.5, 0.5, 0, 0, 0]


@pytest.mark.parametrize(
    ("rank", "batch_numbers", "third"),
    [(0, [0, 2], 0), (2, [0, 2], 2), (3, [1, 3], 0), (4, [1, 3], 1)],
)
def test_six_ranks_share_four_batches_in_two_groups_of_three(rank, batch_numbers, third):
    rows = rows_at([0] * 24)
    sampler = BatchSampler(np.asarray, (0,), 1, 6, joined=4)
    planned = sampler.plan(rows, 0)
    (batch,) = sampler.batches_for_rank(rows, rank, 6)
    expected = [np.split(planned[number], 3)[third] for number in batch_numbers]
    assert batch.positions.tolist() == np.concatenate(expected).tolist()


def test_the_order_for_a_seed_stays_the_same_so_that_older_checkpoints_resume():
    rows = rows_at(np.arange(12))
    sampler = BatchSampler(np.asarray, (5,), 2, 1, by_time=True, recent_last=True)
    orders = [np.concatenate(sampler.plan(rows, epoch)).tolist() for epoch in range(2)]
    assert orders == [
        [11, 6, 9, 3, 7, 8, 1, 0, 10, 4, 5, 2],
        [1, 3, 0, 2, 5, 4, 6, 7, 8, 9, 11, 10],
    ]
