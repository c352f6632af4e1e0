from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import ray.train

from cluster.storage.folder import StorageError
from data_service.batching import ray_data
from data_service.batching.batches import BatchSampler
from data_service.batching.streams import EventStream, WholeStream, with_shards
from data_service.core.facts import TIME, with_inverses
from data_service.core.layouts import Timeline
from data_service.history.shards import EventShards
from data_service.history.summary import Needs
from data_service.store import writing
from tests.support import small_events, store_of

GRAPH = small_events(days=24)
TRAINING = GRAPH.facts[GRAPH.facts[:, TIME] < 20]


@pytest.fixture
def stream_of(tmp_path, monkeypatch):
    def make(shard_events, scale_for=lambda _: 1, **changes):
        monkeypatch.setattr(writing, "SHARD_EVENTS", shard_events)
        store = store_of(GRAPH, tmp_path / str(shard_events))
        select = partial(store.timeline.split, name="train")
        sampler = BatchSampler(select, (0,), 3, 5, by_time=True, add_inverses=True, **changes)
        shards = EventShards(store, Needs((2.0,), 2, 2, 2))
        times = np.unique(TRAINING[:, TIME], return_counts=True)
        return EventStream(sampler, scale_for, shards, *times)

    return make


def fields(batches):
    return [vars(replace(batch, shard=None)) for batch in batches]


def test_a_single_shard_keeps_the_samplers_own_order(stream_of):
    stream = stream_of(10**6, recent_last=True, joined=2)
    whole = WholeStream(stream.shards.store, stream.sampler)
    np.testing.assert_equal(fields(stream.batches(1, 3)), fields(whole.batches(1, 3)))
    assert stream.size == whole.size


def test_a_scaled_stream_joins_batches_and_chooses_from_its_unscaled_steps(stream_of):
    asked = []
    scaled = stream_of(40, scale_for=lambda steps: asked.append(steps) or 3)
    np.testing.assert_equal(fields(scaled.batches()), fields(stream_of(40, joined=3).batches()))
    assert (asked, scaled.size.scale) == ([stream_of(40).size.steps_per_epoch], 3)


@pytest.mark.parametrize(("ranks", "joined"), [(1, 1), (3, 1), (2, 4)])
def test_each_epoch_has_every_row_once_at_its_position_in_the_whole(stream_of, ranks, joined):
    stream = stream_of(40, joined=joined)
    by_rank, steps = [list(stream.batches(r, ranks)) for r in range(ranks)], stream.size.steps
    assert all([batch.step for batch in own] == list(range(steps)) for own in by_rank)
    for first in range(0, steps, stream.size.steps_per_epoch):
        batches = [b for own in by_rank for b in own[first : first + stream.size.steps_per_epoch]]
        positions = np.concatenate([b.positions[b.weights > 0] for b in batches])
        rows = np.concatenate([b.rows[b.weights > 0] for b in batches])
        assert sorted(positions) == list(range(stream.size.rows))
        assert np.array_equal(rows, with_inverses(TRAINING)[positions])


def test_times_within_one_step_share_their_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "SHARD_EVENTS", 3)
    facts = np.array([[0, 0, 1, time] for time in (0, 3, 7, 10, 16, 17, 21, 28)])
    timeline = Timeline(origin=0, step=7, valid_from=21, test_from=28)
    store = store_of(replace(GRAPH, facts=facts, layout=timeline), tmp_path)
    sampler = BatchSampler(partial(timeline.split, name="train"), (0,), 2, 9, by_time=True)
    shards = EventShards(store, Needs((2.0,), 2, 2, 2))
    stream = EventStream(sampler, lambda _: 1, shards, facts[:6, TIME], np.ones(6, int))
    assert [batch.step for batch in stream.batches()] == list(range(stream.size.steps))
    assert (stream.size.steps, shards.number_at(13), shards.number_at(14)) == (6, 0, 1)


def test_shards_are_shuffled_but_the_last_epoch_can_take_them_in_order_of_time(stream_of):
    visits = stream_of(40, recent_last=True).visits()
    first, second, last = ([v.shard for v in visits if v.epoch == epoch] for epoch in range(3))
    assert last == sorted(first) == sorted(second) == [0, 1, 2, 3]
    assert len({tuple(first), tuple(second), tuple(last)}) == 3


def test_a_resumed_stream_reads_only_what_is_left_and_starts_with_its_shard(stream_of):
    stream = stream_of(40)
    done = stream.visits()[5].first_step + 2
    visits = stream.visits(done)
    resumed = list(with_shards(item for visit in visits for item in stream.read(visit, 0, 1)))
    np.testing.assert_equal(fields(resumed), fields(stream.batches())[done:])
    assert [b.shard.number for b in resumed if b.shard] == [v.shard for v in stream.visits()[5:]]
    assert np.array_equal(resumed[0].shard.events, stream.shards.events(visits[0].shard))


@pytest.fixture
def through_tables(monkeypatch):
    """What a worker gets, if the tables of Ray Data's tasks go straight to it."""

    def batches(stream, rank, ranks):
        class Dataset:
            def iter_batches(self, **_):
                for visit in stream.visits():
                    yield from ray_data.read_shards(ray_data.row_of(visit), stream, rank, ranks)

        monkeypatch.setattr(ray.train, "get_dataset_shard", {"stage-4": Dataset()}.get)
        return list(ray_data.worker_batches(stage=4))

    return batches


def test_batches_and_shards_arrive_through_tables_as_they_were_read(stream_of, through_tables):
    stream = stream_of(40, joined=2)
    found, expected = through_tables(stream, 1, 3), list(stream.batches(1, 3))
    np.testing.assert_equal(fields(found), fields(expected))
    (shard, *_) = (batch.shard for batch in found if batch.shard and batch.shard.number == 3)
    np.testing.assert_equal(
        vars(shard.opening.triples), vars(stream.shards.read(3).opening.triples)
    )


def test_a_tasks_error_reaches_the_worker_as_itself(stream_of, through_tables):
    stream = stream_of(40)
    stream.shards.store.folder.write(stream.shards.store.fact_files[1], b"not Parquet")
    with pytest.raises(StorageError, match="is damaged"):
        through_tables(stream, 0, 1)
