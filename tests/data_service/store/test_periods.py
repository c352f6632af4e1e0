import numpy as np
import pytest

from data_service import ingest
from data_service.core.growth import ROLE, SNAPSHOT
from tests.data_service.stores import table, view_of
from tests.support import small_events, write_benchmark


def test_a_period_holds_the_triples_that_first_occur_in_it(tmp_path):
    graph = small_events(entities=40, a_day=60)
    cut = view_of(write_benchmark(graph, tmp_path), "snapshots", period=4)
    first_periods = {}
    for s, r, o, time in graph.facts.tolist():
        triple = graph.entities[s], graph.relations[r], graph.entities[o]
        first_periods.setdefault(triple, time // 4)
    rows = cut.facts.tolist()
    snapshots = {
        (cut.entities[s], cut.relations[r], cut.entities[o]): snapshot
        for s, r, o, snapshot, _ in rows
    }
    assert snapshots == first_periods
    assert np.bincount(cut.facts[:, ROLE]) / len(rows) == pytest.approx([0.8, 0.1, 0.1], abs=0.05)
    for snapshot, size in enumerate(cut.snapshots.entities):
        assert cut.facts[cut.facts[:, SNAPSHOT] <= snapshot][:, [0, 2]].max() == size - 1


def test_later_periods_do_not_decide_who_is_in_earlier_ones(tmp_path):
    def first_snapshots(name, later_days):
        files = [table(tmp_path / "a", range(1, 21)), table(tmp_path / "b", later_days, ["rare"])]
        ingest(files, tmp_path / name)
        cut = view_of(tmp_path / name, "snapshots", period=5, min_count=3)
        return {(cut.entities[s], snapshot) for s, _, _, snapshot, _ in cut.facts.tolist()}

    rare, frequent = first_snapshots("rare", [1]), first_snapshots("frequent", [1, 11, 12, 13])
    assert frequent - rare == {("rare", 2)}
