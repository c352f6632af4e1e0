"""The few candidates of each query that the prior reads one by one."""

import torch
from torch import Tensor

from data_service.history import History, Past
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
    distinct, own = subjects.unique(return_inverse=True)
    past, entities = history.partners(distinct, now), history.entity_count
    best = best_of_each(past.query, past.counts.decayed.sum(1), most)
    query, at = members(past.query[best], own, 1)
    closest = query * entities + pick(past.entity[best], at)
    keys = torch.cat([closest, answers.query * entities + answers.entity]).unique()
    query, partner = keys // entities, keys % entities

    met = history.pairs(pick(subjects, query), partner, now)
    same = history.occurrences(pick(subjects, query), pick(relations, query), partner, now)
    kept = best_of_each(query, met.decayed.sum(1) + SAME_RELATION * same.decayed.sum(1), most)
    return Past(pick(query, kept), pick(partner, kept), met[kept]), same[kept]


def best_of_each(query: Tensor, relevance: Tensor, most: int) -> Tensor:
    """The ascending positions of each query's `most` most relevant pairs. `query` is sorted."""
    # The bits of a non-negative float32 sort as its value does, so one integer sort is enough.
    order = ((query << 32) - relevance.view(torch.int32)).argsort(stable=True)
    place = torch.arange(len(query), device=query.device) - torch.searchsorted(query, query)
    chosen = torch.zeros_like(query, dtype=torch.bool)
    chosen[order] = place < most
    return chosen.nonzero().squeeze(1)


def clearly_best(values: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The (row, column) of each row's `most` largest positive values, less any tied at the cut.

    Breaking such a tie would depend on the ids, and on the device.
    """
    top, columns = torch.nn.functional.pad(values, (0, 1)).topk(min(most, values.shape[1]) + 1)
    row, rank = (top > top[:, -1:].clamp(min=0)).nonzero().T
    return row, columns[row, rank]
