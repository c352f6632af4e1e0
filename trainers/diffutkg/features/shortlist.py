"""The few candidates of each query that the prior reads one by one.

A shortlist holds the subject's `prior.partners` most relevant past partners, and then
`prior.prospects` prospects: other busy entities, to which the query propagates the most weight.
"""

import torch
from torch import Tensor
from torch.nn import functional

from data_service.history.index import PairCounts
from data_service.tensors.padding import Padding, Subset
from data_service.tensors.ragged import take, take_or
from trainers.diffutkg.features.candidates import Candidates
from trainers.diffutkg.features.propagation import Propagation

SAME_RELATION = 4.0
"""How much more an event counts if its relation is the query's."""


def relevant_partners(
    partners: PairCounts,
    subject_of_row: Tensor,
    answers: PairCounts,
    entities: int,
    k: int,
    padding: Padding,
) -> Tensor:
    """Return each query's most relevant past partners, as [rows, k] positions in `partners`.

    `partners` are those of the distinct subjects, among which `subject_of_row` finds each query's.
    Relevance is closeness, the pair's decayed count, plus a bonus for answering the query before.

    A hub has thousands of partners and many queries, so its k closest partners are found once.
    Only the query's past answers can overtake them, so only those two lists are ranked for it.
    """
    rows, no_partner = len(subject_of_row), len(partners.query)
    closeness = partners.counts.weight
    closest = take(top_k_by_query(partners.query, closeness, rows, k), subject_of_row)  # [rows, k]
    answer_partners = torch.searchsorted(  # Every answer is in `partners` too.
        partners.query * entities + partners.entity,
        take_or(subject_of_row, answers.query, rows) * entities + answers.entity,
    )

    # Merge the lists by the key row * stride + partner, so that a close answer is listed once.
    stride = no_partner + 1
    no_key = rows * stride
    row_ids = torch.arange(rows, device=subject_of_row.device)[:, None]
    close_keys = (row_ids * stride + closest).masked_fill_(closest == no_partner, no_key)
    answer_keys = (answers.query * stride + answer_partners).clamp_(max=no_key)
    keys, key_positions = padding.distinct(torch.cat([answer_keys, close_keys.flatten()]), no_key)
    query = keys // stride
    partner = keys - query * stride

    bonus = closeness.new_zeros(len(keys) + 1)
    bonus.scatter_(0, key_positions[: len(answer_keys)], SAME_RELATION * answers.counts.weight)
    relevance = take(closeness, partner) + bonus[:-1]
    return take_or(partner, top_k_by_query(query, relevance, rows, k), no_partner)


def top_k_by_query(query: Tensor, relevance: Tensor, queries: int, k: int) -> Tensor:
    """Return the [queries, k] positions of each query's most relevant entries, then padding.

    `query` is sorted. Of equally relevant entries, the earlier one is taken.
    """
    # The 31 bits of a non-negative float32 sort as its value does. So one integer sort orders the
    # entries by query, and then by falling relevance.
    sort_keys = ((query + 1) << 31) - relevance.view(torch.int32) - 1
    return _first_k_by_query(query, sort_keys.argsort(stable=True), queries, k, fill=len(query))


def prospects(
    propagation: Propagation,
    candidates: Candidates,
    busiest: Subset,
    excluded: Tensor,
    k: int,
    padding: Padding,
) -> Tensor:
    """Return the [rows, k] busy entities with the most propagated weight, then padding.

    `excluded` is [rows, n]: the entities that each query must not get.
    """
    no_entity = len(busiest.place) - 1
    # The extra column takes the exclusions of entities that are not among the busiest.
    entities = functional.pad(busiest.ids, (0, 1), value=no_entity)
    weights = propagation.total(take(candidates.place, entities)).T.contiguous()
    rows, columns = weights.shape
    weights.scatter_(1, take(busiest.place, excluded), 0)
    cells = padding.positions(strict_top_k_mask(weights, k).flatten(), bound=rows * k)
    chosen = take(entities, cells % columns)
    return _first_k_by_query(cells // columns, chosen, rows, k, fill=no_entity)


def strict_top_k_mask(values: Tensor, k: int) -> Tensor:
    """Mark each row's k largest positive values, less any that tie with a value that is left out.

    No value is negative. Breaking such a tie would depend on the ids, and on the device.
    """
    if k >= values.shape[1]:
        return values > 0
    best_left_out = values.topk(k + 1, sorted=False).values.amin(1, keepdim=True)
    return values > best_left_out


def _first_k_by_query(query: Tensor, values: Tensor, queries: int, k: int, fill: int) -> Tensor:
    """Return the [queries, k] first values of each query, then `fill`. `query` is sorted."""
    starts = torch.searchsorted(query, torch.arange(queries + 1, device=query.device))[:, None]
    positions = starts[:-1] + torch.arange(k, device=query.device)
    positions.masked_fill_(positions >= starts[1:], len(query))
    return take_or(values, positions, fill)
