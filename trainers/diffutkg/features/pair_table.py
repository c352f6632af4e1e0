"""Finding (query, candidate) pairs in a list of the pairs that have met."""

import torch
from torch import Tensor

from data_service.history.index import PairCounts
from data_service.tensors.padding import Subset
from data_service.tensors.ragged import take
from trainers.diffutkg.features.candidates import Candidates


class PairTable:
    """The position of each (row, candidate) in a `PairCounts`. A table is faster than a search."""

    def __init__(
        self, past: PairCounts, query_of_row: Tensor, candidates: Candidates, columns: Subset
    ) -> None:
        """`columns` are the candidates that `past` may name."""
        entries, width = len(past.query), columns.size + 1
        # Padding and entities that are no candidates go to a last row and a last column.
        table = past.query.new_full((len(query_of_row) + 1, width), entries, dtype=torch.int32)
        cells = past.query * width + take(columns.place, take(candidates.place, past.entity))
        positions = torch.arange(entries, dtype=torch.int32, device=table.device)
        table.view(-1).scatter_(0, cells, positions)
        table[:, -1].fill_(entries)
        self._table, self._starts = table.view(-1), query_of_row[:, None] * width
        self._columns = columns

    def __getitem__(self, places: Tensor) -> Tensor:
        """Of [rows, n] places among the candidates. Pairs that have not met get padding."""
        return take(self._table, self._starts + take(self._columns.place, places)).long()
