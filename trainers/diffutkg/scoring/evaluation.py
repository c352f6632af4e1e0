"""The forecasting protocol: both directions, all entities, the time-aware filter.

A *question* is (s, r, ?, t). A *query* is a question with one of its true answers, so several
queries may ask the same question. The first of them is scored, and the *repeats* share its scores.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from cluster.training.ranks import Ranks
from data_service.core.facts import OBJECT, RELATION, SUBJECT, TIME, Facts, row_keys, with_inverses
from data_service.tensors.padding import EXACT
from trainers.diffutkg.metrics import SplitMetrics
from trainers.ranking.filtered import KnownAnswers, chunk_size, rank_all, rank_answers
from trainers.ranking.metrics import summarize

Scorer = Callable[[Tensor, Tensor, int], Tensor]
"""Takes the subjects and relations of one time step, and that step. Returns [rows, entities]."""
Predict = Callable[[Tensor, Tensor, int], Sequence[Tensor]]
"""Takes what a `Scorer` does, and returns several tensors that each have a row for each query."""

RAW, FILTERED = RANK_COLUMNS = range(2)


class Queries:
    """The queries (s, r, ?, t) and (o, r⁻¹, ?, t) for each event of a split, in order of time."""

    def __init__(
        self, events: Facts, entities: int, ranks: Ranks, all_events: Facts | None = None
    ) -> None:
        """If `events` are only part of their time steps, give `all_events` for the filter."""
        self._ranks = ranks
        device = ranks.device
        queries = with_inverses(events[events[:, TIME].argsort(kind="stable")])
        columns = torch.from_numpy(queries).T.to(device, torch.int64).contiguous()
        self.subjects, self.relations, self.answers, self.times = columns

        # The queries come first, so a query's position is also its position in `_questions`.
        true_facts = queries
        if all_events is not None:
            true_facts = np.concatenate([queries, with_inverses(all_events)])
        question_keys = row_keys(true_facts[:, [SUBJECT, RELATION, TIME]])
        _, questions = np.unique(question_keys, return_inverse=True)
        self._questions = torch.from_numpy(questions).to(device)
        true_answers = torch.from_numpy(true_facts[:, OBJECT]).to(device)
        self._known = KnownAnswers(self._questions, true_answers, entities)

        first_queries = _first_occurrences(questions[: len(queries)])
        self._first_queries = torch.from_numpy(first_queries).to(device)
        chunks = _chunks(queries[:, TIME], first_queries, chunk_size(entities))
        self._chunks = [torch.from_numpy(rows).to(device) for rows in chunks]

    def __len__(self) -> int:
        return len(self.answers)

    def rank_of(self, rows: Tensor, scores: Tensor) -> Tensor:
        """Return [rows, RANK_COLUMNS]: the raw and the filtered rank of each answer."""
        return rank_answers(scores, self.answers[rows], [self._known.of(self._questions[rows])])

    def measure(
        self, predict: Predict, measure_rows: Callable[..., Tensor], columns: int
    ) -> Tensor:
        """Return [queries, columns] measurements, predicting each question only once.

        `measure_rows(rows, *prediction)` gets the positions of some queries of one time step,
        and their rows of each tensor that `predict` returned.
        """

        def measure_chunk(rows: Tensor) -> Tensor:
            first_queries = self._first_queries[rows]
            question_count = int((first_queries == rows).sum())
            firsts = rows[:question_count]
            # Some are predicted twice, to reach a number of rows that suits matrix products.
            padded_count = EXACT.rows(question_count)
            padded = firsts[torch.arange(padded_count, device=rows.device) % question_count]
            now = int(self.times[rows[0]])
            prediction = predict(self.subjects[padded], self.relations[padded], now)

            measured = [measure_rows(firsts, *(part[:question_count] for part in prediction))]
            # Repeats go in slices, so that their copies never outgrow the prediction itself.
            for start in range(question_count, len(rows), padded_count):
                repeats = slice(start, start + padded_count)
                sources = torch.searchsorted(firsts, first_queries[repeats])
                copies = (part[sources] for part in prediction)
                measured.append(measure_rows(rows[repeats], *copies))
            return torch.cat(measured)

        return rank_all(self._chunks, measure_chunk, columns, self._ranks)

    def rank(self, scorer: Scorer) -> Tensor:
        """Return the [queries, RANK_COLUMNS] ranks that the scorer gives the answers."""

        def predict(subjects: Tensor, relations: Tensor, now: int) -> list[Tensor]:
            return [scorer(subjects, relations, now)]

        return self.measure(predict, self.rank_of, len(RANK_COLUMNS))


def split_metrics(ranks: Tensor, is_seen: np.ndarray, is_earlier: Tensor) -> SplitMetrics:
    """Summarize the filtered ranks, and beside them the raw ones and each group of queries.

    The masks say whether a query's triple occurred before its time step, and before its split.
    """
    raw, filtered = ranks.cpu().T
    seen = torch.from_numpy(is_seen)
    return SplitMetrics(
        **dict(summarize(filtered)),
        raw=summarize(raw),
        seen=summarize(filtered[seen]),
        unseen=summarize(filtered[~seen]),
        absent_from_training=summarize(filtered[~is_earlier.cpu()]),
        objects=summarize(filtered[0::2]),  # Each event's two queries follow each other.
        subjects=summarize(filtered[1::2]),
    )


def _first_occurrences(values: np.ndarray) -> np.ndarray:
    """Return, for each value, the position at which it first occurs."""
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    return firsts[inverse]


def _chunks(times: np.ndarray, first_queries: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Yield the queries of up to `size` questions of one time step: first ones, then repeats."""
    if not len(times):
        return
    step_starts = np.flatnonzero(np.diff(times)) + 1
    for rows in np.split(np.arange(len(times)), step_starts):
        is_first = first_queries[rows] == rows
        firsts, repeats = rows[is_first], rows[~is_first]
        for part in np.array_split(firsts, math.ceil(len(firsts) / size)):
            yield np.concatenate([part, repeats[np.isin(first_queries[repeats], part)]])
