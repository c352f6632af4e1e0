"""Fetching rows from the ranks that own them, and sending their gradients back.

A collective costs a fixed time for each peer, which outweighs its bytes. So all the lists of rows
that a step needs travel together: counts, ids, rows and gradients are one all-to-all each.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cluster.training.ranks import Ranks


def fetch_rows(
    ranks: Ranks, tables: Sequence[Tensor], id_lists: Sequence[Tensor], sparse: bool
) -> list[Tensor]:
    """Return each list's rows of its table. Row i is row i // N of the part of rank i mod N."""
    owners = [ids % ranks.count for ids in id_lists]
    asked = torch.stack([_histogram(of_list, ranks.count) for of_list in owners], dim=1)
    one_each = [1] * ranks.count
    # Each is [rank, list]. Reading them is the one time that a step waits for the device.
    asked, served = torch.stack([asked, ranks.all_to_all(asked, one_each, one_each)]).cpu()

    route = _Route(ranks, owners, asked, served)
    wanted = route.to_owners([ids // ranks.count for ids in id_lists])
    rows = [
        functional.embedding(ids.to(table.device), table, sparse=sparse).to(ranks.device)
        for table, ids in zip(tables, wanted, strict=True)
    ]
    trained = [number for number, part in enumerate(rows) if part.requires_grad]
    if not trained:
        return route.to_askers(rows)
    route_back = _Route(ranks, [owners[n] for n in trained], asked[:, trained], served[:, trained])
    return list(_Fetch.apply(route, route_back, trained, *rows))


class _Route:
    """The way of some lists between the ranks that ask for their entries and the owners.

    Within a rank, entries are grouped by list. On the way, they are grouped by the other rank.
    """

    def __init__(self, ranks: Ranks, owners: list[Tensor], asked: Tensor, served: Tensor) -> None:
        self._ranks = ranks
        self._served = served
        self._asked_of_rank, self._served_to_rank = asked.sum(1).tolist(), served.sum(1).tolist()
        self._list_lengths = asked.sum(0).tolist()
        self._by_owner = torch.cat(owners).argsort(stable=True)

    def to_owners(self, lists: Sequence[Tensor]) -> list[Tensor]:
        sent = torch.cat(list(lists)).index_select(0, self._by_owner)
        arrived = self._ranks.all_to_all(sent, self._asked_of_rank, self._served_to_rank)
        pieces = arrived.split(self._served.flatten().tolist())
        return [torch.cat(pieces[number :: len(lists)]) for number in range(len(lists))]

    def to_askers(self, lists: Sequence[Tensor]) -> list[Tensor]:
        pieces = map(Tensor.split, lists, self._served.T.tolist())
        sent = torch.cat([piece for of_rank in zip(*pieces, strict=True) for piece in of_rank])
        arrived = self._ranks.all_to_all(sent, self._served_to_rank, self._asked_of_rank)
        return list(arrived.index_select(0, self._by_owner.argsort()).split(self._list_lengths))


class _Fetch(torch.autograd.Function):
    """Rows go to the ranks that asked. The gradients of the `trained` lists go back."""

    @staticmethod
    def forward(
        ctx: Any, route: _Route, route_back: _Route, trained: list[int], *rows: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.route_back, ctx.trained = route_back, trained
        fetched = route.to_askers(rows)
        ctx.mark_non_differentiable(*(part for n, part in enumerate(fetched) if n not in trained))
        return tuple(fetched)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        returned = ctx.route_back.to_owners([gradients[number] for number in ctx.trained])
        by_list = dict(zip(ctx.trained, returned, strict=True))
        return None, None, None, *map(by_list.get, range(len(gradients)))


def _histogram(values: Tensor, bins: int) -> Tensor:
    """`bincount`, without its wait for the device."""
    return values.new_zeros(bins).index_add_(0, values, torch.ones_like(values))
