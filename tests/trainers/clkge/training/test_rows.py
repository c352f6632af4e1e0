"""Which facts a snapshot trains on."""

from data_service.core.growth import REMOVED
from tests.trainers.clkge import graph_of, snapshots
from trainers.clkge.training.rows import training_rows


def test_the_replay_buffer_is_bounded_and_never_regains_a_fact():
    facts = graph_of(snapshots()).facts

    def earlier(snapshot, replay):
        rows = training_rows(facts, snapshot, replay, unlearn=True, seed=0)
        return {tuple(row) for row in rows.tolist() if row[3] < snapshot}

    assert earlier(3, 0) == set()
    assert len(earlier(1, 20)) == len(earlier(2, 20)) == 20
    assert {row for row in earlier(2, 20) if row[3] == 0} < earlier(1, 20)
    removed = {tuple(row[:3]) for row in facts.tolist() if row[4] == REMOVED}
    trained = {tuple(row) for row in facts.tolist() if row[4] == 0 and row[3] < 3}
    assert earlier(3, "all") == {row for row in trained if row[:3] not in removed}
