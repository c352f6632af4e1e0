"""The rows of an embedding table that one step reads and writes, and what it knows about them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from data_service.tensors.padding import Padding
from data_service.tensors.ragged import segment_sum, take
from trainers.ops import randomness

# In each step, the transfer network g reconstructs so many rows, each from so many of its facts.
RECONSTRUCTED_ROWS = 16
FACTS_PER_ROW = 8


@dataclass(frozen=True)
class TouchedRows:
    """The rows of one table that a batch uses. Ranks that share the batch have the same ones.

    Padding repeats the table's last row, with no uses and no retention.
    """

    ids: Tensor
    """[rows], ascending."""
    uses: Tensor
    """[rows]: how often a query uses the row, on average over the whole batch."""
    retention: Tensor
    """[rows]: how firmly the row is held: in proportion to the facts that it has learned."""
    is_old: Tensor
    """[rows]: whether an earlier snapshot trained the row."""
    old_positions: Tensor
    """Where `is_old` is true. Padding is `len(ids)`."""
    step_key: Tensor
    """The key of this step's random numbers."""
    reconstruction_samples: Tensor
    """[RECONSTRUCTED_ROWS, FACTS_PER_ROW, 3]: facts, grouped by the row that they are about."""


class FactsByRow:
    """Directed facts, grouped by the table row that one of their columns names."""

    def __init__(self, facts: Tensor, column: int) -> None:
        self._facts = facts[facts[:, column].argsort(stable=True)]
        _, self._sizes = self._facts[:, column].unique_consecutive(return_counts=True)
        self._starts = self._sizes.cumsum(0) - self._sizes

    def sample(self, key: Tensor) -> Tensor:
        """Draw RECONSTRUCTED_ROWS groups and FACTS_PER_ROW facts of each, with replacement."""
        if not len(self._facts):
            return self._facts.new_zeros(0, FACTS_PER_ROW, 3)
        groups = randomness.integers(randomness.key_of(key), RECONSTRUCTED_ROWS, len(self._sizes))
        fractions = randomness.uniform(randomness.key_of(key, groups), FACTS_PER_ROW).double()
        offsets = (fractions * self._sizes[groups, None]).long()
        return self._facts[self._starts[groups, None] + offsets]


@dataclass(frozen=True)
class TableStatistics:
    """What stays fixed about one table's rows while a snapshot is trained."""

    counts: Tensor
    """How many training facts of earlier snapshots each row has learned."""
    touch_chances: Tensor
    """The chance that a step touches each row. Dividing by it makes a sum over the touched rows
    an unbiased estimate of the sum over all."""
    query_count: int
    """Of the snapshot. Its retention is divided among them, so that an epoch applies it once."""
    facts: FactsByRow
    uses_per_query: int

    def touched(
        self, used: Tensor, query_shares: Tensor, drawn: Tensor, step_key: Tensor, padding: Padding
    ) -> tuple[Tensor, TouchedRows]:
        """Collect the rows that the queries use and those that were `drawn` as negatives.

        `used` and `query_shares` have one entry for each query of the whole batch. The first
        result is `TouchedRows.ids` with the table's size as padding, which suits `searchsorted`.
        """
        size = len(self.counts)
        padded_ids, positions = padding.distinct(torch.cat([used, drawn]), none=size)
        padded_ids = padded_ids[:size]
        ids = padded_ids.clamp(max=size - 1)
        uses = self.uses_per_query * segment_sum(positions[: len(used)], query_shares, len(ids))
        counts = take(self.counts, ids) * (padded_ids < size)
        is_old = counts > 0
        retention = torch.where(
            is_old, counts / (self.query_count * take(self.touch_chances, ids)), 0
        )
        return padded_ids, TouchedRows(
            ids=ids,
            uses=uses,
            retention=retention,
            is_old=is_old,
            old_positions=padding.positions(is_old),
            step_key=step_key,
            reconstruction_samples=self.facts.sample(step_key),
        )
