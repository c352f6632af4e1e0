"""The forecasting protocol: both directions, all entities, the time-aware filter."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from cluster.ranks import Ranks
from data_service.graph import OBJECT, RELATION, SUBJECT, TIME, Facts, row_keys, with_inverses
from data_service.history import History
from trainers.ranking import KnownAnswers, Metrics, chunk_size, rank_all, rank_answers, summarize

Scorer = Callable[[Tensor, Tensor, int], Tensor]
"""From the subjects and relations of one time step, and that step, to [rows, entities] scores."""


class Queries:
    """(s, r, ?, t) and (o, r⁻¹, ?, t) for each event of a split, in order of time."""

    def __init__(
        self, events: Facts, history: History, ranks: Ranks, all_events: Facts | None = None
    ) -> None:
        """`all_events` are those of the same time steps, if `events` are only some of them."""
        self._history, self._ranks = history, ranks
        directed = with_inverses(events[events[:, TIME].argsort(kind="stable")])
        columns = torch.from_numpy(directed).T.to(ranks.device, torch.int64).contiguous()
        self.subjects, self.relations, self.answers, self.times = columns
        true = (
            directed
            if all_events is None
            else np.concatenate([directed, with_inverses(all_events)])
        )
        keys = torch.from_numpy(row_keys(true[:, [SUBJECT, RELATION, TIME]])).to(ranks.device)
        self._questions = keys.unique(return_inverse=True)[1]
        answers = torch.from_numpy(true[:, OBJECT]).to(ranks.device)
        self._known = KnownAnswers(self._questions, answers, history.entity_count)
        sizes = self.times.unique_consecutive(return_counts=True)[1].tolist()
        steps = torch.arange(len(directed), device=ranks.device).split(sizes)
        self._chunks = [c for step in steps for c in step.split(chunk_size(history.entity_count))]

    def asked(self, rows: Tensor) -> tuple[Tensor, Tensor, int]:
        return self.subjects[rows], self.relations[rows], int(self.times[rows[0]])

    def rank_of(self, scores: Tensor, rows: Tensor) -> Tensor:
        """[rows, 2]: the raw and the filtered rank of each answer."""
        return rank_answers(scores, self.answers[rows], [self._known.of(self._questions[rows])])

    def measure(self, of_rows: Callable[[Tensor], Tensor], columns: int) -> Tensor:
        """[queries, columns], from calls that each get rows of one time step."""
        return rank_all(self._chunks, of_rows, columns, self._ranks)

    def rank(self, scorer: Scorer) -> Tensor:
        return self.measure(lambda rows: self.rank_of(scorer(*self.asked(rows)), rows), 2)

    def metrics(self, scorer: Scorer) -> Metrics:
        return self.summary(self.rank(scorer))

    def summary(self, ranks: Tensor) -> Metrics:
        """Filtered metrics, with the raw ones and those of each kind of query beside them."""
        raw, filtered = ranks.T
        seen = torch.cat([self._occurred(rows, int(self.times[rows[0]])) for rows in self._chunks])
        kinds = {
            "seen": seen,
            "unseen": ~seen,
            "absent_from_training": ~self._occurred(slice(None), int(self.times[0])),
            "objects": self.relations % 2 == 0,
            "subjects": self.relations % 2 == 1,
        }
        by_kind = {name: summarize(filtered[chosen]) for name, chosen in kinds.items()}
        return {**summarize(filtered), "raw": summarize(raw), **by_kind}

    def _occurred(self, rows: Tensor | slice, before: int) -> Tensor:
        facts = self.subjects[rows], self.relations[rows], self.answers[rows]
        return self._history.occurrences(*facts, before).count > 0
