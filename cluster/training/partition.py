"""Embedding tables whose rows are divided between the ranks. See docs/sharding.md.

ZeRO gathers a whole parameter for every step, though a step uses only a few rows of a table. Here
a rank fetches just those rows from their owners, and sends their gradients back.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cluster.training.ranks import Ranks
from cluster.training.row_exchange import fetch_rows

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

    def read(self, *reads: tuple[Tensor, Tensor], sparse: bool = False) -> list[Tensor]:
        """Return the rows for each (this rank's part of a table, ids in the whole table).

        Every rank must call this, with the same tables, which must be equally wide.
        """
        if self.owners > 1:
            tables, id_lists = zip(*reads, strict=True)
            return fetch_rows(self.ranks, tables, id_lists, sparse)
        # A sparse gradient keeps its ids, and the next step's lookups may overwrite these.
        return [functional.embedding(ids.clone(), table, sparse=sparse) for table, ids in reads]

    def whole_size(self, table: Tensor) -> int:
        """Count a table's rows on all ranks. Every rank must call this."""
        if self.owners == 1:
            return len(table)
        return int(self.ranks.all_reduce_sum(self.ranks.to_device(len(table))))

    def gathered_slices(self, table: Tensor, size: int) -> Iterator[Tensor]:
        """Yield the whole table in slices on rank 0, and empty ones on the others."""
        for start in range(0, size, ROWS_AT_ONCE):
            stop = min(start + ROWS_AT_ONCE, size) if self.ranks.is_main else start
            (rows,) = self.read((table, torch.arange(start, stop, device=self.ranks.device)))
            yield rows.cpu()


WHOLE = RowPartition()
