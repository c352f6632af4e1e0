"""The history index: what was known strictly before any time step, in O(events) memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_service.graph import OBJECT, RELATION, SUBJECT, TIME, Facts, narrow
from data_service.ragged import members
from data_service.tally import Counts, Tally


class Events(NamedTuple):
    subjects: Tensor
    relations: Tensor
    objects: Tensor
    times: Tensor


class Window(NamedTuple):
    """Each subject's last events, newest first. All are [subjects, length], and 0 where absent."""

    objects: Tensor
    relations: Tensor
    gaps: Tensor
    present: Tensor


@dataclass(frozen=True)
class Past:
    """A flat list of (query, entity) pairs that have met, sorted by query and then by entity."""

    query: Tensor
    entity: Tensor
    counts: Counts


class History:
    """Events in both directions, with directed relation ids. Times are steps from 0."""

    def __init__(
        self,
        events: Facts,
        entities: int,
        relations: int,
        half_lives: Sequence[float],
        device: torch.device | str = "cpu",
    ) -> None:
        self.entity_count, self.relation_count = entities, 2 * relations
        if (np.diff(events[:, TIME]) < 0).any():
            events = events[events[:, TIME].argsort(kind="stable")]
        # Event 2i is row i, and event 2i + 1 is its inverse.
        self._rows = torch.from_numpy(narrow(events)).to(device)
        self.half_lives = torch.tensor(half_lives, dtype=torch.float32, device=device)
        self._times = self._rows[:, TIME].contiguous()
        times = self._times.repeat_interleave(2)
        self._by_fact = Tally(self._fact_keys(), times, self.half_lives, keep_events=False)
        self._by_pair = Tally(self._pair_keys(), times, self.half_lives)
        self._by_subject = Tally(self._ends(SUBJECT, OBJECT), times, self.half_lives)

    def events(self, positions: Tensor) -> Events:
        rows, inverse = self._rows[positions // 2].long(), positions % 2
        subjects, relations, objects, times = rows.unbind(-1)
        swap = (objects - subjects) * inverse
        return Events(subjects + swap, 2 * relations + inverse, objects - swap, times)

    def window(self, subjects: Tensor, now: int, length: int) -> Window:
        return self._last(self._by_subject, subjects, now, length)

    def meetings(self, subjects: Tensor, objects: Tensor, now: int, length: int) -> Window:
        """Like `window`, of (s, any, o)."""
        return self._last(self._by_pair, subjects * self.entity_count + objects, now, length)

    def _last(self, tally: Tally, keys: Tensor, now: int, length: int) -> Window:
        counts = tally.before(keys, now)
        back = torch.arange(length, device=keys.device)
        present = back < counts.count[:, None]
        events = self.events(tally.events[(counts.last[:, None] - back).clamp_(min=0)])
        return Window(
            objects=events.objects * present,
            relations=events.relations * present,
            gaps=(now - events.times) * present,
            present=present,
        )

    def latest(self, now: int, count: int) -> Events:
        """The last `count` events of the whole graph."""
        stop = 2 * int(torch.searchsorted(self._times, min(now, int(self._times[-1]) + 1)))
        return self.events(torch.arange(max(0, stop - count), stop, device=self._rows.device))

    def activity(self, subjects: Tensor, now: int) -> Counts:
        """Of (s, any, any)."""
        return self._by_subject.before(subjects, now)

    def occurrences(self, subjects: Tensor, relations: Tensor, objects: Tensor, now: int) -> Counts:
        """Of (s, r, o)."""
        keys = self._question(subjects, relations) * self.entity_count + objects
        return self._by_fact.before(keys, now)

    def answers(self, subjects: Tensor, relations: Tensor, now: int) -> Past:
        """Every o that has completed (s, r, ?)."""
        return self._past(self._by_fact, self._question(subjects, relations), now)

    def partners(self, subjects: Tensor, now: int) -> Past:
        """Every o that has completed (s, any, ?)."""
        return self._past(self._by_pair, subjects, now)

    def last_relation(self, partners: Counts) -> Tensor:
        """The relation in which each of some `partners` was last met."""
        return self.events(self._by_pair.events[partners.last]).relations

    def _ends(self, first: int, second: int) -> Tensor:
        return self._rows[:, [first, second]].flatten().long()

    def _pair_keys(self) -> Tensor:
        return self._ends(SUBJECT, OBJECT).mul_(self.entity_count).add_(self._ends(OBJECT, SUBJECT))

    def _fact_keys(self) -> Tensor:
        keys = self._ends(SUBJECT, OBJECT).mul_(self.relation_count)
        keys.view(-1, 2).add_(2 * self._rows[:, RELATION, None])[:, 1] += 1
        return keys.mul_(self.entity_count).add_(self._ends(OBJECT, SUBJECT))

    def _question(self, subjects: Tensor, relations: Tensor) -> Tensor:
        return subjects * self.relation_count + relations

    def _past(self, tally: Tally, prefixes: Tensor, now: int) -> Past:
        query, groups = members(tally.keys, prefixes, self.entity_count)
        counts = tally.of_groups(groups, now)
        # The index also knows pairs that meet only later. Not even their number may show.
        met = counts.count.nonzero().squeeze(1)
        return Past(query[met], tally.keys[groups[met]] % self.entity_count, counts[met])
