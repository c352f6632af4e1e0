"""A worker's place among the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Item = TypeVar("Item")
Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Ranks:
    """This process's rank and device. The default is a process that works alone on the CPU."""

    rank: int = 0
    count: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (a device is immutable)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, work: Sequence[Item]) -> Sequence[Item]:
        """This rank's part of `work`. Between them, the ranks get every item exactly once."""
        return work[self.rank :: self.count]

    def total(self, values: Tensor) -> Tensor:
        """Sum `values` over all ranks, in place. Every rank must call this."""
        if self.count > 1:
            dist.all_reduce(values)
        return values

    def wait(self) -> None:
        """Until every rank has come this far."""
        self.total(torch.zeros(1, device=self.device)).item()
