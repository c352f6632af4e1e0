"""The history index: what was known strictly before any time step, in O(events) memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from data_service.core.facts import OBJECT, SUBJECT, TIME, Facts, narrow_to_int32
from data_service.history.counts import Counts, DecayedCountIndex, Step
from data_service.tensors.padding import EXACT, Padding
from data_service.tensors.ragged import expand_ranges, keys_with_prefix, take, take_or

SMALLEST_BOUND = 2**17  # On a GPU, shorter lists are no faster.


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
class PairCounts:
    """A flat list of (query, entity) pairs that have met, sorted by query and then by entity.

    Padding has the query and the entity after the last ones, and a count of 0.
    """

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
        self._rows = torch.from_numpy(narrow_to_int32(events)).to(device)
        self.half_lives = torch.tensor(half_lives, dtype=torch.float32, device=device)
        self._times = self._rows[:, TIME].contiguous()
        self._end = int(self._times[-1]) + 1
        self._by_fact, self._by_pair = self._tally_facts(), self._tally_pairs()
        times = self._times.repeat_interleave(2)
        self._by_subject = DecayedCountIndex(self._ends(SUBJECT, OBJECT), times, self.half_lives)
        # On the host: how many distinct partners each entity has over all time.
        firsts = torch.arange(entities + 1, device=device) * entities
        self._partner_counts = torch.searchsorted(self._by_pair.keys, firsts).diff().cpu().numpy()
        self._most_partners = int(self._partner_counts.max())

    def events(self, positions: Tensor) -> Events:
        rows, inverse = take(self._rows, positions >> 1).long(), positions & 1
        subjects, relations, objects, times = rows.unbind(-1)
        swap = (objects - subjects) * inverse
        return Events(subjects + swap, 2 * relations + inverse, objects - swap, times)

    def window(self, subjects: Tensor, now: Step, length: int) -> Window:
        return self._last(self._by_subject, subjects, subjects, now, length)

    def meetings(self, subjects: Tensor, objects: Tensor, now: Step, length: int) -> Window:
        """Like `window`, of (s, any, o)."""
        keys = subjects * self.entity_count + objects
        return self._last(self._by_pair, keys, subjects, now, length)

    def _last(
        self, tally: DecayedCountIndex, keys: Tensor, subjects: Tensor, now: Step, length: int
    ) -> Window:
        counts = tally.before(keys, now)
        back = torch.arange(length, device=keys.device)
        present = back < counts.count[:, None]
        positions = take(tally.events, (counts.last[:, None] - back).clamp_(min=0))
        events = self._seen_from(subjects[:, None], positions)
        return Window(
            objects=events.objects * present,
            relations=events.relations * present,
            gaps=(now - events.times) * present,
            present=present,
        )

    def latest(self, now: Step, count: int, padding: Padding = EXACT) -> Events:
        """The last `count` events of the whole graph. Padding is between no entities, at `now`."""
        # Of the times' own type, or they would all be converted to that of `now`.
        limit = self._times.new_zeros(()) + torch.as_tensor(now).clamp(max=self._end)
        stop = 2 * torch.searchsorted(self._times, limit.to(self._times.dtype))
        size = padding.size(stop.clamp(max=count), min(count, 2 * len(self._times)))
        events = self.events(torch.arange(size, device=stop.device) + (stop - size).clamp(min=0))
        is_later = events.times >= now
        events.subjects.masked_fill_(is_later, self.entity_count)
        events.objects.masked_fill_(is_later, self.entity_count)
        return events._replace(times=events.times.clamp(max=now))

    def activity(self, subjects: Tensor, now: Step) -> Counts:
        """Of (s, any, any)."""
        return self._by_subject.before(subjects, now)

    def occurrences(
        self, subjects: Tensor, relations: Tensor, objects: Tensor, now: Step
    ) -> Counts:
        """Of (s, r, o)."""
        keys = self._question(subjects, relations) * self.entity_count + objects
        return self._by_fact.before(keys, now)

    def answers(
        self,
        subjects: Tensor,
        relations: Tensor,
        now: Step,
        padding: Padding = EXACT,
        bound: int = 0,
    ) -> PairCounts:
        """Every o that has completed (s, r, ?). `bound` is from `partner_bound`."""
        return self._past(self._by_fact, self._question(subjects, relations), now, padding, bound)

    def partners(
        self, subjects: Tensor, now: Step, padding: Padding = EXACT, bound: int = 0
    ) -> PairCounts:
        """Every o that has completed (s, any, ?). `bound` is from `partner_bound`."""
        return self._past(self._by_pair, subjects, now, padding, bound)

    def partner_bound(self, subjects: NDArray[np.integer]) -> int:
        """A size that holds all partners of these subjects, and so all their answers.

        It is worked out on the host, and rounded up so far that it seldom differs between batches.
        """
        bound, needed = SMALLEST_BOUND, int(self._partner_counts[subjects].sum())
        while bound < needed:
            bound *= 4
        return min(bound, len(subjects) * self._most_partners)

    def last_relation(self, subjects: Tensor, partners: Counts) -> Tensor:
        """The relation in which each subject last met its partner."""
        return self._seen_from(subjects, take(self._by_pair.events, partners.last)).relations

    def last_meetings(
        self, subjects: Tensor, partners: Counts, most: int, padding: Padding = EXACT
    ) -> tuple[Tensor, Events]:
        """Each pair's last events as one flat list: whose they are, and the events."""
        stops = partners.last + 1
        starts = stops - partners.count.clamp(max=most)
        pair, places = expand_ranges(starts, stops, padding, bound=most * len(stops))
        return pair, self._seen_from(take_or(subjects, pair, 0), take(self._by_pair.events, places))

    def _seen_from(self, subjects: Tensor, positions: Tensor) -> Events:
        """The events, inverted where that makes these their subjects."""
        first, relations, second, times = take(self._rows, positions >> 1).long().unbind(-1)
        # An event between an entity and itself is listed twice, once in each direction.
        inverse = torch.where(first == second, positions & 1, first != subjects)
        objects = torch.where(first == subjects, second, first)
        return Events(subjects.expand_as(objects), 2 * relations + inverse, objects, times)

    def _ends(self, first: int, second: int) -> Tensor:
        return self._rows[:, [first, second]].flatten().long()

    def _tally_facts(self) -> DecayedCountIndex:
        """Of the rows as they are. Their inverses have the same counts."""
        subjects, relations, objects, _ = self._rows.T
        keys = self._question(subjects.long(), 2 * relations).mul_(self.entity_count).add_(objects)
        tally = DecayedCountIndex(keys, self._times, self.half_lives)
        questions, objects = tally.keys // self.entity_count, tally.keys % self.entity_count
        mirrored = self._question(objects, questions % self.relation_count + 1)
        tally.add_mirrors(mirrored.mul_(self.entity_count).add_(questions // self.relation_count))
        tally.events = tally.events.new_empty(0)  # Nothing asks which they were.
        return tally

    def _tally_pairs(self) -> DecayedCountIndex:
        """Of the events that go from the lower id to the higher. The others are their inverses."""
        subjects, objects = self._ends(SUBJECT, OBJECT), self._ends(OBJECT, SUBJECT)
        upward = (subjects <= objects).nonzero()[:, 0].int()
        keys = subjects.mul_(self.entity_count).add_(objects)[upward]
        del subjects, objects
        tally = DecayedCountIndex(keys, self._times[upward // 2], self.half_lives)
        tally.events = upward[tally.events]
        tally.add_mirrors(
            tally.keys % self.entity_count * self.entity_count + tally.keys // self.entity_count
        )
        return tally

    def _question(self, subjects: Tensor, relations: Tensor) -> Tensor:
        return subjects * self.relation_count + relations

    def _past(
        self, tally: DecayedCountIndex, prefixes: Tensor, now: Step, padding: Padding, bound: int
    ) -> PairCounts:
        entities, queries = self.entity_count, len(prefixes)
        query, places = keys_with_prefix(tally.keys, prefixes, entities, padding, bound)
        # Drop the pairs that first meet at or after `now`: even their number would leak the future.
        met, counts = tally.begun(places, query < queries, now, padding)
        entity = take(tally.keys, places) % entities
        return PairCounts(take_or(query, met, queries), take_or(entity, met, entities), counts)
