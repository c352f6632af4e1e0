"""The history index: what was known strictly before any time step, in O(events) memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from data_service.graph import TIME, Facts, with_inverses
from data_service.ragged import members
from data_service.tally import Counts, Tally


@dataclass(frozen=True)
class Window:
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
        directed = with_inverses(events[events[:, TIME].argsort(kind="stable")])
        columns = torch.from_numpy(directed).T.contiguous().to(device)
        self.subjects, self.relations, self.objects, self.times = columns
        self.half_lives = torch.tensor(half_lives, dtype=torch.float32, device=device)

        def tally(keys: Tensor) -> Tally:
            return Tally(keys, self.times, self.half_lives)

        self._by_subject = tally(self.subjects)
        self._by_pair = tally(self.subjects * entities + self.objects)
        self._by_fact = tally(
            self._question(self.subjects, self.relations) * entities + self.objects
        )

    def window(self, subjects: Tensor, now: int, length: int) -> Window:
        counts = self._by_subject.before(subjects, now)
        back = torch.arange(length, device=subjects.device)
        present = back < counts.count[:, None]
        events = self._by_subject.events[(counts.last[:, None] - back).clamp_(min=0)]
        return Window(
            objects=self.objects[events] * present,
            relations=self.relations[events] * present,
            gaps=(now - self.times[events]) * present,
            present=present,
        )

    def latest(self, now: int, count: int) -> slice:
        """The last `count` events of the whole graph, as a slice of the columns."""
        stop = int(torch.searchsorted(self.times, now))
        return slice(max(0, stop - count), stop)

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
        return self.relations[self._by_pair.events[partners.last]]

    def _question(self, subjects: Tensor, relations: Tensor) -> Tensor:
        return subjects * self.relation_count + relations

    def _past(self, tally: Tally, prefixes: Tensor, now: int) -> Past:
        query, groups = members(tally.keys, prefixes, self.entity_count)
        counts = tally.of_groups(groups, now)
        # The index also knows pairs that meet only later. Not even their number may show.
        met = counts.count.nonzero().squeeze(1)
        return Past(query[met], tally.keys[groups[met]] % self.entity_count, counts[met])
