"""The part of the history's lookups that depends on the time step, and not on the queries."""

import torch
from torch import Tensor

from data_service.history.counts import Counts, Step
from data_service.history.index import History
from data_service.tensors.padding import Padding, Subset
from data_service.tensors.ragged import segment_sum
from trainers.diffutkg.features.candidates import Candidates
from trainers.diffutkg.features.names import NameWords
from trainers.diffutkg.features.paths import PathGraph
from trainers.diffutkg.features.propagation import MIDDLE, RecentGraph
from trainers.diffutkg.features.shortlist import strict_top_k_mask
from trainers.diffutkg.settings import PriorSettings

BUSIEST = 1024  # Prospects come from this many entities, which are then always candidates.
COUNT_FEATURES = 5  # The count, three decayed counts and the recency.


class TimeStep:
    """What all queries of one time step share.

    `activity` and `graph` keep their first result, so they must always get the same candidates.
    """

    def __init__(
        self,
        history: History,
        words: NameWords,
        now: Step,
        settings: PriorSettings,
        padding: Padding,
    ) -> None:
        self.now = now
        self.padding = padding
        self._history = history
        self._words = words
        self._recent = history.latest(now, settings.recent_events, padding)
        # [2, events]: each event's weight under the short and the middle half-life.
        self._decay = torch.exp2((self._recent.times - now) / history.half_lives[:2, None])
        totals = segment_sum(self._recent.objects, self._decay[MIDDLE], history.entity_count)
        self.busiest = Subset.where(strict_top_k_mask(totals[None], BUSIEST)[0], padding, BUSIEST)
        self.paths = None
        if settings.path_events:
            self.paths = PathGraph(history, words, now, settings.path_events, padding)
        self._activity: Tensor | None = None
        self._graph: RecentGraph | None = None

    def activity(self, candidates: Candidates) -> Tensor:
        """Return the [candidates, COUNT_FEATURES] features of all of each candidate's events."""
        if self._activity is None:
            self._activity = count_features(self._history.activity(candidates.ids, self.now))
        return self._activity

    def graph(self, candidates: Candidates) -> RecentGraph:
        if self._graph is None:
            relations = self._history.relation_count
            self._graph = RecentGraph(
                self._recent, self._decay, relations, candidates, self._words, self.padding
            )
        return self._graph


def count_features(counts: Counts) -> Tensor:
    """Return [n, COUNT_FEATURES] features, which are all 0 for something that never happened."""
    return torch.column_stack([counts.count.log1p(), counts.decayed.log1p(), counts.gap.rsqrt()])
