"""The three protocols, and the metrics of transfer between snapshots."""

import numpy as np
import pytest
import torch

from cluster.training.ranks import Ranks
from data_service.core.facts import with_inverses
from data_service.core.growth import TEST, FactLifetimes, Snapshot
from tests.support import (
    final_weights,
    store_of,
)
from tests.trainers.clkge import graph_of, small
from tests.trainers.clkge.helpers import GRAPH
from trainers.clkge.metrics import SnapshotResult, continual_metrics
from trainers.clkge.training.evaluation import FilteredEvaluator, RankingProtocol
from trainers.clkge.training.learner import CLKGELearner
from trainers.ranking.metrics import summarize


def test_the_three_protocols_agree_with_a_plain_loop(finished):
    model = CLKGELearner(small(), store_of(GRAPH, f"{finished.folder}/data"), Ranks()).build(3, {})
    model.load_state_dict(final_weights(finished))
    lifetimes = FactLifetimes(GRAPH.facts)
    directed, stated = (
        with_inverses(GRAPH.facts[rows]).tolist()
        for rows in (lifetimes.holds(3), lifetimes.stated(3))
    )
    alive = {query[0] for query in directed}
    assert GRAPH.entities.index("lone") not in alive

    for name in ("test", "test_lkge_filter", "test_all_entities"):
        ranks = {}
        for h, r, t, snapshot, _ in (query for query in directed if query[4] == 2):
            horizon = 3 if name == "test_all_entities" else snapshot
            roles = (0, 2) if name == "test_lkge_filter" else (0, 1, 2)
            true = {q[2] for q in stated if q[:2] == [h, r] and q[3] <= horizon and q[4] in roles}
            rivals = (set(range(GRAPH.snapshots.entities[horizon])) & alive) - true
            scores = model.scores(torch.tensor([h]), torch.tensor([r]), len(GRAPH.entities))[0]
            ranks.setdefault(snapshot, []).append(
                1 + sum(bool(scores[e] > scores[t]) for e in rivals)
            )
        union = 1 / np.concatenate(list(ranks.values()))
        assert finished.metrics()[name]["queries"] == len(union)
        assert finished.metrics()[name]["mrr"] == pytest.approx(union.mean())
        if name == "test":
            by_set = [np.mean(1 / np.array(ranks[at])) if at in ranks else None for at in range(4)]
            assert finished.metrics()["matrix"][-1] == pytest.approx(by_set)


def test_forward_and_backward_transfer_of_a_known_matrix():
    names = "test", "test_lkge_filter", "test_all_entities", "valid", "valid_all_entities"
    rest = dict.fromkeys(["entities", "relations", "training_rows"], 1)
    rest["union"] = dict.fromkeys(names, summarize(torch.ones(1)))
    rows = [
        ([0.5], None),
        ([0.4, None], None),
        ([0.3, None, 0.6], 0.1),
        ([0.2, None, 0.5, 0.7], 0.2),
    ]
    metrics = continual_metrics(
        [SnapshotResult(mrr_by_test_set=r, mrr_before_training=b, **rest) for r, b in rows]
    )
    assert metrics.forward_transfer == pytest.approx(0.15)
    assert metrics.backward_transfer == pytest.approx(((0.2 - 0.5) + (0.5 - 0.6)) / 2)


def test_a_held_out_fact_that_is_later_trained_on_is_filtered_but_not_asked():
    b, c = ("a", "p", "b"), ("a", "p", "c")
    graph = graph_of([Snapshot(test=[b, c]), Snapshot(train=[c])])
    evaluator = FilteredEvaluator(graph.facts, graph.layout, 1, Ranks())
    held_out = evaluator.held_out(0, TEST)
    assert held_out[:, :3].tolist() == [[0, 0, 1]]
    ranks = evaluator.rank(
        lambda h, r, n: torch.arange(3.0).repeat(len(h), 1), held_out, [RankingProtocol(0)]
    )
    assert ranks.flatten().tolist() == [1, 3]
