"""The part of the history's lookups that depends on the time step, and not on the queries."""

import torch
from torch import Tensor

from data_service.history.counts import Counts, Step
from data_service.history.index import History
from data_service.tensors.padding import Padding, Subset
from data_service.tensors.ragged import segment_sum
from trainers.diffutkg.features.candidates import Candidates
from trainers.diffutkg.features.names import NameWords
from trainers.diffutkg.features.propagation import RecentGraph
from trainers.diffutkg.features.shortlist import is_clearly_best

BUSIEST = 1024  # Prospects come from so many entities, which are then always candidates.


class TimeStep:
    """What all queries of one time step share. Each part is made when it is first asked for."""

    def __init__(
        self, history: History, words: NameWords, now: Step, events: int, padding: Padding
    ) -> None:
        self.now, self.padding, self._history, self._words = now, padding, history, words
        self._recent = history.latest(now, events, padding)
        self._freshness = torch.exp2((self._recent.times - now) / history.half_lives[:2, None])
        totals = segment_sum(self._recent.objects, self._freshness[1], history.entity_count)
        self.busiest = Subset.where(is_clearly_best(totals[None], BUSIEST)[0], padding, BUSIEST)
        self._activity: Tensor | None = None
        self._graph: RecentGraph | None = None

    def activity(self, candidates: Candidates) -> Tensor:
        """One time step is only ever asked about one set of candidates."""
        if self._activity is None:
            self._activity = count_features(self._history.activity(candidates.ids, self.now))
        return self._activity

    def graph(self, candidates: Candidates) -> RecentGraph:
        if self._graph is None:
            events = self._recent, self._freshness, self._history.relation_count
            self._graph = RecentGraph(*events, candidates, self._words, self.padding)
        return self._graph


def count_features(counts: Counts) -> Tensor:
    """[n, COUNT_FEATURES], all 0 for something that never happened."""
    return torch.column_stack([counts.count.log1p(), counts.decayed.log1p(), counts.gap.rsqrt()])
