"""Filtered ranks and their metrics."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cluster.common.errors import RunError
from cluster.training.ranks import Ranks
from trainers.ranking.filtered import KnownAnswers, rank_all, rank_answers
from trainers.ranking.metrics import summarize

ENTITIES = 6
entity = st.integers(0, ENTITIES - 1)
score = st.sampled_from([-math.inf, -1.5, 0.0, 1e-3, 2.0, math.inf])  # Few values, many ties.
query = st.tuples(st.integers(0, 3), entity, st.lists(score, min_size=ENTITIES, max_size=ENTITIES))


def plain_rank(scores, answer, removed=()):
    ordered = sorted((s for e, s in enumerate(scores) if e == answer or e not in removed))[::-1]
    places = [place for place, s in enumerate(ordered, 1) if s == scores[answer]]
    return sum(places) / len(places)


@given(st.lists(query, min_size=1, max_size=8), st.lists(st.tuples(st.integers(0, 3), entity)))
def test_ranks_agree_with_sorting(queries, facts):
    questions, answers, scores = map(torch.tensor, zip(*queries, strict=True))
    known = KnownAnswers(*torch.tensor(facts, dtype=torch.int64).view(-1, 2).T, ENTITIES)
    assert rank_answers(scores, answers, [known.of(questions)]).tolist() == [
        [plain_rank(row, answer), plain_rank(row, answer, {e for q, e in facts if q == question})]
        for question, answer, row in queries
    ]


def test_a_constant_model_gets_the_middle_rank():
    assert rank_answers(torch.zeros(1, 9), torch.tensor([0])).tolist() == [[5]]


@pytest.mark.parametrize("broken", [0, 2])
def test_a_nan_score_is_an_error_wherever_it_is(broken):
    scores = torch.zeros(2, 3)
    scores[1, broken] = torch.nan
    with pytest.raises(RunError, match="NaN scores for 1 of 2"):
        rank_all([torch.arange(2)], lambda rows: rank_answers(scores, rows * 0), 1, Ranks())


def test_metrics_of_known_ranks():
    assert summarize(torch.tensor([1, 1.5, 4, 20], dtype=torch.float64)).as_json() == pytest.approx(
        {"mrr": 59 / 120, "hits@1": 0.25, "hits@3": 0.5, "hits@10": 0.75, "queries": 4}
    )
    assert summarize(torch.zeros(0)).mrr is None
