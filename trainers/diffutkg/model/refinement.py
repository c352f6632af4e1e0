"""The paper's fixed prior, which adjusts the scores by past frequencies at inference (Eq. 12)."""

import torch
from torch import Tensor

from data_service.history.index import PairCounts


def refine(logits: Tensor, answers: PairCounts, confidence: Tensor, strength: float) -> Tensor:
    """Raise seen answers by λ·softmax(their counts) and lower all others by λ, times `confidence`.

    `logits` is [rows, entities], `confidence` is [rows], and `strength` is λ.
    """
    query = answers.query
    counts = answers.counts.count.float()
    row_strength = strength * confidence
    # A softmax over each query's own answers, which lie in one flat list.
    max_counts = torch.zeros_like(row_strength).scatter_reduce_(0, query, counts, "amax")
    odds = (counts - max_counts[query]).exp()
    shares = odds / torch.zeros_like(row_strength).index_add_(0, query, odds)[query]

    refined = logits - row_strength[:, None]
    refined[query, answers.entity] = logits[query, answers.entity] + row_strength[query] * shares
    return refined
