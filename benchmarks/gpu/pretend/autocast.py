"""CUDA's autocast for the pretend GPU. A CPU's casts other operations, and would hide a clash."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

KEY = "AutocastPrivateUse1"
POLICIES = ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE")
CAST = (torch.float32, torch.bfloat16)


def register() -> list[torch.library.Library]:
    """The kernels last as long as what is returned."""
    others, listed = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, KEY)
    for policy, op in _listed_operations():
        listed.impl(op, partial(_run, policy, op), KEY)
    return [others, listed]


def _listed_operations() -> Iterator[tuple[str, Any]]:
    """Torch's C++ header has a macro for each policy, of `_(name)` or `_(name, overload)`."""
    header = Path(torch.__file__).with_name("include") / "ATen/autocast_mode.h"
    macros = dict(re.findall(r"#define AT_FORALL_(\w+)\(_\)((?:.*\\\n)+.*)", header.read_text()))
    for policy in POLICIES:
        for entry in re.findall(r"\b_\((.+?)\)", macros[policy]):
            name, _, overload = entry.partition(", ")
            yield policy, getattr(getattr(torch.ops.aten, name), overload or "default")


def _run(policy: str, op: Any, *args: Any, **kwargs: Any) -> Any:
    leaves = tree_leaves((args, kwargs))
    if policy == "FP32_SET_OPT_DTYPE" and any(isinstance(leaf, torch.dtype) for leaf in leaves):
        dtype = None  # The caller has chosen.
    elif policy == "PROMOTE":
        is_wide = any(isinstance(leaf, Tensor) and leaf.dtype == torch.float32 for leaf in leaves)
        dtype = torch.float32 if is_wide else None
    else:
        dtype = torch.bfloat16 if policy == "LOWER_PRECISION_FP" else torch.float32

    def cast(tensor: Tensor) -> Tensor:
        return tensor.to(dtype) if dtype and tensor.dtype in CAST and not tensor.is_cpu else tensor

    with torch._C._ExcludeDispatchKeyGuard(
        torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, KEY))
    ):
        args, kwargs = tree_map_only(Tensor, cast, (args, kwargs))
        return op(*args, **kwargs)
