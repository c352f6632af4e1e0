"""The forecast to beat: what happened often and lately will happen again. Nothing is learned."""

import torch
from torch import Tensor

from data_service.history.index import History
from data_service.tensors.ragged import find

HALF_LIVES = (2.0, 14.0, 100.0)
RECENT_EVENTS = 2**16


def baseline_scores(history: History, subjects: Tensor, relations: Tensor, now: int) -> Tensor:
    """[rows, entities]: decayed counts of (s, r, o); far less, of (s, any, o) and (any, r, o).

    `history` must have been built with HALF_LIVES.
    """
    recent = history.latest(now, RECENT_EVENTS)
    asked, row = relations.unique(return_inverse=True)
    place, is_asked = find(asked, recent.relations)
    popular = torch.zeros(len(asked), history.entity_count, device=subjects.device)
    popular.index_put_((place, recent.objects), is_asked.float(), accumulate=True)
    scores = (0.01 * popular / popular.sum(1, keepdim=True).clamp(min=1))[row]
    for weight, past in (
        (1.0, history.answers(subjects, relations, now)),
        (0.05, history.partners(subjects, now)),
    ):
        scores[past.query, past.entity] += weight * past.counts.weight
    return scores
