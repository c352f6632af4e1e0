"""Filtered ranks from scores that are computed for one slice of the entities at a time."""

import torch
from torch import Tensor

from data_service.tensors.ragged import find
from trainers.ranking.filtered import Pairs

# Matrix products of different shapes round differently, and that must not decide between equal
# rows. So a score that differs from the answer's by less than this share of it is a tie.
TIE = 2**-18


class RivalCounter:
    """Compares some queries' scores for a slice of the entities with those of their answers.

    An answer's rank is 1 plus its rivals in all slices. As in `rank_answers`, an entity counts 1
    if it scores higher and 1/2 if it ties, and a query with a NaN score has a NaN count.
    """

    def __init__(self, scores: Tensor, ids: Tensor, answers: Tensor, answer_scores: Tensor) -> None:
        """`scores` is [queries, entities], and is overwritten. The entities' `ids` ascend."""
        self._ids = ids
        self._is_broken = scores.amax(1).isnan() | answer_scores.isnan()
        columns, is_here = find(ids, answers[:, None])
        own = torch.where(is_here, scores.gather(1, columns), answer_scores[:, None])
        tolerance = (TIE * own.abs()).clamp(min=torch.finfo(own.dtype).tiny)
        self._signs = scores.sub_(own).div_(tolerance).trunc_().sign_()

    def count(self, candidates: int, true_answers: Pairs) -> Tensor:
        """Count the rivals with ids below `candidates`. `true_answers` has each query's own."""
        ids = self._ids[self._ids < candidates]
        signs = self._signs[:, : len(ids)]
        rivals = (signs.sum(1).double() + len(ids)) / 2
        queries, entities = true_answers
        columns, is_here = find(ids, entities)
        queries, columns = queries[is_here], columns[is_here]
        rivals.index_add_(0, queries, -(signs[queries, columns].double() + 1) / 2)
        return rivals.masked_fill_(self._is_broken, torch.nan)
