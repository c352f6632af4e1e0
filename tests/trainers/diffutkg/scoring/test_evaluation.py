from dataclasses import replace

import numpy as np
import pytest
import torch

from cluster.storage.folder import Folder
from cluster.training.ranks import Ranks
from data_service.datasets.benchmark import read_benchmark
from data_service.history.index import History
from tests.support import TINY, small_events, store_of
from trainers.diffutkg.model.network import Prediction
from trainers.diffutkg.scoring.baseline import HALF_LIVES, baseline_scores
from trainers.diffutkg.scoring.evaluation import Queries
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner


def both_ways(facts):
    return [e for s, r, o, t in facts.tolist() for e in ((s, 2 * r, o, t), (o, 2 * r + 1, s, t))]


@pytest.mark.parametrize("seed", range(3))
def test_the_protocol_agrees_with_a_plain_loop(seed, monkeypatch, tmp_path):
    monkeypatch.setattr("trainers.diffutkg.scoring.evaluation.chunk_size", lambda entities: 3)
    graph = small_events(seed, entities=5, relations=2, a_day=8)
    table = torch.randint(0, 4, (5, 4, 10, 5), generator=torch.manual_seed(seed)).float()
    known, test = both_ways(graph.facts), graph.facts[graph.facts[:, 3] >= 8]
    ranks = {
        name: [] for name in ("all", "raw", "seen", "unseen", "absent_from_training", "subjects")
    }
    for s, r, o, t in both_ways(test):
        scores = table[s, r, t].tolist()
        rivals = {
            e: (scores[e] > scores[o]) + (scores[e] == scores[o]) / 2 for e in range(5) if e != o
        }
        rank = 1 + sum(above for e, above in rivals.items() if (s, r, e, t) not in known)
        first = min(event[3] for event in known if event[:3] == (s, r, o))
        ranks["raw"].append(1 + sum(rivals.values()))
        ranks["all"].append(rank)
        ranks["seen" if first < t else "unseen"].append(rank)
        if first >= 8:
            ranks["absent_from_training"].append(rank)
        if r % 2:
            ranks["subjects"].append(rank)

    scored_steps = []

    def scorer(subjects, relations, now):
        scored_steps.append(now)
        return table[subjects, relations, now]

    queries = Queries(test, 5, Ranks())
    learner = DiffuTKGLearner(
        DiffuTKGSettings.load("default", TINY), store_of(graph, tmp_path), Ranks()
    )
    model = learner.build(0, {}).eval()
    monkeypatch.setattr(
        model,
        "predict",
        lambda context, _, now: Prediction(
            scorer(context.subjects, context.relations, now), *[context.summary[:, 0]] * 2
        ),
    )
    metrics = learner.evaluate(0, model).test.as_json()
    scored_steps.clear()
    queries.rank(scorer)
    questions = {(s, r, t) for s, r, _, t in both_ways(test)}
    assert len(questions) < len(queries)  # Some are repeated.
    assert min(scored_steps.count(8), scored_steps.count(9)) >= 3  # Several chunks to a step.
    for kind, expected in ranks.items():
        found = metrics.get(kind, metrics)
        assert found["queries"] == len(expected)
        assert found["mrr"] == pytest.approx(np.mean(1 / np.array(expected)))
        assert found["hits@3"] == pytest.approx(np.mean(np.array(expected) <= 3))


def test_a_question_with_more_repeats_than_one_slice_gets_every_rank():
    facts = np.array([[0, 0, answer, 0] for answer in range(20)])
    queries = Queries(facts, 20, Ranks())
    ranks = queries.rank(lambda subjects, *_: -torch.arange(20.0).repeat(len(subjects), 1))
    assert ranks[0::2].tolist() == [[answer + 1, 1] for answer in range(20)]


def test_multi_step_scores_a_later_step_without_the_test_events_before_it(tmp_path):
    graph, settings = small_events(a_day=40), DiffuTKGSettings.load("default", TINY)

    def reciprocal_sums(*test_days):
        facts = graph.facts[(graph.facts[:, 3] < 8) | np.isin(graph.facts[:, 3], test_days)]
        store = store_of(replace(graph, facts=facts), tmp_path / str(test_days))
        learner = DiffuTKGLearner(settings, store, Ranks())
        torch.manual_seed(0)
        results = learner.evaluate(0, learner.build(0, {}).eval()).as_json()
        parts = [
            r[key] for key in ("test_multi_step", "test") for r in (results, results["baseline"])
        ]
        return np.array([part["mrr"] * part["queries"] for part in parts])

    apart, together = reciprocal_sums(8) + reciprocal_sums(9), reciprocal_sums(8, 9)
    assert np.isclose(apart, together).tolist() == [True, True, False, False]


def test_the_baseline_prefers_recent_answers_then_partners_then_popular_objects():
    facts = np.array([[0, 0, 1, 0], [0, 0, 2, 8], [0, 1, 3, 9], [6, 0, 4, 9], [0, 0, 5, 10]])
    scores = baseline_scores(
        History(facts, 7, 2, HALF_LIVES), torch.tensor([0]), torch.tensor([0]), 10
    )
    assert scores[0].argsort(descending=True)[:4].tolist() == [2, 1, 3, 4]
    assert scores[0, 5] == 0


def test_icews14_has_the_papers_share_of_unseen_answers(real_data, tmp_path):
    graph = read_benchmark(Folder.at(real_data / "tkg/ICEWS14"))
    settings = DiffuTKGSettings.load("default", TINY | {"prior.learned": False})
    learner = DiffuTKGLearner(settings, store_of(graph, tmp_path), Ranks())
    metrics = learner.evaluate(0, learner.build(0, {}).eval()).baseline.test
    assert metrics.queries == 2 * 7371
    assert round(100 * metrics.unseen.queries / metrics.queries, 2) == 47.63
    assert metrics.mrr > 0.372  # The published recurrence baseline.
