"""Embedding tables whose rows are divided between the ranks. See docs/sharding.md.

ZeRO gathers a whole parameter for every step, though a step uses only a few rows of a table. Here
a rank fetches just those rows from their owners, and sends their gradients back.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cluster.training.ranks import Ranks

ROWS_AT_ONCE = 2**15  # Wherever a whole table is drawn, read or written.


@dataclass(frozen=True)
class RowPartition:
    """Row i of each of the `tables` belongs to rank i mod N, where it is row i // N.

    So frequent entities, which have low ids, are spread over the ranks, and a table that grows
    only appends to each rank's part. The default is a process that holds everything.
    """

    ranks: Ranks = Ranks()  # noqa: RUF009 (it is immutable)
    tables: tuple[str, ...] = ()
    """The names of these parameters. Every rank holds all of the others."""

    @property
    def owners(self) -> int:
        return self.ranks.count if self.tables else 1

    def divides(self, key: str) -> bool:
        """Whether a parameter, or its `<parameter>/<moment>`, is divided between several ranks."""
        return self.owners > 1 and key.partition("/")[0] in self.tables

    def own_rows(self, rows: Tensor, first_id: int = 0) -> Tensor:
        """Return this rank's rows among consecutive rows of a whole table."""
        return rows[(self.ranks.rank - first_id) % self.owners :: self.owners]

    def owns(self, ids: Tensor) -> Tensor:
        return ids % self.owners == self.ranks.rank % self.owners

    def normal_rows(self, size: int, width: int, deviation: float) -> Tensor:
        """Draw a table, and return this rank's rows. It is the same on any number of ranks."""
        parts = [torch.zeros(0, width)]
        for start in range(0, size, ROWS_AT_ONCE):
            drawn = torch.randn(min(ROWS_AT_ONCE, size - start), width)
            parts.append(deviation * self.own_rows(drawn, start))
        return torch.cat(parts)

    def routes(self, *id_lists: Tensor) -> list["Route"]:
        """Tell the owners which rows this rank wants, for each list. Every rank must call this."""
        if self.owners == 1:
            # A sparse gradient keeps its ids, and the next step's lookups may overwrite these.
            return [Route(ids.clone()) for ids in id_lists]
        ranks = self.ranks
        owners = [ids % ranks.count for ids in id_lists]
        wanted = torch.stack([_histogram(of_list, ranks.count) for of_list in owners])
        # [asking rank, list, owner]. Reading it is the one time that a step waits for the device.
        counts = ranks.all_gather(wanted[None]).cpu()
        routes = []
        for number, ids in enumerate(id_lists):
            asked = counts[ranks.rank, number].tolist()
            served = counts[:, number, ranks.rank].tolist()
            by_owner = owners[number].argsort(stable=True)
            local_ids = ranks.all_to_all(
                ids.index_select(0, by_owner) // ranks.count, asked, served
            )
            routes.append(Route(local_ids, _Exchange(ranks, asked, served, by_owner)))
        return routes

    def whole_size(self, table: Tensor) -> int:
        """Count a table's rows on all ranks. Every rank must call this."""
        if self.owners == 1:
            return len(table)
        return int(self.ranks.all_reduce_sum(self.ranks.to_device(len(table))))

    def gathered_slices(self, table: Tensor, size: int) -> Iterator[Tensor]:
        """Yield the whole table in slices on rank 0, and empty ones on the others."""
        for start in range(0, size, ROWS_AT_ONCE):
            stop = min(start + ROWS_AT_ONCE, size) if self.ranks.is_main else start
            # Only the rows that are asked for go to the device.
            (route,) = self.routes(torch.arange(start, stop, device=self.ranks.device))
            own = table.index_select(0, route.local_ids.to(table.device))
            yield route.deliver(own.to(self.ranks.device)).cpu()


WHOLE = RowPartition()


@dataclass(frozen=True)
class _Exchange:
    ranks: Ranks
    asked: list[int]
    """How many rows this rank wants of each owner."""
    served: list[int]
    """How many rows each rank wants of this one."""
    by_owner: Tensor
    """The positions of the wanted ids, in the order in which their rows arrive."""


@dataclass(frozen=True)
class Route:
    """The way from the owners to one list of rows. It serves any table that has those ids."""

    local_ids: Tensor
    """The rows of this rank's part that the ranks want."""
    exchange: _Exchange | None = None

    def read(self, table: Tensor, sparse: bool = False) -> Tensor:
        """Return the wanted rows, given this rank's part. Every rank must call this."""
        return self.deliver(functional.embedding(self.local_ids, table, sparse=sparse))

    def read_means(self, table: Tensor, starts: Tensor, sparse: bool = False) -> Tensor:
        """Return the mean of each group of the wanted rows. `starts` are `embedding_bag`'s."""
        if self.exchange is None:
            return functional.embedding_bag(self.local_ids, table, starts, sparse=sparse)
        rows = self.read(table, sparse)
        return functional.embedding_bag(torch.arange(len(rows), device=rows.device), rows, starts)

    def deliver(self, rows: Tensor) -> Tensor:
        """Send a row for each of `local_ids` to the rank that wants it, and return this rank's."""
        return _Deliver.apply(rows, self.exchange) if self.exchange else rows


class _Deliver(torch.autograd.Function):
    """Rows go from their owners to the ranks that asked, and their gradients go back."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, exchange: _Exchange) -> Tensor:
        ctx.exchange = exchange
        received = exchange.ranks.all_to_all(rows, exchange.served, exchange.asked)
        return received.index_select(0, exchange.by_owner.argsort())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        exchange: _Exchange = ctx.exchange
        by_owner = gradient.index_select(0, exchange.by_owner)
        return exchange.ranks.all_to_all(by_owner, exchange.asked, exchange.served), None


def _histogram(values: Tensor, bins: int) -> Tensor:
    """`bincount`, without its wait for the device."""
    return values.new_zeros(bins).index_add_(0, values, torch.ones_like(values))
