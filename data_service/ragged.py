"""Ranges of different lengths, handled without padding and without a Python loop."""

import torch
from torch import Tensor


def pick(values: Tensor, positions: Tensor) -> Tensor:
    """`values[positions]`. On a CPU it is several times as fast, and so is its gradient."""
    return values.index_select(0, positions.flatten()).view(*positions.shape, *values.shape[1:])


def expand(starts: Tensor, stops: Tensor) -> tuple[Tensor, Tensor]:
    """Every position in the ranges [start, stop): the range that it belongs to, and itself."""
    lengths = stops - starts
    owners = torch.repeat_interleave(lengths)
    shifts = starts - (lengths.cumsum(0) - lengths)
    return owners, torch.arange(len(owners), device=starts.device) + pick(shifts, owners)


def find(sorted_keys: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Where each key stands in `sorted_keys`, and whether it is there at all."""
    if not len(sorted_keys):
        return torch.zeros_like(keys), torch.zeros_like(keys, dtype=torch.bool)
    positions = torch.searchsorted(sorted_keys, keys).clamp_(max=len(sorted_keys) - 1)
    return positions, pick(sorted_keys, positions) == keys


def members(sorted_keys: Tensor, prefixes: Tensor, base: int) -> tuple[Tensor, Tensor]:
    """The keys `prefix * base + anything` of each prefix: whose they are, and where they stand."""
    starts = torch.searchsorted(sorted_keys, prefixes * base)
    return expand(starts, torch.searchsorted(sorted_keys, (prefixes + 1) * base))
