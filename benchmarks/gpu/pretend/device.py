"""Runs every operation of the pretend GPU on the CPU, and keeps a record of them."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, Self
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

from benchmarks.gpu.pretend import autocast
from benchmarks.gpu.pretend.rules import Call, DeviceError, in_any_order
from benchmarks.gpu.pretend.tensor import DEVICE, DeviceTensor

NOT_CALLERS = tuple(str(Path(file).parent) for file in (torch.__file__, __file__))
_AUTOCAST = autocast.register()


@dataclass
class Record:
    operations: list[tuple[Any, ...]] = field(default_factory=list)
    """Each one that would launch a kernel, as `Call.signature` gives it."""
    waits: list[str] = field(default_factory=list)
    """Why and where the host would have waited."""


class PretendGpu(TorchDispatchMode):
    """Within `with PretendGpu()`, torch and DeepSpeed can use `DEVICE`."""

    def __init__(self, seed: int = 0) -> None:
        """`seed` decides the order in which scatters add."""
        super().__init__()
        self._record, self._patches = Record(), ExitStack()
        self._chance = torch.Generator().manual_seed(seed)

    @contextmanager
    def recording(self) -> Iterator[Record]:
        self._record = Record()
        yield self._record
        self._record = Record()

    def __enter__(self) -> Self:
        enter = self._patches.enter_context
        # So that `torch.tensor(..., device=...)` shows its copy.
        torch._C._set_only_lift_cpu_tensors(True)
        self._patches.callback(torch._C._set_only_lift_cpu_tensors, False)
        enter(torch.autograd.set_multithreading_enabled(False))
        # So that `module.to` replaces a parameter, which cannot change its class in place.
        enter(patch("torch._has_compatible_shallow_copy_type", lambda a, b: a.device == b.device))
        enter(self._as_deepspeeds_accelerator())
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._patches.close()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing is compiled here, and skipping would slow every operation.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.prim.device.default:
            return DEVICE
        call = Call(op, args, kwargs or {})
        if refusal := call.refusal():
            raise DeviceError(f"{op} at {_caller()}: {refusal}.")
        if not (call.reads_device or call.result_is_on_device):
            return op(*args, **call.kwargs)
        if cause := call.wait():
            self._wait(cause)
        if call.launches_kernel:
            self._record.operations.append(call.signature)
        return self._compute(call)

    def _compute(self, call: Call) -> Any:
        on_host = {id(t): t.on_host() for t in call.tensors if isinstance(t, DeviceTensor)}

        def to_host(value: Any) -> Any:
            if isinstance(value, torch.device):
                return torch.device("cpu")
            return on_host.get(id(value), value)

        args, kwargs = tree_map(to_host, (call.args, call.kwargs))
        result = call.op(*in_any_order(call.name, args, self._chance), **kwargs)

        written: dict[int, Tensor] = {}
        if call.op._schema.is_mutable or call.op.namespace == "c10d":
            written = {id(to_host(tensor)): tensor for tensor in call.tensors}
            for tensor in written.values():  # An `out=` argument may have been resized.
                if not tensor.is_sparse and (host := to_host(tensor)).shape != tensor.shape:
                    tensor.data = DeviceTensor.of(host)

        def from_host(tensor: Tensor) -> Tensor:
            if id(tensor) in written:
                return written[id(tensor)]
            return DeviceTensor.of(tensor) if call.result_is_on_device else tensor

        return tree_map_only(Tensor, from_host, result)

    def _wait(self, cause: str) -> None:
        self._record.waits.append(f"{cause} at {_caller()}")

    def _as_deepspeeds_accelerator(self) -> Any:
        """DeepSpeed's CPU accelerator, with the answers of a GPU's. gloo stands in for NCCL."""
        from deepspeed import get_accelerator

        def device_name(_: Any, index: int | None = None) -> str:
            return str(DEVICE) if index is None else f"{DEVICE.type}:{index}"

        return patch.multiple(
            type(get_accelerator()),
            device_name=device_name,
            current_device_name=lambda _: str(DEVICE),
            on_accelerator=lambda _, tensor: tensor.device == DEVICE,
            pin_memory=lambda _, tensor, *args, **kwargs: tensor,
            synchronize=lambda *_: self._wait("synchronize"),
            FloatTensor=staticmethod(lambda values: torch.tensor(values, device=DEVICE).float()),
        )


def _caller() -> str:
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(NOT_CALLERS):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
