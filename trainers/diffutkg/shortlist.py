"""The few candidates of each query that the prior reads one by one."""

import torch
from torch import Tensor
from torch.nn import functional

from data_service.history import History, Past
from data_service.ordering import distinct, kth_largest, sort
from data_service.ragged import members, pick
from data_service.tally import Counts

SAME_RELATION = 4.0
"""How much more an event counts if its relation is the one that is asked about."""


def relevant_partners(
    history: History, subjects: Tensor, relations: Tensor, now: int, answers: Past, most: int
) -> tuple[Past, Counts]:
    """Each query's most relevant past partners, with the counts of (s, any, o) and of (s, r, o).

    A hub has thousands of partners and many queries. Its closest partners are found once;
    any other can only get ahead of them by having answered the query's own relation.
    """
    asking, own = distinct(subjects)
    past, entities = history.partners(asking, now), history.entity_count
    closeness = past.counts.weight
    best = best_of_each(past.query, closeness, most)
    asker, at = members(pick(past.query, best), own, 1)
    closest = pick(best, at)  # Like `answered`, these are positions in `past`.
    answered = torch.searchsorted(
        past.query * entities + past.entity, pick(own, answers.query) * entities + answers.entity
    )
    # A pair's key sorts by query and then by entity. A close answer has two entries, but one key.
    query, at = torch.cat([asker, answers.query]), torch.cat([closest, answered])
    keys, pair = distinct(query * entities + pick(past.entity, at))
    query, at = (torch.empty_like(keys).scatter_(0, pair, column) for column in (query, at))
    bonus = SAME_RELATION * answers.counts.weight
    relevance = pick(closeness, at).index_add_(0, pair[len(closest) :], bonus)

    kept = best_of_each(query, relevance, most)
    query, at = pick(query, kept), pick(at, kept)
    partner = pick(past.entity, at)
    same = history.occurrences(pick(subjects, query), pick(relations, query), partner, now)
    return Past(query, partner, past.counts[at]), same


def best_of_each(query: Tensor, relevance: Tensor, most: int) -> Tensor:
    """The ascending positions of each query's `most` most relevant pairs. `query` is sorted."""
    # The bits of a non-negative float32 sort as its value does, so one integer sort is enough.
    _, order = sort(((query + 1) << 31) - relevance.view(torch.int32) - 1)
    # In that order, a pair is among the best unless the one `most` before it has the same query.
    is_best = query != functional.pad(query, (most, 0), value=-1)[: len(query)]
    return torch.empty_like(is_best).scatter_(0, order, is_best).nonzero()[:, 0]


def clearly_best(values: Tensor, most: int) -> tuple[Tensor, ...]:
    """The (row, column) of each row's `most` largest positive values, less any tied at the cut.

    Breaking such a tie would depend on the ids, and on the device.
    """
    cut = kth_largest(values, most + 1)[:, None].clamp(min=0) if most < values.shape[1] else 0
    return (values > cut).nonzero(as_tuple=True)
