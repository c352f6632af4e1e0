"""Tensors that say they are on another device, while their values lie in the host's memory."""

from typing import Any

import torch
import torch._dynamo  # It inspects torch when it is imported, so it must come before the backend.
from torch import Tensor
from torch.utils import backend_registration
from torch.utils._mode_utils import no_dispatch

INDEX = 3  # Not 0, so that code which takes the first device for granted is found out.


class _Module(backend_registration._DummyBackendModule):
    """What torch finds at `torch.pretend`, in place of `torch.cuda`."""

    def device_count(self) -> int:
        return INDEX + 1

    def current_device(self) -> int:
        return INDEX

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.bfloat16]


backend_registration._setup_privateuseone_for_python_backend("pretend", _Module())
DEVICE = torch.device("pretend", INDEX)


class DeviceTensor(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        if func is torch.ops.prim.device.default:
            return DEVICE
        raise RuntimeError(f"{func} ran on the pretend GPU outside of `with PretendGpu()`.")

    @classmethod
    def of(cls, host: Tensor) -> Tensor:
        """It shares the memory of `host`."""
        tensor = Tensor._make_subclass(
            cls, host, dispatch_device=True, device_for_backend_keys=DEVICE
        )
        # A sparse tensor has no single storage through which to find its values again.
        vars(tensor).update({"sparse_values": host} if host.is_sparse else {})
        return tensor

    def on_host(self) -> Tensor:
        """A plain tensor that shares this one's memory."""
        if self.is_sparse:
            return vars(self)["sparse_values"]
        with no_dispatch():
            layout = self.storage_offset(), self.size(), self.stride()
            host = torch.empty(0, dtype=self.dtype).set_(self.untyped_storage(), *layout)
            return host.conj() if self.is_conj() else host

    def tolist(self) -> Any:
        return self.cpu().tolist()

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if id(self) not in memo:
            memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
            vars(memo[id(self)]).update(vars(self))  # A parameter is marked by an attribute.
        return memo[id(self)]

    def __repr__(self) -> str:  # type: ignore[override]
        return f"{self.detach().cpu()} on {DEVICE}"
