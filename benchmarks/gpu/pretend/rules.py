"""What CUDA refuses, where it makes the host wait, and what it does in no fixed order."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from benchmarks.gpu.pretend.tensor import DEVICE, DeviceTensor

# The host needs their result, or the size of it, before it can go on.
READ_BACK = {
    *("_local_scalar_dense", "is_nonzero", "equal", "allclose", "nonzero", "masked_select"),
    *("bincount", "_unique2", "unique_dim", "unique_consecutive", "_coalesce", "_to_sparse"),
}
COPIES = {"_to_copy", "copy_"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
FILLS = {"fill_", "masked_fill", "masked_fill_", "index_fill_", "where"}
SCATTERS = {"index_add", "index_add_", "scatter", "scatter_", "scatter_add", "scatter_add_"}


class DeviceError(RuntimeError):
    """CUDA or NCCL would refuse this."""


@dataclass(frozen=True)
class Call:
    """One operation, as the dispatcher gives it."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return self.op.overloadpacket.__name__

    @cached_property
    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in tree_leaves((self.args, self.kwargs)) if isinstance(leaf, Tensor)]

    @property
    def reads_device(self) -> bool:
        return any(map(_is_on_device, self.tensors))

    @property
    def result_is_on_device(self) -> bool:
        if self.name == "copy_":
            return _is_on_device(self.args[0])
        asked = self.kwargs.get("device")
        return asked.type == DEVICE.type if asked else self.reads_device

    @property
    def launches_kernel(self) -> bool:
        only_memory = "empty" in self.name or self.name in ("_unsafe_view", "_nnz", "set_")
        return not (self.op.is_view or only_memory)

    @property
    def signature(self) -> tuple[Any, ...]:
        """What a CUDA graph would fix: the name, the tensors' shapes, and the host's numbers."""

        def fixed(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            return value.shape if _is_on_device(value) or self.name in COPIES else value.tolist()

        return self.name, *(str(fixed(leaf)) for leaf in tree_leaves((self.args, self.kwargs)))

    def refusal(self) -> str | None:
        on_host = [tensor for tensor in self.tensors if not _is_on_device(tensor)]
        if self.op.namespace == "c10d":
            return "NCCL takes no CPU tensor" if on_host and self.name != "barrier" else None
        asked = self.kwargs.get("device")
        if asked and asked.type == DEVICE.type and asked.index not in (None, DEVICE.index):
            return f"{asked} is not this worker's device"
        if self.result_is_on_device and self.kwargs.get("generator"):
            return "a CPU's generator cannot fill a GPU's tensor"
        if self.reads_device and on_host and not self._may_take(on_host):
            return "tensors of the CPU and the GPU meet"
        return None

    def wait(self) -> str | None:
        """Why the host would wait for the device, if it would."""
        if self.name in COPIES:
            source = self.args[self.name == "copy_"]
            is_asynchronous = self.kwargs.get("non_blocking") or True in self.args[2:]
            crosses = _is_on_device(source) != self.result_is_on_device and source.numel()
            return "a blocking copy" if crosses and not is_asynchronous else None
        if self.name in INDEXING:
            indices = [index for index in self.args[1] if index is not None]
            if any(index.dtype == torch.bool for index in indices):
                return "indexing by a mask"
            return None if all(map(_is_on_device, indices)) else "indices from the host"
        is_unsized = self.name == "repeat_interleave" and self.kwargs.get("output_size") is None
        return self.name if is_unsized or self.name in READ_BACK else None

    def _may_take(self, on_host: list[Tensor]) -> bool:
        if self.name in COPIES or self.name == "_has_compatible_shallow_copy_type":
            return True
        if self.name in INDEXING:  # Indices are copied over, and a single value is passed along.
            values = self.args[2:3]
            return _is_on_device(self.args[0]) and all(
                _is_on_device(v) or not v.dim() for v in values
            )
        # Element-wise kernels take a CPU tensor of no dimensions as a number, but cannot write it.
        is_elementwise = torch.Tag.pointwise in self.op.tags or self.name.startswith("_foreach")
        writes_host = self.op._schema.is_mutable and any(self.args[0] is t for t in on_host)
        are_numbers = not any(tensor.dim() for tensor in on_host)
        return (is_elementwise or self.name in FILLS) and are_numbers and not writes_host


def in_any_order(name: str, args: tuple[Any, ...], chance: torch.Generator) -> tuple[Any, ...]:
    """The same scatter with its entries shuffled, as a GPU's threads may come in any order."""
    if name not in SCATTERS or not isinstance(args[3], Tensor):
        return args
    target, dim, index, source, *rest = args
    order = torch.randperm(index.shape[0 if "index" in name else dim], generator=chance)
    index = index.index_select(0 if "index" in name else dim, order)
    return target, dim, index, source.index_select(dim, order), *rest


def _is_on_device(tensor: Tensor) -> bool:
    return isinstance(tensor, DeviceTensor)
