"""What a subject and a candidate last did to each other, as evidence for the relation asked."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from data_service.history import History
from data_service.ordering import distinct
from data_service.ragged import pick
from data_service.tally import Counts
from trainers.diffutkg.flow import Flow

AGES = 8  # 1, 2, up to 4, 8, 16, 48 and 160 steps, and more.
OLDEST = (1, 2, 4, 8, 16, 48, 160)


@dataclass(frozen=True)
class Meetings:
    """Queries with one subject share most of their candidates, so each pair is read only once."""

    pair: Tensor  # [P]: for each (query, candidate), its distinct (subject, candidate)
    events: Flow  # [distinct pairs, relation × AGES + age]

    @classmethod
    def of(
        cls, history: History, subjects: Tensor, partners: Tensor, met: Counts, now: int, most: int
    ) -> Self:
        keys, pair = distinct(subjects * history.entity_count + partners)
        places = torch.arange(len(pair), device=pair.device)
        met = met[torch.empty_like(keys).scatter_(0, pair, places)]  # Any of its rows will do.
        owner, events = history.last_meetings(keys // history.entity_count, met, most)
        ages = torch.bucketize(now - events.times, owner.new_tensor(OLDEST))
        weights = pick(met.count.clamp(1, most).rsqrt(), owner)
        return cls(pair, Flow(events.relations * AGES + ages, owner, weights, len(keys)))


class Rules(nn.Module):
    """Learned rules of low rank: a relation at some age speaks for another one now."""

    def __init__(self, relations: int, width: int) -> None:
        super().__init__()
        self.body = nn.Parameter(0.3 * torch.randn(relations, width))
        self.head = nn.Parameter(0.5 + 0.3 * torch.randn(relations, width))
        self.fading = nn.Parameter(torch.full((AGES, width), 0.5))
        self.age = nn.Parameter(0.1 * torch.randn(AGES, width))

    def forward(self, meetings: Meetings, relations: Tensor, gate: Tensor, query: Tensor) -> Tensor:
        """[P, width]. `relations` and `gate` have a row for each query."""
        kinds = torch.addcmul(self.age, self.body[:, None], self.fading).flatten(0, 1)
        bodies = pick(meetings.events(kinds), meetings.pair)
        return bodies * pick(gate + pick(self.head, relations), query)
