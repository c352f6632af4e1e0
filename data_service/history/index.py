"""The history index: what was known strictly before any time step of one shard.

A subject's *partners* are the entities that it has shared an event with, and a pair's *meetings*
are those events. The *answers* of (s, r, ?) are the partners that s has had under relation r.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from data_service.core.facts import OBJECT, SUBJECT, TIME, Facts, narrow_to_int32
from data_service.history.counts import Counts, DecayedCountIndex, Step, Weights
from data_service.history.summary import Summary, WeightedEvents
from data_service.tensors.padding import EXACT, Padding
from data_service.tensors.ragged import expand_ranges, keys_with_prefix, take, take_or

SMALLEST_BOUND = 2**17  # On a GPU, shorter lists are no faster.


class Events(NamedTuple):
    """Events as four tensors of one shape, with directed relation ids."""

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

    query: Tensor  # [pairs]: a position among the subjects that were looked up
    entity: Tensor  # [pairs]
    counts: Counts  # [pairs]


class History:
    """An index of events in both directions. Times are steps from 0.

    Event 2i is row i of the facts, and event 2i + 1 is its inverse. In the same way, relation r
    has the directed id 2r, and its inverse has 2r + 1.

    With an `opening`, the summary of earlier events, it answers as an index of all events would,
    for any time step after that summary.
    """

    def __init__(
        self,
        events: Facts,
        entities: int,
        relations: int,
        half_lives: Sequence[float],
        device: torch.device | str = "cpu",
        opening: Summary | None = None,
    ) -> None:
        self.entity_count = entities
        self.relation_count = 2 * relations
        self.half_lives = torch.tensor(half_lives, dtype=torch.float32, device=device)
        if (np.diff(events[:, TIME]) < 0).any():
            events = events[events[:, TIME].argsort(kind="stable")]

        # Windows read `_rows`, and counts `_pair_rows`. A summary keeps other events for each.
        activity, triple_weights = None, None
        if opening is None:
            self._rows = self._pair_rows = self._to_device(narrow_to_int32(events))
        else:
            extended = opening.with_events(events)
            self._rows = self._to_device(extended.recent)
            self._pair_rows = self._to_device(extended.triples.rows)
            activity, triple_weights = extended.activity, self._weights(extended.triples)
        self._times = self._rows[:, TIME].contiguous()
        self._end = int(self._times[-1]) + 1

        self._by_fact = self._index_facts(triple_weights)
        self._by_pair = self._index_pairs(triple_weights)
        self._by_subject = self._index_subjects()
        self._activity = self._by_subject if activity is None else self._index_activity(activity)
        # The host keeps how many distinct partners each entity has over all time.
        first_keys = torch.arange(entities + 1, device=device) * entities
        first_pairs = torch.searchsorted(self._by_pair.keys, first_keys)
        self._partner_counts = first_pairs.diff().cpu().numpy()
        self._max_partners = int(self._partner_counts.max())

    def window(self, subjects: Tensor, now: Step, length: int) -> Window:
        """Return the last events of each (s, any, any)."""
        return self._last_events(self._by_subject, self._rows, subjects, subjects, now, length)

    def meetings(self, subjects: Tensor, objects: Tensor, now: Step, length: int) -> Window:
        """Return the last events of each (s, any, o)."""
        keys = subjects * self.entity_count + objects
        return self._last_events(self._by_pair, self._pair_rows, keys, subjects, now, length)

    def latest(self, now: Step, count: int, padding: Padding = EXACT) -> Events:
        """Return the whole graph's last `count` events, oldest first.

        Padding has `entity_count` at both ends, and the time `now`.
        """
        # The limit takes the times' type. Otherwise the search would convert them all to its own.
        limit = self._times.new_zeros(()) + torch.as_tensor(now).clamp(max=self._end)
        stop = 2 * torch.searchsorted(self._times, limit.to(self._times.dtype))
        size = padding.size(stop.clamp(max=count), min(count, 2 * len(self._times)))
        events = self._events(torch.arange(size, device=stop.device) + (stop - size).clamp(min=0))
        # A fixed size reaches past `now` if too few events came before. Those become the padding.
        is_future = events.times >= now
        events.subjects.masked_fill_(is_future, self.entity_count)
        events.objects.masked_fill_(is_future, self.entity_count)
        return events._replace(times=events.times.clamp(max=now))

    def activity(self, subjects: Tensor, now: Step) -> Counts:
        """Count the events of each (s, any, any)."""
        return self._activity.before(subjects, now)

    def occurrences(
        self, subjects: Tensor, relations: Tensor, objects: Tensor, now: Step
    ) -> Counts:
        """Count the events of each (s, r, o)."""
        keys = self._question_keys(subjects, relations) * self.entity_count + objects
        return self._by_fact.before(keys, now)

    def answers(
        self,
        subjects: Tensor,
        relations: Tensor,
        now: Step,
        padding: Padding = EXACT,
        bound: int = 0,
    ) -> PairCounts:
        """List every o that has completed each (s, r, ?). `bound` is from `partner_bound`."""
        questions = self._question_keys(subjects, relations)
        return self._past_objects(self._by_fact, questions, now, padding, bound)

    def partners(
        self, subjects: Tensor, now: Step, padding: Padding = EXACT, bound: int = 0
    ) -> PairCounts:
        """List every o that has completed each (s, any, ?). `bound` is from `partner_bound`."""
        return self._past_objects(self._by_pair, subjects, now, padding, bound)

    def partner_bound(self, subjects: NDArray[np.integer]) -> int:
        """Return a size that holds all partners of these subjects, and so all their answers.

        It is worked out on the host, and rounded up so far that it seldom differs between batches.
        """
        needed = int(self._partner_counts[subjects].sum())
        bound = SMALLEST_BOUND
        while bound < needed:
            bound *= 4
        return min(bound, len(subjects) * self._max_partners)

    def last_relation(self, subjects: Tensor, pair_counts: Counts) -> Tensor:
        """Return the relation of each pair's last meeting. The counts are from `partners`."""
        event_ids = take(self._by_pair.events, pair_counts.last)
        return _events_from(self._pair_rows, subjects, event_ids).relations

    def last_meetings(
        self, subjects: Tensor, pair_counts: Counts, limit: int, padding: Padding = EXACT
    ) -> tuple[Tensor, Events]:
        """List up to `limit` last meetings of each pair, as (the pair's position, the event)."""
        stops = pair_counts.last + 1
        starts = stops - pair_counts.count.clamp(max=limit)
        pair, positions = expand_ranges(starts, stops, padding, bound=limit * len(stops))
        event_subjects = take_or(subjects, pair, 0)
        event_ids = take(self._by_pair.events, positions)
        return pair, _events_from(self._pair_rows, event_subjects, event_ids)

    def _last_events(
        self,
        index: DecayedCountIndex,
        rows: Tensor,
        keys: Tensor,
        subjects: Tensor,
        now: Step,
        length: int,
    ) -> Window:
        counts = index.before(keys, now, weighted=False)
        events_back = torch.arange(length, device=keys.device)
        present = events_back < counts.count[:, None]  # [keys, length]
        event_ids = take(index.events, (counts.last[:, None] - events_back).clamp_(min=0))
        events = _events_from(rows, subjects[:, None], event_ids)
        return Window(
            objects=events.objects * present,
            relations=events.relations * present,
            gaps=(now - events.times) * present,
            present=present,
        )

    def _past_objects(
        self, index: DecayedCountIndex, prefixes: Tensor, now: Step, padding: Padding, bound: int
    ) -> PairCounts:
        """List the objects of the keys `prefix * entity_count + object` that precede `now`."""
        entities, queries = self.entity_count, len(prefixes)
        query, key_positions = keys_with_prefix(index.keys, prefixes, entities, padding, bound)
        # Drop the pairs that first meet at or after `now`: even their number would leak the future.
        seen, counts = index.seen_before(key_positions, query < queries, now, padding)
        entity = take(index.keys, key_positions) % entities
        return PairCounts(take_or(query, seen, queries), take_or(entity, seen, entities), counts)

    def _events(self, event_ids: Tensor) -> Events:
        rows = take(self._rows, event_ids >> 1).long()
        is_inverse = event_ids & 1
        subjects, relations, objects, times = rows.unbind(-1)
        swap = (objects - subjects) * is_inverse  # Adding it exchanges an inverse event's ends.
        return Events(subjects + swap, 2 * relations + is_inverse, objects - swap, times)

    def _index_facts(self, weights: Weights | None) -> DecayedCountIndex:
        """Index by (s, r, o). Only the rows are stored, since their inverses have equal counts."""
        entities = self.entity_count
        subjects, relations, objects, times = self._pair_rows.T
        keys = self._question_keys(subjects.long(), 2 * relations).mul_(entities).add_(objects)
        index = DecayedCountIndex(keys, times, self.half_lives, weights)

        questions, answers = index.keys // entities, index.keys % entities
        inverse_keys = self._question_keys(answers, questions % self.relation_count + 1)
        inverse_keys.mul_(entities).add_(questions // self.relation_count)
        index.add_inverse_keys(inverse_keys)
        index.events = index.events.new_empty(0)  # Only its counts are read, so free the rest.
        return index

    def _index_pairs(self, weights: Weights | None) -> DecayedCountIndex:
        """Index by (s, o). Only events with s <= o are stored: the others are their inverses."""
        entities = self.entity_count
        subjects = _interleave(self._pair_rows, SUBJECT, OBJECT)
        objects = _interleave(self._pair_rows, OBJECT, SUBJECT)
        event_ids = (subjects <= objects).nonzero()[:, 0].int()
        keys = subjects.mul_(entities).add_(objects)[event_ids]
        del subjects, objects
        rows = event_ids // 2
        if weights is not None:
            weights = Weights(take(weights.counts, rows), take(weights.decayed, rows))
        index = DecayedCountIndex(keys, self._pair_rows[rows, TIME], self.half_lives, weights)
        index.events = event_ids[index.events]
        index.add_inverse_keys(index.keys % entities * entities + index.keys // entities)
        return index

    def _index_subjects(self) -> DecayedCountIndex:
        times = self._times.repeat_interleave(2)
        return DecayedCountIndex(_interleave(self._rows, SUBJECT, OBJECT), times, self.half_lives)

    def _index_activity(self, activity: WeightedEvents) -> DecayedCountIndex:
        entities, _, _, times = self._to_device(activity.rows).T
        return DecayedCountIndex(entities.long(), times, self.half_lives, self._weights(activity))

    def _weights(self, events: WeightedEvents) -> Weights:
        return Weights(self._to_device(events.counts), self._to_device(events.decayed))

    def _to_device(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.half_lives.device)

    def _question_keys(self, subjects: Tensor, relations: Tensor) -> Tensor:
        return subjects * self.relation_count + relations


def _events_from(rows: Tensor, subjects: Tensor, event_ids: Tensor) -> Events:
    """Return the events, each in the direction that starts at the given subject."""
    heads, relations, tails, times = take(rows, event_ids >> 1).long().unbind(-1)
    # An event between an entity and itself is listed twice, once in each direction.
    is_inverse = torch.where(heads == tails, event_ids & 1, heads != subjects)
    objects = torch.where(heads == subjects, tails, heads)
    return Events(subjects.expand_as(objects), 2 * relations + is_inverse, objects, times)


def _interleave(rows: Tensor, column: int, inverse_column: int) -> Tensor:
    """Return a value for each event id: one column for the rows, another for their inverses."""
    return rows[:, [column, inverse_column]].flatten().long()
