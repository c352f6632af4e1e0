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
        self, pairs: PairCounts, query_of_row: Tensor, candidates: Candidates, columns: Subset
    ) -> None:
        """`columns` holds the places of all candidates that `pairs` may name."""
        pair_count = len(pairs.query)
        # Padding, and entities that are not candidates, go to an extra row and an extra column.
        height, width = len(query_of_row) + 1, columns.size + 1
        table = pairs.query.new_full((height, width), pair_count, dtype=torch.int32)
        cells = pairs.query * width + take(columns.place, take(candidates.place, pairs.entity))
        positions = torch.arange(pair_count, dtype=torch.int32, device=table.device)
        table.view(-1).scatter_(0, cells, positions)
        table[:, -1].fill_(pair_count)
        self._cells = table.view(-1)
        self._row_starts = query_of_row[:, None] * width  # [rows, 1]
        self._columns = columns

    def __getitem__(self, places: Tensor) -> Tensor:
        """Look up [rows, n] places among the candidates. Pairs that have not met get padding."""
        return take(self._cells, self._row_starts + take(self._columns.place, places)).long()
