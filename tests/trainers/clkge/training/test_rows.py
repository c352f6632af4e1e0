"""Which facts a snapshot trains on."""

import numpy as np
import pytest

from data_service.core.growth import REMOVED
from tests.support import sharded_store_of, store_of
from tests.trainers.clkge import small
from tests.trainers.clkge.helpers import GRAPH
from trainers.clkge.training import rows as rows_module
from trainers.clkge.training.rows import TrainingRows


def test_the_replay_buffer_is_bounded_and_never_regains_a_fact(tmp_path):
    facts, store = GRAPH.facts, store_of(GRAPH, tmp_path)

    def earlier(snapshot, replay):
        rows = TrainingRows(small({"memory.replay": replay}), store, snapshot).read(0)
        return {tuple(row) for row in rows.tolist() if row[3] < snapshot}

    assert earlier(3, 0) == set()
    assert len(earlier(1, 20)) == len(earlier(2, 20)) == 20
    assert {row for row in earlier(2, 20) if row[3] == 0} < earlier(1, 20)
    removed = {tuple(row[:3]) for row in facts.tolist() if row[4] == REMOVED}
    trained = {tuple(row) for row in facts.tolist() if row[4] == 0 and row[3] < 3}
    assert earlier(3, "all") == {row for row in trained if row[:3] not in removed}


def test_the_facts_with_the_lowest_random_numbers_are_replayed(tmp_path, monkeypatch):
    monkeypatch.setattr(rows_module, "PRIORITIES_AT_ONCE", 7)
    store = sharded_store_of(GRAPH, tmp_path, shard_events=30)
    rows = TrainingRows(small({"memory.replay": 9, "seed": 4}), store, 1)
    found = np.concatenate([rows.read(shard) for shard in range(len(rows.sizes))])
    by_priority = GRAPH.facts[np.random.default_rng(4).random(len(GRAPH.facts)).argsort()]
    expected = [row for row in by_priority.tolist() if row[3:] == [0, 0]][:9]
    assert sorted(found[found[:, 3] == 0].tolist()) == sorted(expected)


@pytest.mark.parametrize("replay", [0, 20, "all"])
@pytest.mark.parametrize("snapshot", range(4))
def test_the_shards_together_have_the_rows_of_the_whole_graph(tmp_path, replay, snapshot):
    settings = small({"memory.replay": replay})
    whole = TrainingRows(settings, store_of(GRAPH, tmp_path / "whole"), snapshot).read(0)
    sharded = TrainingRows(settings, sharded_store_of(GRAPH, tmp_path / "s", 30), snapshot)
    shards = [sharded.read(shard) for shard in range(len(sharded.sizes))]
    assert sorted(np.concatenate(shards).tolist()) == sorted(whole.tolist())
    assert max(sharded.sizes) <= 45
