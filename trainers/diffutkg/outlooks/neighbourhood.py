"""What surrounds a pair: its actors' closest partners and namesakes, and its mix of relations."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from data_service.core.facts import OBJECT, RELATION, SUBJECT, TIME
from trainers.diffutkg.outlooks.past import Cells, Grouping, rows_of
from trainers.diffutkg.outlooks.tallies import FOUR_STEPS, SLOW, TWO_STEPS, WEEK, Tally, log_rates

CLOSEST = 6  # So many of an actor's partners count as its neighbours.
WORDS = 4  # Of each name, the last ones.
SLOTS, ACTOR_SLOTS = 24, 12
"""A mix tells the most common relations apart. Its last slot is for all the others."""
PAIR_FEATURES = 3 + 2 * SLOTS + 2 * (6 + ACTOR_SLOTS)


@dataclass(frozen=True)
class Lexicon:
    """What the features read of the names of actors and relations."""

    words: np.ndarray
    """[entities, WORDS] ids, last word first. They are 0 where a name has no further word."""
    common_relations: np.ndarray
    """[SLOTS - 1] ids, the most common first, and -1 if there are fewer. Training chose them."""

    @classmethod
    def of(cls, entities: list[str], common_relations: np.ndarray) -> "Lexicon":
        ids: dict[str, int] = {}
        words = np.zeros((len(entities), WORDS), np.int32)
        for row, name in enumerate(entities):
            own = re.findall(r"[^\W\d_]+", name.casefold())[::-1][:WORDS]
            words[row, : len(own)] = [ids.setdefault(word, len(ids) + 1) for word in own]
        return cls(words, common_relations)


def most_common(relations: np.ndarray) -> np.ndarray:
    """`Lexicon.common_relations` for events with these relations."""
    ids, counts = np.unique(relations, return_counts=True)
    common = ids[np.argsort(-counts, kind="stable")][: SLOTS - 1].astype(np.int64)
    return np.pad(common, (0, SLOTS - 1 - len(common)), constant_values=-1)


class Neighbourhoods:
    """Describes pairs of actors in one past, whether they have met or not."""

    def __init__(self, pairs: Tally, lexicon: Lexicon) -> None:
        self._pairs, self._past, self._words = pairs, pairs.past, lexicon.words
        common, self._slots = lexicon.common_relations, np.full(pairs.past.relations, SLOTS - 1)
        self._slots[common[common >= 0]] = np.flatnonzero(common >= 0)

        ends = np.concatenate([pairs.cells.subjects, pairs.cells.objects])
        rates = np.tile(pairs.rates[:-1, [TWO_STEPS, WEEK, SLOW]].numpy(), (2, 1))
        self._rates = _sum_by(ends, rates, self._past.entities)  # [entities, 3]
        self.activity = self._rates[:, -1]
        """[entities]: the rate of each one's events, in both directions."""

    @cached_property
    def busiest(self) -> np.ndarray:
        """The actors that have had an event, the most active first."""
        active = np.flatnonzero(self.activity)
        return active[np.argsort(-self.activity[active], kind="stable")]

    def describe(self, cells: Cells) -> np.ndarray:
        """[cells, PAIR_FEATURES]"""
        entities = self._past.entities
        keys, positions = np.unique(cells.pairs().keys(entities, 1), return_inverse=True)
        pairs = Cells.of_keys(keys, entities, 1)
        subjects, objects = pairs.subjects, pairs.objects
        own, other = self._words[subjects], self._words[objects]  # [pairs, WORDS]
        is_shared = np.any([own == word[:, None] for word in other.T], axis=0)
        columns = [
            (self._word_rarity[own] * is_shared).max(1)[:, None],
            np.log1p(1e4 * self._walk(subjects, objects))[:, None],
            np.log1p(1e4 * self._walk(objects, subjects))[:, None],
            log_rates(self._mix(pairs) + self._mix(pairs.mirrored()), self._past.scale),
            self._actors[subjects],
            self._actors[objects],
        ]
        return np.concatenate(columns, axis=1, dtype=np.float32).take(positions, axis=0)

    def composition(self, grouping: Grouping) -> np.ndarray:
        """[groups, SLOTS]: the shares of each group's events."""
        is_used = grouping.of_relation >= 0
        slots = (grouping.of_relation * SLOTS + self._slots)[is_used]
        sums = np.bincount(slots, self._relation_counts[is_used] + 1, grouping.count * SLOTS)
        sums = sums.reshape(-1, SLOTS).astype(np.float32)
        return sums / sums.sum(1, keepdims=True).clip(min=1)

    def _mix(self, pairs: Cells) -> np.ndarray:
        """[pairs, 2 × SLOTS]: the rates of their relations, at a short and a long half-life."""
        rows, events = self._pairs.events_of(pairs)
        slots, size = rows * SLOTS + self._slots[events[:, RELATION]], len(pairs) * SLOTS
        weights = self._pairs.kernel[:, [FOUR_STEPS, SLOW]].numpy().take(events[:, TIME], axis=0)
        return _sum_by(slots, weights, size).reshape(len(pairs), 2 * SLOTS)

    def _walk(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The chance that a random walk over the past's events reaches each end in two steps."""
        keys, weights, closest, chances = self._neighbours
        between = closest[starts]  # [pairs, CLOSEST]
        onward = weights[rows_of(keys, ends[:, None] * self._past.entities + between)]
        return (chances[starts] * onward / np.maximum(self.activity[between], 1e-9)).sum(1)

    @cached_property
    def _actors(self) -> np.ndarray:
        """[entities, 6 + ACTOR_SLOTS]: what is rising around each, and its own mix of relations.

        The last word of a name is often a country, whose actors rise and fall together.
        """
        _, _, closest, chances = self._neighbours
        past, events, words = self._past, self._past.events, self._words
        of_neighbours = (chances[:, :, None] * _trend(self._rates, past.scale)[closest]).sum(1)
        by_word = _sum_by(words.ravel(), np.repeat(self._rates, WORDS, axis=0), words.max() + 1)
        by_word[0] = 0

        slots = self._slots.clip(max=ACTOR_SLOTS - 1)[events[:, RELATION]]
        weights, size = self._pairs.kernel[:, SLOW].numpy()[events[:, TIME]], ACTOR_SLOTS
        mix = np.zeros((past.entities, size))
        for end in (SUBJECT, OBJECT):
            mix += np.bincount(events[:, end] * size + slots, weights, mix.size).reshape(-1, size)
        shares = mix / (mix.sum(1, keepdims=True) + 0.02 / past.scale)
        of_namesakes = _trend(by_word, past.scale)[words[:, 0]]
        columns = of_neighbours, of_namesakes, chances[:, 0], chances.sum(1), np.sqrt(shares)
        return np.column_stack(columns).astype(np.float32)

    @cached_property
    def _neighbours(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The undirected pairs' keys and rates, and [entities, CLOSEST] partners and chances."""
        entities, cells = self._past.entities, self._pairs.cells
        is_other = cells.subjects != cells.objects
        cells, rates = cells[is_other], self._pairs.rates[:-1, SLOW].numpy()[is_other]
        both_ways = np.concatenate([cells.keys(entities, 1), cells.mirrored().keys(entities, 1)])
        keys, positions = np.unique(both_ways, return_inverse=True)
        weights = np.bincount(positions, np.tile(rates, 2), len(keys) + 1)

        actors, partners = np.divmod(keys, entities)
        order = np.lexsort((-weights[:-1], actors))
        places = np.arange(len(keys)) - np.searchsorted(actors, actors)
        kept, places = order[places < CLOSEST], places[places < CLOSEST]
        closest, chances = np.zeros((entities, CLOSEST), np.int64), np.zeros((entities, CLOSEST))
        closest[actors[kept], places] = partners[kept]
        chances[actors[kept], places] = weights[kept] / self.activity[actors[kept]]
        return keys, weights, closest, chances

    @cached_property
    def _word_rarity(self) -> np.ndarray:
        """[words]: the inverse document frequency among the names that the past has met."""
        active = self._words[self.busiest]
        counts = np.bincount(active.ravel(), minlength=self._words.max() + 1)
        rarity = np.log((len(active) + 1) / (counts + 1)).clip(min=0)
        rarity[0] = 0
        return rarity

    @cached_property
    def _relation_counts(self) -> np.ndarray:
        return np.bincount(self._past.events[:, RELATION], minlength=self._past.relations)


def _sum_by(keys: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Sum [n, columns] values into [size, columns]."""
    return np.column_stack([np.bincount(keys, column, size) for column in values.T]).astype(float)


def _trend(rates: np.ndarray, scale: float) -> np.ndarray:
    """The logarithms of the quicker rates over the last one, which is the slowest."""
    logs = np.log(rates * scale + 0.1)
    return logs[:, :-1] - logs[:, -1:]
