"""The prior's terms for entities that a query names directly: its past answers, and its subject."""

import torch
from torch import Tensor, nn

from data_service.tensors.ragged import take, take_or
from trainers.diffutkg.features.context import QueryContext
from trainers.diffutkg.features.time_step import COUNT_FEATURES, count_features

WIDTH = 8


class DirectTerms(nn.Module):
    """A hub's question may have hundreds of current answers, far more than a shortlist holds."""

    def __init__(self, query_width: int) -> None:
        super().__init__()
        self.read_counts = nn.Sequential(nn.Linear(COUNT_FEATURES, WIDTH), nn.SiLU())
        self.gates = nn.Linear(query_width, WIDTH + 1)

    def forward(self, logits: Tensor, queries: Tensor, context: QueryContext) -> Tensor:
        """Add the terms to [candidates, rows] logits. `queries` is [rows, query_width]."""
        answers, place = context.answers, context.candidates.place
        size, rows = logits.shape
        answer_gates, own_terms = self.gates(queries).float().split([WIDTH, 1], dim=1)
        hidden = self.read_counts(count_features(answers.counts))  # [pairs, WIDTH]
        answer_terms = (hidden * take_or(answer_gates, answers.query, 0)).sum(1)

        # An answer that is no candidate, and padding, add 0 to some cell.
        places = take(place, torch.cat([answers.entity, context.subjects]))
        columns = torch.cat([answers.query, torch.arange(rows, device=logits.device)])
        terms = torch.cat([answer_terms, own_terms[:, 0]]) * (places < size)
        cells = (places * rows + columns).clamp(max=size * rows - 1)
        return logits.put_(cells, terms, accumulate=True)
