"""How a pair's past events count as evidence for the query's relation."""

import torch
from torch import Tensor, nn

from data_service.tensors.ragged import take
from trainers.diffutkg.features.pair_history import AGE_BUCKETS, PairHistory


class Rules(nn.Module):
    """Temporal rules "(s, body, o) at some age implies (s, head, o) now", in low-rank form."""

    def __init__(self, relations: int, width: int) -> None:
        super().__init__()
        self.body = nn.Parameter(0.3 * torch.randn(relations, width))
        self.head = nn.Parameter(0.5 + 0.3 * torch.randn(relations, width))
        # An event's age scales its relation's `body` by `fading`, and shifts it by `age`.
        self.fading = nn.Parameter(torch.full((AGE_BUCKETS, width), 0.5))
        self.age = nn.Parameter(0.1 * torch.randn(AGE_BUCKETS, width))

    def forward(self, meetings: PairHistory, relations: Tensor, gate: Tensor) -> Tensor:
        """Return [rows, slots, width] evidence, for [rows] relations and a [rows, width] gate."""
        # [relations × AGE_BUCKETS, width], in the order of the columns of `meetings.events`.
        event_embeddings = (self.body[:, None] * self.fading + self.age).flatten(0, 1)
        bodies = take(meetings.events @ event_embeddings, meetings.pair)
        return bodies * (gate + take(self.head, relations))[:, None]
