"""Sorting and selecting. On a CPU, NumPy's vector code does these up to ten times as fast."""

import numpy as np
import torch
from torch import Tensor


def sort(keys: Tensor) -> tuple[Tensor, Tensor]:
    """`keys.sort(stable=True)`, for a row of non-negative int64."""
    bits = len(keys).bit_length()
    if not (keys.is_cpu and bits) or int(keys.numpy().max()) >> (63 - bits):
        return keys.sort(stable=True)
    packed = keys << bits | torch.arange(len(keys))  # Each key takes its position along.
    packed.numpy().sort()
    return packed >> bits, packed & (2**bits - 1)


def kth_largest(values: Tensor, k: int) -> Tensor:
    """Of each row of a float32 matrix."""
    if values.is_cpu:
        return torch.from_numpy(np.partition(values.numpy(), -k)[:, -k])
    return values.topk(k).values[:, -1]
