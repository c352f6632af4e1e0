"""Random numbers that are a function of a key, not of what was drawn before.

A row's noise is then the same in any batch, on any rank and device, and after a resume.
"""

import math
from typing import Any, TypeVar

import torch
from torch import Tensor

MASK = 2**32 - 1
GOLDEN_RATIO = 0x9E3779B9  # Added before hashing, because the hash maps 0 to 0.
Bits = TypeVar("Bits", Tensor, int)


def key_of(*parts: Tensor | int) -> Tensor:
    """Hash several integers, or tensors of them that broadcast, into 32-bit keys."""
    key: Any = 0  # Python mixes plain integers far faster than torch mixes one.
    for part in parts:
        key = _mix((key + GOLDEN_RATIO + part) & MASK)
    return torch.as_tensor(key)


def uniform(keys: Tensor, count: int) -> Tensor:
    """Return [*keys.shape, count] numbers strictly between 0 and 1."""
    # With 23 bits, float32 holds the added half exactly, so nothing rounds up to 1.
    return ((_bits(keys, count) >> 9) + 0.5) / 2**23


def normal(keys: Tensor, count: int) -> Tensor:
    """Return [*keys.shape, count] standard normal numbers."""
    return math.sqrt(2) * torch.erfinv(2 * uniform(keys, count) - 1)


def integers(keys: Tensor, count: int, below: int) -> Tensor:
    """Return [*keys.shape, count] integers from 0 to `below` - 1."""
    return (_bits(keys, count) * below) >> 32


def _bits(keys: Tensor, count: int) -> Tensor:
    return _mix(keys[..., None] ^ key_of(torch.arange(count, device=keys.device)))


def _mix(bits: Bits) -> Bits:
    """Hash 32 bits by xorshift and multiplication. The 31-bit multipliers cannot overflow int64."""
    bits = ((bits ^ (bits >> 16)) * 0x21F0AAAD) & MASK
    bits = ((bits ^ (bits >> 15)) * 0x735A2D97) & MASK
    return bits ^ (bits >> 15)
