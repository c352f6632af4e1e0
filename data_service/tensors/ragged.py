"""Ranges of different lengths as flat lists, without a Python loop."""

import torch
from torch import Tensor

from data_service.tensors.padding import EXACT, Padding


def take(values: Tensor, positions: Tensor) -> Tensor:
    """Return `values[positions]`. On a CPU this and its gradient are several times as fast."""
    if positions.dim() == 1:
        return values.index_select(0, positions)
    return values.index_select(0, positions.flatten()).view(*positions.shape, *values.shape[1:])


def take_or(values: Tensor, positions: Tensor, default: float) -> Tensor:
    """Do as `take`, with `default` where a position is padding, that is, `len(values)`."""
    default_row = values.new_full((1, *values.shape[1:]), default)
    return take(torch.cat([values, default_row]), positions)


def segment_sum(groups: Tensor, values: Tensor, count: int) -> Tensor:
    """Sum each group's values into a float32 [count, ...] tensor. Group `count` is padding.

    A GPU adds in any order. Sums in float64 round to the same float32 whatever the order, so no
    shortlist that is cut by them depends on it.
    """
    totals = values.new_zeros(count + 1, *values.shape[1:], dtype=torch.float64)
    return totals.index_add_(0, groups, values.double())[:count].float()


def expand_ranges(
    starts: Tensor, stops: Tensor, padding: Padding = EXACT, bound: int = 0
) -> tuple[Tensor, Tensor]:
    """List every position in the ranges [start, stop), as (its range's number, the position).

    The ranges [5, 7) and [2, 3) give ([0, 0, 1], [5, 6, 2]). Padding belongs to range
    `len(starts)`, and has position 0.
    """
    lengths = stops - starts
    ends = lengths.cumsum(0)  # Where each range ends in the flat list.
    size = padding.size(lengths.sum(), bound)
    # An entry's range is the number of ranges that end at or before it.
    ends_here = ends.new_zeros(size + 1).index_add_(0, ends, torch.ones_like(ends))
    ranges = ends_here[:size].cumsum(0)
    # A range is shifted by stop - end. Padding is shifted below 0, and then clamped.
    positions = torch.arange(size, device=starts.device) + take_or(stops - ends, ranges, -size)
    return ranges, positions.clamp_(min=0)


def find(sorted_keys: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return each key's position in `sorted_keys`, and whether it is there at all."""
    if not len(sorted_keys):
        return torch.zeros_like(keys), torch.zeros_like(keys, dtype=torch.bool)
    positions = torch.searchsorted(sorted_keys, keys).clamp_(max=len(sorted_keys) - 1)
    return positions, take(sorted_keys, positions) == keys


def keys_with_prefix(
    sorted_keys: Tensor, prefixes: Tensor, base: int, padding: Padding = EXACT, bound: int = 0
) -> tuple[Tensor, Tensor]:
    """Find the keys of the form `prefix * base + x`, with 0 <= x < base.

    For each, return its prefix's position in `prefixes` and its own in `sorted_keys`.
    """
    starts, stops = torch.searchsorted(sorted_keys, torch.stack([prefixes, prefixes + 1]) * base)
    return expand_ranges(starts, stops, padding, bound)
