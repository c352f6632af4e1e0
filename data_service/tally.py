"""How often and how lately something has happened, at any time, from two binary searches."""

from dataclasses import dataclass

import torch
from torch import Tensor

from data_service.ragged import find


@dataclass(frozen=True)
class Counts:
    """For each of n keys, what happened strictly before the time that was asked about."""

    count: Tensor  # [n]
    decayed: Tensor  # [n, half-lives]: each event counts 2^(-age / half-life)
    gap: Tensor  # [n]: steps since the last event; infinite if there was none
    last: Tensor  # [n]: that event's position in `Tally.events`; arbitrary if there was none

    def __getitem__(self, index: Tensor) -> "Counts":
        return Counts(self.count[index], self.decayed[index], self.gap[index], self.last[index])


class Tally:
    """Events grouped by a key, each stored with the running decayed counts of its group.

    A lookup costs the same for a hub with a million events as for a key with one.
    """

    def __init__(self, keys: Tensor, times: Tensor, half_lives: Tensor) -> None:
        """`keys` and `times` describe at least one event, in order of time from 0."""
        self._half_lives = half_lives
        self._horizon = int(times.max()) + 2
        sorted_keys, self.events = keys.sort(stable=True)
        self.keys, groups, sizes = sorted_keys.unique_consecutive(
            return_inverse=True, return_counts=True
        )
        self._starts = sizes.cumsum(0) - sizes
        # Group numbers, not keys, are joined with the time, so that the product cannot overflow.
        self._stamps = groups * self._horizon + times[self.events]
        self._decayed = self._running_counts(groups, int(sizes.max()))

    def before(self, keys: Tensor, now: int) -> Counts:
        groups, known = find(self.keys, keys)
        return self.of_groups(groups, now, known)

    def of_groups(self, groups: Tensor, now: int, known: Tensor | bool = True) -> Counts:
        """Like `before`, for positions in `self.keys`."""
        base = groups * self._horizon
        stops = torch.searchsorted(self._stamps, base + min(max(now, 0), self._horizon - 1))
        count = (stops - self._starts[groups]) * known
        last = (stops - 1).clamp_(min=0)
        gap = torch.where(count > 0, now - (self._stamps[last] - base), torch.inf)
        decayed = self._decayed[last] * self._decay(gap)
        return Counts(count, decayed, gap, last)

    def _decay(self, ages: Tensor) -> Tensor:
        # In float32 the last bit depends on an element's place in the tensor, and so on unrelated
        # events. That would be enough to break ties between equal counts one way or the other.
        return torch.exp2(-ages.double()[:, None] / self._half_lives).float()

    def _running_counts(self, groups: Tensor, longest: int) -> Tensor:
        """total[i] = 1 + carry[i] * total[i - 1], as a scan that doubles its reach each round."""
        same_group = (groups[1:] == groups[:-1])[:, None]
        carry = torch.zeros(len(groups), len(self._half_lives), device=groups.device)
        carry[1:] = self._decay(self._stamps.diff()) * same_group
        total, reach = torch.ones_like(carry), 1
        while reach < longest:
            total[reach:] += carry[reach:] * total[:-reach]
            carry[reach:] = carry[reach:] * carry[:-reach]
            reach *= 2
        return total
