from hypothesis import given
from hypothesis import strategies as st

from data_service.core.growth import ANY, TRAIN, FactLifetimes, Snapshot, SnapshotBuilder

triples = st.lists(st.tuples(*map(st.sampled_from, ("abc", "pq", "abc"))), max_size=5)
patterns = st.lists(st.tuples(*map(st.sampled_from, ("abc*", "pq*", "abz*"))), max_size=2)
histories = st.lists(
    st.builds(Snapshot, triples, triples, triples, patterns), min_size=1, max_size=5
)


def named(graph, rows):
    return [(graph.entities[s], graph.relations[r], graph.entities[o]) for s, r, o, *_ in rows]


@given(histories)
def test_what_holds_at_each_snapshot_agrees_with_sets(snapshots):
    growth = SnapshotBuilder()
    for snapshot in snapshots:
        growth.add(snapshot)
    graph, true, trained = growth.graph(), set(), set()
    for number, snapshot in enumerate(snapshots):
        gone = {
            fact
            for fact in true
            for pattern in snapshot.removed
            if all(wanted in (name, ANY) for name, wanted in zip(fact, pattern, strict=True))
        }
        true = true - gone | {*snapshot.train, *snapshot.valid, *snapshot.test}
        trained = trained & true | set(snapshot.train)
        holding = graph.facts[FactLifetimes(graph.facts).holds(number)]
        assert sorted(named(graph, holding)) == sorted(true)
        assert set(named(graph, holding[holding[:, 4] == TRAIN])) == trained


@given(histories)
def test_growing_a_stored_graph_equals_reading_it_whole_and_a_repeat_adds_nothing(snapshots):
    whole, stored = SnapshotBuilder(), None
    for snapshot in snapshots:
        whole.add(snapshot)
        later = SnapshotBuilder(stored)
        later.add(snapshot)
        stored = later.graph()
        assert SnapshotBuilder(stored).add(snapshot) == 0
    assert stored.fingerprint == whole.graph().fingerprint
