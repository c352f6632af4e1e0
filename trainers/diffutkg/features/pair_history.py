"""The last events between a subject and each shortlisted candidate: `prior.meetings` of them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from data_service.history.counts import Counts, Step
from data_service.history.index import History
from data_service.tensors.padding import Padding
from data_service.tensors.ragged import take_or
from trainers.diffutkg.features.sparse import SparseMatrix

AGE_LIMITS = (1, 2, 4, 8, 16, 48, 160)  # The oldest age in each bucket but the last, in steps.
AGE_BUCKETS = len(AGE_LIMITS) + 1


@dataclass(frozen=True)
class PairHistory:
    """A bag of (relation, age) for each distinct (subject, candidate) pair.

    Queries with one subject share most of their candidates, so each pair is read only once.
    """

    pair: Tensor  # [rows, slots]: a row of `events`, or `pairs` if the two have never met
    events: SparseMatrix  # [pairs, relations × AGE_BUCKETS]; each of a pair's n events weighs 1/√n


class PairHistoryReader:
    """Finds the last `limit` events of pairs."""

    def __init__(self, history: History, limit: int) -> None:
        self._history = history
        self._limit = limit
        self._age_limits = torch.tensor(AGE_LIMITS, device=history.half_lives.device)

    def __call__(
        self, subjects: Tensor, pair_counts: Counts, now: Step, padding: Padding, for_training: bool
    ) -> SparseMatrix:
        """Return `PairHistory.events` for the pairs that have these subjects and counts."""
        pair, events = self._history.last_meetings(subjects, pair_counts, self._limit, padding)
        first_columns = events.relations * AGE_BUCKETS
        columns = first_columns + torch.bucketize(now - events.times, self._age_limits)
        weights = take_or(pair_counts.count.clamp(1, self._limit).rsqrt(), pair, 0)
        matrix = SparseMatrix.of(pair, columns, weights, len(subjects), padding)
        if not for_training:
            return matrix
        return matrix.with_transposed(pair, self._history.relation_count * AGE_BUCKETS, padding)
