"""The three protocols, and the metrics of transfer between snapshots."""

from itertools import product

import numpy as np
import pytest
import torch

from cluster.common.errors import DivergedError
from cluster.training.ranks import Ranks
from data_service.core.facts import with_inverses
from data_service.core.growth import TEST, FactLifetimes, Snapshot
from tests.support import (
    final_weights,
    sharded_store_of,
    store_of,
)
from tests.trainers.clkge import graph_of, small
from tests.trainers.clkge.helpers import GRAPH
from trainers.clkge.metrics import SnapshotResult, continual_metrics
from trainers.clkge.model.network import CLKGE
from trainers.clkge.training import evaluation
from trainers.clkge.training.evaluation import FilteredEvaluator, RankingProtocol, RankingTask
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


def model_with(tail_scores):
    """Every query of relation 0, whose head is entity 0, gives the entities these scores."""
    model = CLKGE(small({"model.width": 2}), len(tail_scores), 1).requires_grad_(False)
    model.entities.rows[:] = torch.tensor([[score, 0] for score in tail_scores])
    model.relations.rows[:] = torch.tensor([1 / tail_scores[0], 0])
    return model


def ranks_of_test(model, store, now, protocols):
    evaluator = FilteredEvaluator(store, now, Ranks())
    return evaluator.rank(model, RankingTask(evaluator.graph.held_out(0, TEST), protocols))[0]


def test_a_held_out_fact_that_is_later_trained_on_is_filtered_but_not_asked(tmp_path):
    b, c = ("a", "p", "b"), ("a", "p", "c")
    store = store_of(graph_of([Snapshot(test=[b, c]), Snapshot(train=[c])]), tmp_path)
    ranks = ranks_of_test(model_with([1.0, 2.0, 3.0]), store, 1, [RankingProtocol(0)])
    assert ranks.flatten().tolist() == [1, 3]


@pytest.mark.parametrize(
    ("scorer", "slice_size"), [("transe", 301), ("complex", 301), ("complex", 99)]
)
def test_a_model_whose_rows_are_all_equal_gets_the_mean_rank(
    tmp_path, monkeypatch, scorer, slice_size
):
    monkeypatch.setattr(evaluation, "SCORES_AT_ONCE", slice_size * evaluation.QUERIES_SCORED)
    torch.manual_seed(0)
    chain = [(f"e{n}", "p", f"e{n + 1}") for n in range(300)]
    store = store_of(graph_of([Snapshot(train=chain[:200], test=chain[200:])]), tmp_path)
    model = CLKGE(small({"model.width": 64, "model.scorer": scorer}), 301, 1).requires_grad_(False)
    model.entities.rows[:] = torch.randn(64)
    assert set(ranks_of_test(model, store, 0, [RankingProtocol(0)]).flatten().tolist()) == {151}

    model.entities.rows[7] = torch.nan
    with pytest.raises(DivergedError, match="NaN scores for 200 of 200"):
        ranks_of_test(model, store, 0, [RankingProtocol(0)])


def test_ranks_do_not_depend_on_shards_slices_or_chunks(finished, tmp_path, monkeypatch):
    model = CLKGE(small(), len(GRAPH.entities), len(GRAPH.relations))
    model.load_state_dict(final_weights(finished))
    protocols = [RankingProtocol(*values) for values in product((0, 3), (True, False))]
    at_once = ranks_of_test(model, store_of(GRAPH, tmp_path / "whole"), 3, protocols)
    for name, size in {"QUERIES_FETCHED": 5, "QUERIES_SCORED": 2, "SCORES_AT_ONCE": 14}.items():
        monkeypatch.setattr(evaluation, name, size)
    sharded = sharded_store_of(GRAPH, tmp_path / "sharded", shard_events=10)
    assert len(at_once.unique()) > 5
    assert torch.equal(ranks_of_test(model, sharded, 3, protocols), at_once)
