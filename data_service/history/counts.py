"""How often and how recently something has happened, at any time, from two binary searches."""

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from data_service.tensors.padding import Padding
from data_service.tensors.ragged import find, take, take_or

EVENTS_AT_ONCE = 2**18  # The running counts are computed in chunks of about this size.
Step = int | Tensor
"""A time step. Training gives it as a tensor, so that one CUDA graph serves all steps."""


@dataclass(frozen=True)
class Counts:
    """For each of n keys, what happened strictly before some time step."""

    count: Tensor  # [n]
    decayed: Tensor  # [n, half-lives]: each event counts 2^(-age / half-life)
    gap: Tensor  # [n]: steps since the last event; infinite if there was none
    last: Tensor  # [n]: that event's position in the index; arbitrary if there was none

    @property
    def weight(self) -> Tensor:
        """Return the [n] sums of the decayed counts over the half-lives."""
        return reduce(torch.add, self.decayed.T)  # Five times as fast as `sum(1)`.

    def select(self, positions: Tensor) -> "Counts":
        """Return these rows. Padding gets the counts of something that never happened."""
        return Counts(
            count=take_or(self.count, positions, 0),
            decayed=take_or(self.decayed, positions, 0),
            gap=take_or(self.gap, positions, torch.inf),
            last=take_or(self.last, positions, 0),
        )


class Weights(NamedTuple):
    """How many events each entry of an index stands for, if a summary has merged some."""

    counts: Tensor  # [events]
    decayed: Tensor  # [events, half-lives], at the entry's own time step


class DecayedCountIndex:
    """Events grouped by a key, each stored with the running decayed counts of its group.

    One binary search finds a key's group, and another the group's last event before a time. So a
    lookup costs the same for a hub with a million events as for a key with one.
    """

    keys: Tensor  # The distinct keys, ascending.
    events: Tensor  # [events]: each one's number in the input, sorted by group and then by time

    def __init__(
        self, keys: Tensor, times: Tensor, half_lives: Tensor, weights: Weights | None = None
    ) -> None:
        """`keys` and `times` describe at least one event. Each key's are in order of time."""
        self._half_lives = half_lives
        self._horizon = int(times.max()) + 2  # Leaves room for a time after the last event.
        self._group_of_key: Tensor | None = None  # While None, key number i names group i.

        # On a large store each array takes hundreds of megabytes, so each is freed early.
        keys, self.events = keys.sort(stable=True)
        times = times[self.events]
        self.events = self.events.int()
        self.keys, sizes = keys.unique_consecutive(return_counts=True)
        del keys
        self.keys = self.keys.clone()
        self._starts = (sizes.cumsum(0) - sizes).int()  # [groups]: each one's first event

        # An event's sort key is group * horizon + time. With its key for its group's number, that
        # could overflow.
        self._sort_keys = torch.repeat_interleave(sizes).mul_(self._horizon).add_(times)
        if len(sizes) * self._horizon < 2**31:
            self._sort_keys = self._sort_keys.int()
        del times, sizes

        self._counts_before: Tensor | None = None  # [events + 1]: the sum of the earlier weights
        if weights is None:
            decayed = torch.ones(len(self.events), len(half_lives), device=half_lives.device)
        else:
            decayed = take(weights.decayed, self.events)
            counts = take(weights.counts, self.events)
            self._counts_before = functional.pad(counts.cumsum(0), (1, 0))
        self._decayed = self._running_counts(decayed)

    def add_inverse_keys(self, inverse_keys: Tensor) -> None:
        """Give each group a second key, so that (o, s) shares the stored events of (s, o)."""
        groups = torch.arange(len(self.keys), dtype=torch.int32, device=inverse_keys.device)
        differs = inverse_keys != self.keys
        self.keys, order = torch.cat([self.keys, inverse_keys[differs]]).sort()
        self._group_of_key = torch.cat([groups, groups[differs]])[order]

    def before(self, keys: Tensor, now: Step, weighted: bool = True) -> Counts:
        """Count each key's events before `now`. An unknown key has none.

        Without `weighted`, `count` is the number of entries that the index can list.
        """
        key_positions, is_known = find(self.keys, keys)
        return self._counts(self._groups_at(key_positions), now, is_known, weighted)

    def seen_before(
        self, key_positions: Tensor, is_real: Tensor, now: Step, padding: Padding
    ) -> tuple[Tensor, Counts]:
        """Return which of these positions in `keys` have an event before `now`, and their counts.

        `is_real` is false where a position is padding.
        """
        groups = self._groups_at(key_positions)
        first_times = take(self._sort_keys, take(self._starts, groups)) - groups * self._horizon
        seen = padding.positions(is_real & (first_times < now))
        return seen, self._counts(take_or(groups, seen, 0), now, is_known=seen < len(groups))

    def _groups_at(self, key_positions: Tensor) -> Tensor:
        if self._group_of_key is None:
            return key_positions
        return take(self._group_of_key, key_positions).long()

    def _counts(self, groups: Tensor, now: Step, is_known: Tensor, weighted: bool = True) -> Counts:
        base = groups * self._horizon
        limits = base + torch.as_tensor(now).clamp(0, self._horizon - 1)
        stops = torch.searchsorted(self._sort_keys, limits.to(self._sort_keys.dtype))
        starts = take(self._starts, groups)
        if weighted and self._counts_before is not None:
            count = (
                take(self._counts_before, stops) - take(self._counts_before, starts)
            ) * is_known
        else:
            count = (stops - starts) * is_known
        last = (stops - 1).clamp_(min=0)
        gap = torch.where(count > 0, now - (take(self._sort_keys, last) - base), torch.inf)
        decayed = take(self._decayed, last) * self._decay(gap)
        return Counts(count, decayed, gap, last)

    def _decay(self, ages: Tensor) -> Tensor:
        """Return 2^(-age / half-life) as [n, half-lives]."""
        # In float32 the last bit depends on an element's place in the tensor, and so on unrelated
        # events. That would be enough to break ties between equal counts one way or the other.
        return torch.exp2(-ages.double()[:, None] / self._half_lives).float()

    def _running_counts(self, decayed: Tensor) -> Tensor:
        """Turn each event's [events, half-lives] weights into its group's counts just after it."""
        events, device = len(self._sort_keys), self._half_lives.device
        # Each cut moves back to the start of its group, so that no chunk depends on another.
        even_cuts = torch.arange(0, events, EVENTS_AT_ONCE, device=device)
        cuts = self._starts[self._sort_keys[even_cuts] // self._horizon].unique().tolist()
        for start, stop in pairwise([*cuts, events]):
            self._accumulate(decayed[start:stop], self._sort_keys[start:stop])
        return decayed

    def _accumulate(self, total: Tensor, sort_keys: Tensor) -> None:
        """Solve total[i] = weight[i] + carry[i] * total[i - 1] in place, by a parallel prefix scan.

        `carry` is the decay since the previous event, and 0 at a group's first event.
        """
        groups = sort_keys // self._horizon
        carry = torch.zeros_like(total)
        carry[1:] = self._decay(sort_keys.diff()) * (groups[1:] == groups[:-1])[:, None]
        largest_group = int(groups.unique_consecutive(return_counts=True)[1].max())
        stride = 1
        while stride < largest_group:
            total[stride:] += carry[stride:] * total[:-stride]
            carry[stride:] = carry[stride:] * carry[:-stride]
            stride *= 2
