"""The few candidates of each query that the prior reads one by one."""

import torch
from torch import Tensor
from torch.nn import functional

from data_service.history.index import PairCounts
from data_service.tensors.padding import Padding, Subset
from data_service.tensors.ragged import take, take_or
from trainers.diffutkg.features.candidates import Candidates
from trainers.diffutkg.features.propagation import Propagation

SAME_RELATION = 4.0
"""How much more an event counts if its relation is the one that is asked about."""


def relevant_partners(
    partners: PairCounts,
    own: Tensor,
    answers: PairCounts,
    entities: int,
    most: int,
    padding: Padding,
) -> Tensor:
    """[queries, most]: each query's most relevant past partners, as positions in `partners`.

    `partners` are those of the distinct subjects, and `own` is each query's subject among them.
    A hub has thousands of partners and many queries. Its closest partners are found once;
    any other can only get ahead of them by having answered the query's own relation.
    """
    queries, none = len(own), len(partners.query)
    closeness = partners.counts.weight
    closest = take(best_of_each(partners.query, closeness, queries, most), own)
    answered = torch.searchsorted(
        partners.query * entities + partners.entity,
        take_or(own, answers.query, queries) * entities + answers.entity,
    )
    # A pair's key sorts by query and then by entity. A close answer has two entries, but one key.
    stride, rows = none + 1, torch.arange(queries, device=own.device)[:, None]
    close_keys = (rows * stride + closest).masked_fill_(closest == none, queries * stride)
    answer_keys = (answers.query * stride + answered).clamp_(max=queries * stride)
    keys, pair = padding.distinct(torch.cat([answer_keys, close_keys.flatten()]), queries * stride)
    query = keys // stride
    at = keys - query * stride

    bonus = closeness.new_zeros(len(keys) + 1)
    bonus.scatter_(0, pair[: len(answered)], SAME_RELATION * answers.counts.weight)
    relevance = take(closeness, at) + bonus[:-1]
    return take_or(at, best_of_each(query, relevance, queries, most), none)


def best_of_each(query: Tensor, relevance: Tensor, queries: int, most: int) -> Tensor:
    """[queries, most]: the positions of each query's most relevant pairs, then padding.

    `query` is sorted. Of equally relevant pairs, the earlier one is taken.
    """
    # The bits of a non-negative float32 sort as its value does, so one integer sort is enough.
    order = (((query + 1) << 31) - relevance.view(torch.int32) - 1).argsort(stable=True)
    return _first_of_each(query, order, queries, most, none=len(query))


def prospects(
    spreads: Propagation,
    candidates: Candidates,
    busiest: Subset,
    excluded: Tensor,
    most: int,
    padding: Padding,
) -> Tensor:
    """[queries, most]: the busy entities that the spreads favour, but for a query's `excluded`."""
    nobody = len(busiest.place) - 1
    entities = functional.pad(busiest.ids, (0, 1), value=nobody)
    promise = spreads.total(take(candidates.place, entities)).T.contiguous()
    promise.scatter_(1, take(busiest.place, excluded), 0)
    is_best = is_clearly_best(promise, most).flatten()
    cells = padding.positions(is_best, bound=len(promise) * most)
    best = take(entities, cells % len(entities))
    return _first_of_each(cells // len(entities), best, len(promise), most, none=nobody)


def is_clearly_best(values: Tensor, most: int) -> Tensor:
    """Which are each row's `most` largest positive values, less any that are tied at the cut.

    Breaking such a tie would depend on the ids, and on the device.
    """
    if most >= values.shape[1]:
        return values > 0
    return values > values.topk(most + 1, sorted=False).values.amin(1, keepdim=True)


def _first_of_each(query: Tensor, values: Tensor, queries: int, most: int, none: int) -> Tensor:
    """[queries, most]: each query's first values, filled up with `none`. `query` is sorted."""
    starts = torch.searchsorted(query, torch.arange(queries + 1, device=query.device))[:, None]
    at = starts[:-1] + torch.arange(most, device=query.device)
    return take_or(values, at.masked_fill_(at >= starts[1:], len(query)), none)
