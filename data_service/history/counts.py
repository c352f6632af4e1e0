"""How often and how lately something has happened, at any time, from two binary searches."""

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import torch
from torch import Tensor

from data_service.tensors.padding import Padding
from data_service.tensors.ragged import find, take, take_or

EVENTS_AT_ONCE = 2**18
Step = int | Tensor
"""A time step. Training gives it as a tensor, so that one CUDA graph serves all steps."""


@dataclass(frozen=True)
class Counts:
    """For each of n keys, what happened strictly before the time that was asked about."""

    count: Tensor  # [n]
    decayed: Tensor  # [n, half-lives]: each event counts 2^(-age / half-life)
    gap: Tensor  # [n]: steps since the last event; infinite if there was none
    last: Tensor  # [n]: that event's position in the index; arbitrary if there was none

    @property
    def weight(self) -> Tensor:
        """[n]: the sum of the decayed counts."""
        return reduce(torch.add, self.decayed.T)  # Five times as fast as `sum(1)`.

    def at(self, positions: Tensor) -> "Counts":
        """Padding gets the counts of something that never happened."""
        never = 0, 0, torch.inf, 0
        columns = zip(vars(self).values(), never, strict=True)
        return Counts(*(take_or(column, positions, default) for column, default in columns))


class DecayedCountIndex:
    """Events grouped by a key, each stored with the running decayed counts of its group.

    A lookup costs the same for a hub with a million events as for a key with one.
    """

    def __init__(self, keys: Tensor, times: Tensor, half_lives: Tensor) -> None:
        """`keys` and `times` describe at least one event, in order of time from 0."""
        self._half_lives = half_lives
        self._horizon = int(times.max()) + 2
        self._group_of: Tensor | None = None
        keys, self.events = keys.sort(stable=True)
        times, self.events = times[self.events], self.events.int()
        self.keys, sizes = keys.unique_consecutive(return_counts=True)
        del keys  # On a large store, each of these arrays takes hundreds of megabytes.
        self.keys, self._starts = self.keys.clone(), (sizes.cumsum(0) - sizes).int()
        # Group numbers, not keys, are joined with the time, so that the product cannot overflow.
        self._stamps = torch.repeat_interleave(sizes).mul_(self._horizon).add_(times)
        self._stamps = self._stamps.int() if len(sizes) * self._horizon < 2**31 else self._stamps
        del times, sizes
        self._decayed = torch.ones(len(self._stamps), len(half_lives), device=half_lives.device)
        marks = torch.arange(0, len(self._stamps), EVENTS_AT_ONCE, device=half_lives.device)
        cuts = self._starts[self._stamps[marks] // self._horizon].unique().tolist()
        for start, stop in pairwise([*cuts, len(self._stamps)]):
            self._accumulate(self._decayed[start:stop], self._stamps[start:stop])

    def add_mirrors(self, mirrored: Tensor) -> None:
        """Let a second key name each group: (o, s) has the events of (s, o), seen from its end."""
        groups = torch.arange(len(self.keys), dtype=torch.int32, device=mirrored.device)
        differs = mirrored != self.keys
        self.keys, order = torch.cat([self.keys, mirrored[differs]]).sort()
        self._group_of = torch.cat([groups, groups[differs]])[order]

    def before(self, keys: Tensor, now: Step) -> Counts:
        places, known = find(self.keys, keys)
        return self._counts(self._groups_at(places), now, known)

    def begun(
        self, places: Tensor, is_real: Tensor, now: Step, padding: Padding
    ) -> tuple[Tensor, Counts]:
        """Which of these positions in `self.keys` have an event before `now`, and their counts."""
        groups = self._groups_at(places)
        first_times = take(self._stamps, take(self._starts, groups)) - groups * self._horizon
        which = padding.positions(is_real & (first_times < now))
        return which, self._counts(take_or(groups, which, 0), now, known=which < len(places))

    def _groups_at(self, places: Tensor) -> Tensor:
        return places if self._group_of is None else take(self._group_of, places).long()

    def _counts(self, groups: Tensor, now: Step, known: Tensor) -> Counts:
        base = groups * self._horizon
        limits = base + torch.as_tensor(now).clamp(0, self._horizon - 1)
        stops = torch.searchsorted(self._stamps, limits.to(self._stamps.dtype))
        count = (stops - take(self._starts, groups)) * known
        last = (stops - 1).clamp_(min=0)
        gap = torch.where(count > 0, now - (take(self._stamps, last) - base), torch.inf)
        decayed = take(self._decayed, last) * self._decay(gap)
        return Counts(count, decayed, gap, last)

    def _decay(self, ages: Tensor) -> Tensor:
        # In float32 the last bit depends on an element's place in the tensor, and so on unrelated
        # events. That would be enough to break ties between equal counts one way or the other.
        return torch.exp2(-ages.double()[:, None] / self._half_lives).float()

    def _accumulate(self, total: Tensor, stamps: Tensor) -> None:
        """total[i] = 1 + carry[i] * total[i - 1], as a scan that doubles its reach each round."""
        groups = stamps // self._horizon
        carry = torch.zeros_like(total)
        carry[1:] = self._decay(stamps.diff()) * (groups[1:] == groups[:-1])[:, None]
        reach, longest = 1, int(groups.unique_consecutive(return_counts=True)[1].max())
        while reach < longest:
            total[reach:] += carry[reach:] * total[:-reach]
            carry[reach:] = carry[reach:] * carry[:-reach]
            reach *= 2
