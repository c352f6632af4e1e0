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


def largest(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`values.topk(k)`, for a float32 matrix. Which of equal values are taken is arbitrary."""
    if not values.is_cpu:
        return values.topk(k)
    columns = torch.from_numpy(np.argpartition(values.numpy(), -k)[:, -k:])
    best, order = values.gather(1, columns).sort(descending=True)
    return best, columns.gather(1, order)
