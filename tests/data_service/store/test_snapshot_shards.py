"""What is worked out shard by shard equals what the whole graph gives."""

import math
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from data_service.core.growth import TEST, VALID, FactLifetimes, Snapshot, SnapshotBuilder, in_use
from data_service.store import snapshot_shards
from data_service.store.graph_state import GraphState, removed_positions
from data_service.store.grown import GrownGraph
from data_service.store.snapshot_shards import Rows, SnapshotRows
from tests.support import sharded_store_of, store_of
from tests.trainers.clkge import graph_of, snapshots

ENTITIES = st.sampled_from(["hub", "hub", "hub", "a", "b", "c", "d", "*"])
TRIPLES = st.lists(st.tuples(ENTITIES, st.sampled_from("pq"), ENTITIES), max_size=8)
PATTERNS = st.lists(st.tuples(ENTITIES, st.sampled_from("pq*"), ENTITIES), max_size=2).map(
    lambda patterns: [pattern for pattern in patterns if set(pattern) != {"*"}]
)
SNAPSHOTS = st.lists(
    st.builds(Snapshot, TRIPLES, TRIPLES, TRIPLES, PATTERNS), min_size=2, max_size=4
)


def in_small_pieces(graph, folder):
    return sharded_store_of(graph, folder, shard_events=8)


@settings(max_examples=25)
@given(SNAPSHOTS)
def test_the_state_at_each_snapshot(parts):
    graph = graph_of(parts)
    facts, lifetimes, sizes = graph.facts, FactLifetimes(graph.facts), graph.snapshots
    with TemporaryDirectory() as folder:
        store = in_small_pieces(graph, folder)
        for now in range(len(parts)):
            state, holding = GraphState(store, now), facts[lifetimes.holds(now)]
            expected = in_use(holding, sizes.entities[now], sizes.relations[now])
            np.testing.assert_equal((state.entity_in_use, state.relation_in_use), expected)
            for role in (VALID, TEST):
                held_out = holding[(holding[:, 3] == 0) & (holding[:, 4] == role)]
                np.testing.assert_equal(state.held_out(0, role), held_out)
            stated = lifetimes.stated(now)
            np.testing.assert_equal(np.concatenate(list(state.stated())), facts[stated])
            ended = np.flatnonzero(~stated & (facts[:, 3] <= now))
            np.testing.assert_equal(removed_positions(store, now), ended)

            for first in (0, now):
                rows = SnapshotRows(store, first, now)
                found = Rows.joined(map(rows.shard, range(rows.shard_count)))
                expected = facts[(facts[:, 3] >= first) & (facts[:, 3] <= now)]
                assert sorted(found.positions) == list(range(len(expected)))
                np.testing.assert_equal(found.facts, expected[found.positions])


@settings(max_examples=50)
@given(SNAPSHOTS)
def test_one_more_snapshot(parts):
    whole = graph_of(parts)
    with TemporaryDirectory() as folder:
        grown = GrownGraph.of(in_small_pieces(graph_of(parts[:-1]), folder), parts[-1])
        assert (grown.fingerprint, grown.dropped) == (whole.fingerprint, whole.dropped)
        assert len(grown.new) == SnapshotBuilder(graph_of(parts[:-1])).add(parts[-1])


def test_a_grown_store_has_the_files_of_one_that_was_written_at_once(tmp_path):
    *earlier, last = snapshots()
    grown = GrownGraph.of(in_small_pieces(graph_of(earlier), tmp_path / "old"), last)
    at_once = in_small_pieces(graph_of(snapshots()), tmp_path / "whole")
    assert in_small_pieces(grown, tmp_path / "grown").manifest == at_once.manifest


def test_reading_every_shard_reads_each_file_of_the_snapshot_once(tmp_path):
    rows = SnapshotRows(in_small_pieces(graph_of(snapshots()), tmp_path), 1, 1)
    size = sum(len(chunk.facts) for chunk in rows.chunks())
    assert rows.shard_count == math.ceil(size / 8) > 5
    with patch.object(snapshot_shards, "read_parquet", wraps=snapshot_shards.read_parquet) as read:
        sizes = [len(rows.shard(number).facts) for number in range(rows.shard_count)]
    assert (sum(sizes), max(sizes) <= 12) == (size, True)
    assert read.call_count <= size / 4 + 2  # Files have four rows.


def test_a_store_without_a_shard_size_is_one_shard(tmp_path):
    """So is every store of release 0.2.0, whose runs then resume in their own order."""
    store = store_of(graph_of(snapshots()), tmp_path)
    assert "shard_facts" not in store.manifest.as_json()
    with patch("data_service.store.writing.SHARD_EVENTS", 8):
        assert SnapshotRows(store, 0, 3).shard_count == 1
