"""One of CLKGE's two embedding tables."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cluster.training.partition import RowPartition
from trainers.clkge.settings import CLKGESettings
from trainers.ops.retention import DriftEnergy, EnergyRetention
from trainers.ops.transfer import TransferNetwork


class FactRows(NamedTuple):
    """The rows of some directed facts, each [..., width]."""

    heads: Tensor
    relations: Tensor
    tails: Tensor


class StepRows(NamedTuple):
    """All that a step reads of one table."""

    current: Tensor
    """[touched rows, width]"""
    previous: Tensor | None
    """The same rows as the last snapshot left them, if there was one and a loss needs them."""
    samples: FactRows | None
    """Those of `TouchedRows.reconstruction_samples`, if the table has a g."""


class EmbeddingTable(nn.Module):
    """The rows of the entities or of the directed relations, with their g and their energy.

    Of `rows` and `previous`, a rank holds its part under the partition.
    """

    counts: Tensor
    """How many training facts each row has learned, those of this snapshot included."""
    previous: Tensor | None
    """The rows as the last snapshot left them. There are fewer if the table has grown since."""
    previous_size: int = 0

    def __init__(self, settings: CLKGESettings, size: int, partition: RowPartition) -> None:
        super().__init__()
        width, retention = settings.model.width, settings.retention
        self._partition = partition
        self.rows = nn.Parameter(partition.normal_rows(size, width, settings.model.initial_scale))
        self.register_buffer("counts", torch.zeros(size))
        self.register_buffer("previous", None, persistent=False)
        self.network = None
        if settings.transfer.network:
            self.network = TransferNetwork(width, settings.transfer.width or width)
        self.energy: DriftEnergy | EnergyRetention | None = None
        langevin = retention.langevin_steps, retention.langevin_step_size
        if retention.energy and retention.drift:
            self.energy = DriftEnergy(width, *langevin, retention.tilt)
        elif retention.energy:
            self.energy = EnergyRetention(width, *langevin)

    def previous_at(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Say where the rows are as the last snapshot left them. New ones get arbitrary others."""
        assert self.previous is not None
        return self.previous, ids % self.previous_size

    def held_rows(self, ids: Tensor) -> Tensor:
        """Return rows that this rank holds itself."""
        return self.rows.index_select(0, ids // self._partition.owners)
