"""Ranges of different lengths as flat lists, without a Python loop."""

import torch
from torch import Tensor

from data_service.tensors.padding import EXACT, Padding


def take(values: Tensor, positions: Tensor) -> Tensor:
    """`values[positions]`. On a CPU it is several times as fast, and so is its gradient."""
    if positions.dim() == 1:
        return values.index_select(0, positions)
    return values.index_select(0, positions.flatten()).view(*positions.shape, *values.shape[1:])


def take_or(values: Tensor, positions: Tensor, default: float) -> Tensor:
    """`take`, with `default` where a position is padding, that is, `len(values)`."""
    return take(torch.cat([values, values.new_full((1, *values.shape[1:]), default)]), positions)


def segment_sum(groups: Tensor, values: Tensor, count: int) -> Tensor:
    """[count, ...]: the float32 sum of each group's values. Group `count` is padding.

    A GPU adds in any order. Sums in float64 round to the same float32 whatever the order, so no
    shortlist that is cut by them depends on it.
    """
    totals = values.new_zeros(count + 1, *values.shape[1:], dtype=torch.float64)
    return totals.index_add_(0, groups, values.double())[:count].float()


def expand_ranges(
    starts: Tensor, stops: Tensor, padding: Padding = EXACT, bound: int = 0
) -> tuple[Tensor, Tensor]:
    """Every position in the ranges [start, stop): the range that it belongs to, and itself.

    Padding belongs to range `len(starts)`, and has position 0.
    """
    lengths = stops - starts
    ends = lengths.cumsum(0)
    size = padding.size(lengths.sum(), bound)
    # An entry's range is the number of ranges that end at or before it.
    ending = ends.new_zeros(size + 1).index_add_(0, ends, torch.ones_like(ends))
    owners = ending[:size].cumsum(0)
    positions = torch.arange(size, device=starts.device) + take_or(stops - ends, owners, -size)
    return owners, positions.clamp_(min=0)


def find(sorted_keys: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Where each key stands in `sorted_keys`, and whether it is there at all."""
    if not len(sorted_keys):
        return torch.zeros_like(keys), torch.zeros_like(keys, dtype=torch.bool)
    positions = torch.searchsorted(sorted_keys, keys).clamp_(max=len(sorted_keys) - 1)
    return positions, take(sorted_keys, positions) == keys


def keys_with_prefix(
    sorted_keys: Tensor, prefixes: Tensor, base: int, padding: Padding = EXACT, bound: int = 0
) -> tuple[Tensor, Tensor]:
    """The keys `prefix * base + anything` of each prefix: whose they are, and where they stand."""
    starts, stops = torch.searchsorted(sorted_keys, torch.stack([prefixes, prefixes + 1]) * base)
    return expand_ranges(starts, stops, padding, bound)
