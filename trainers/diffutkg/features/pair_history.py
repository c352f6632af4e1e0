"""What a subject and a candidate last did to each other, as evidence for the relation asked."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from data_service.history.counts import Counts, Step
from data_service.history.index import History
from data_service.tensors.padding import Padding
from data_service.tensors.ragged import take, take_or
from trainers.diffutkg.features.sparse import SparseMatrix

AGES = 8  # 1, 2, up to 4, 8, 16, 48 and 160 steps, and more.
OLDEST = (1, 2, 4, 8, 16, 48, 160)


@dataclass(frozen=True)
class PairHistory:
    """Queries with one subject share most of their candidates, so each pair is read only once."""

    pair: Tensor  # [queries, shortlist]: the row of each (subject, candidate), or the zero row
    events: SparseMatrix  # [pairs, relation × AGES + age]


class PairHistoryReader:
    """Finds the last `most` events of pairs."""

    def __init__(self, history: History, most: int) -> None:
        self._history, self._most = history, most
        self._oldest = torch.tensor(OLDEST, device=history.half_lives.device)

    def __call__(
        self, subjects: Tensor, met: Counts, now: Step, padding: Padding, for_training: bool
    ) -> SparseMatrix:
        """`PairHistory.events`, of the pairs with these subjects and counts."""
        pair, events = self._history.last_meetings(subjects, met, self._most, padding)
        kinds = events.relations * AGES + torch.bucketize(now - events.times, self._oldest)
        weights = take_or(met.count.clamp(1, self._most).rsqrt(), pair, 0)
        matrix = SparseMatrix.of(pair, kinds, weights, len(subjects), padding)
        width = self._history.relation_count * AGES
        return matrix.with_transposed(pair, width, padding) if for_training else matrix


class Rules(nn.Module):
    """Learned rules of low rank: a relation at some age speaks for another one now."""

    def __init__(self, relations: int, width: int) -> None:
        super().__init__()
        self.body = nn.Parameter(0.3 * torch.randn(relations, width))
        self.head = nn.Parameter(0.5 + 0.3 * torch.randn(relations, width))
        self.fading = nn.Parameter(torch.full((AGES, width), 0.5))
        self.age = nn.Parameter(0.1 * torch.randn(AGES, width))

    def forward(self, meetings: PairHistory, relations: Tensor, gate: Tensor) -> Tensor:
        """[queries, shortlist, width]. `relations` and `gate` have a row for each query."""
        kinds = (self.body[:, None] * self.fading + self.age).flatten(0, 1)
        bodies = take(meetings.events @ kinds, meetings.pair)
        return bodies * (gate + take(self.head, relations))[:, None]
