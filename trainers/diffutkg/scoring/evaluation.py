"""The forecasting protocol: both directions, all entities, the time-aware filter."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from cluster.training.ranks import Ranks
from data_service.core.facts import OBJECT, RELATION, SUBJECT, TIME, Facts, row_keys, with_inverses
from data_service.history.index import History
from data_service.tensors.padding import EXACT
from trainers.diffutkg.metrics import SplitMetrics
from trainers.ranking.filtered import KnownAnswers, chunk_size, rank_all, rank_answers
from trainers.ranking.metrics import summarize

Scorer = Callable[[Tensor, Tensor, int], Tensor]
"""From the subjects and relations of one time step, and that step, to [rows, entities] scores."""
Predict = Callable[[Tensor, Tensor, int], Sequence[Tensor]]
"""Likewise, to several tensors with a row for each query."""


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
        keys = np.unique(row_keys(true[:, [SUBJECT, RELATION, TIME]]), return_inverse=True)[1]
        self._questions = torch.from_numpy(keys).to(ranks.device)
        answers = torch.from_numpy(true[:, OBJECT]).to(ranks.device)
        self._known = KnownAnswers(self._questions, answers, history.entity_count)
        # The first query of each question is scored. The others that ask it share those scores.
        _, firsts, question = np.unique(
            keys[: len(directed)], return_index=True, return_inverse=True
        )
        self._first_asker = torch.from_numpy(firsts[question]).to(ranks.device)
        self._chunks = [
            torch.from_numpy(rows).to(ranks.device)
            for rows in _chunks(
                directed[:, TIME], firsts[question], chunk_size(history.entity_count)
            )
        ]

    def rank_of(self, rows: Tensor, scores: Tensor) -> Tensor:
        """[rows, 2]: the raw and the filtered rank of each answer."""
        return rank_answers(scores, self.answers[rows], [self._known.of(self._questions[rows])])

    def measure(self, predict: Predict, judge: Callable[..., Tensor], columns: int) -> Tensor:
        """[queries, columns], from `judge(rows, *prediction)` on rows of one time step."""

        def measure_chunk(rows: Tensor) -> Tensor:
            first_askers = self._first_asker[rows]
            count = int((first_askers == rows).sum())
            firsts = rows[:count]
            asked = firsts[torch.arange(EXACT.rows(count), device=rows.device) % count]
            prediction = predict(
                self.subjects[asked], self.relations[asked], int(self.times[rows[0]])
            )
            found = [judge(firsts, *(part[:count] for part in prediction))]
            for start in range(count, len(rows), len(asked)):
                repeats = slice(start, start + len(asked))
                at = torch.searchsorted(firsts, first_askers[repeats])
                found.append(judge(rows[repeats], *(part[at] for part in prediction)))
            return torch.cat(found)

        return rank_all(self._chunks, measure_chunk, columns, self._ranks)

    def rank(self, scorer: Scorer) -> Tensor:
        return self.measure(lambda *asked: [scorer(*asked)], self.rank_of, 2)

    def metrics(self, scorer: Scorer) -> SplitMetrics:
        return self.summary(self.rank(scorer))

    def summary(self, ranks: Tensor) -> SplitMetrics:
        """Filtered metrics, with the raw ones and those of each kind of query beside them."""
        raw, filtered = ranks.T
        seen = self._occurred(before=self.times)
        asks_subject = self.relations % 2 == 1
        return SplitMetrics(
            **dict(summarize(filtered)),
            raw=summarize(raw),
            seen=summarize(filtered[seen]),
            unseen=summarize(filtered[~seen]),
            absent_from_training=summarize(filtered[~self._occurred(before=self.times[0])]),
            objects=summarize(filtered[~asks_subject]),
            subjects=summarize(filtered[asks_subject]),
        )

    def _occurred(self, before: Tensor) -> Tensor:
        facts = self.subjects, self.relations, self.answers
        return self._history.occurrences(*facts, before).count > 0


def _chunks(times: np.ndarray, first_askers: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Positions of up to `size` questions of one time step: first queries, then repeats."""
    for rows in np.split(np.arange(len(times)), np.flatnonzero(np.diff(times)) + 1):
        is_first = first_askers[rows] == rows
        firsts, repeats = rows[is_first], rows[~is_first]
        for part in np.array_split(firsts, -(-len(firsts) // size)) if len(rows) else ():
            yield np.concatenate([part, repeats[np.isin(first_askers[repeats], part)]])
