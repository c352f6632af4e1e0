"""A worker's rank and device, and the collectives that join it to the other workers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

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
    def is_main(self) -> bool:
        return self.rank == 0

    def to_device(self, values: Any) -> Tensor:
        """Copy an array or a number to this rank's device, without making the host wait."""
        tensor = torch.as_tensor(values)
        if self.device.type == "cuda":  # Only a copy from page-locked memory is asynchronous.
            tensor = tensor.pin_memory()
        return tensor.to(self.device, non_blocking=True)

    def share_of(self, work: Sequence[Item]) -> Sequence[Item]:
        """Return this rank's part of `work`. Between them, the ranks get every item once."""
        return work[self.rank :: self.count]

    def all_reduce_sum(self, values: Tensor) -> Tensor:
        """Sum `values` over all ranks, in place. Every rank must call this."""
        if self.count > 1:
            dist.all_reduce(values)
        return values

    def all_reduce_max(self, values: Tensor) -> Tensor:
        """Take the maximum of `values` over all ranks, in place. Every rank must call this."""
        if self.count > 1:
            dist.all_reduce(values, dist.ReduceOp.MAX)
        return values

    def all_to_all(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """Send each rank in turn so many of the rows, and return those that arrive, by rank."""
        arrived = rows.new_empty(sum(received), *rows.shape[1:])
        dist.all_to_all_single(arrived, rows.contiguous(), received, sent)
        return arrived

    def barrier(self) -> None:
        """Wait until every rank has called this."""
        self.all_reduce_sum(torch.zeros(1, device=self.device)).item()
