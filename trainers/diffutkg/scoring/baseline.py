"""The forecast to beat: what happened often and lately will happen again. Nothing is learned."""

import torch
from torch import Tensor

from data_service.history.index import History
from data_service.tensors.ragged import find

HALF_LIVES = (2.0, 14.0, 100.0)
RECENT_EVENTS = 2**16  # Popularity is counted over so many of the latest events.
PARTNER_WEIGHT = 0.05
POPULARITY_WEIGHT = 0.01


def baseline_scores(history: History, subjects: Tensor, relations: Tensor, now: int) -> Tensor:
    """Return [rows, entities] scores. `history` must have been built with HALF_LIVES.

    A score is the decayed count of (s, r, o). Far smaller terms order the other entities: the
    decayed count of (s, any, o), and o's share of the recent (any, r, o).
    """
    scores = _popularity_scores(history, relations, now)
    answers = history.answers(subjects, relations, now)
    scores[answers.query, answers.entity] += answers.counts.weight
    partners = history.partners(subjects, now)
    scores[partners.query, partners.entity] += PARTNER_WEIGHT * partners.counts.weight
    return scores


def _popularity_scores(history: History, relations: Tensor, now: int) -> Tensor:
    recent = history.latest(now, RECENT_EVENTS)
    distinct_relations, query_rows = relations.unique(return_inverse=True)
    event_rows, is_relevant = find(distinct_relations, recent.relations)
    counts = torch.zeros(len(distinct_relations), history.entity_count, device=relations.device)
    counts.index_put_((event_rows, recent.objects), is_relevant.float(), accumulate=True)
    scores = POPULARITY_WEIGHT * counts / counts.sum(1, keepdim=True).clamp(min=1)
    return scores[query_rows]
