"""Weight that flows from a query to every candidate, along recent events and shared words."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from data_service.history import Events, Past
from data_service.ordering import distinct
from data_service.ragged import pick
from trainers.diffutkg.candidates import Candidates
from trainers.diffutkg.flow import Flow
from trainers.diffutkg.names import NameWords

SPREADS, SHORT_TERM_SPREADS = 5, 2
ID_BITS = 31
GAIN = 10  # A spread is log(1 + GAIN · weight). Flows are linear, so it goes in at their start.


class Surroundings:
    """The graph's recent events, as they reach some candidates at one time step.

    Nothing that it gives for a candidate depends on which the other candidates are.
    """

    def __init__(
        self,
        recent: Events,
        freshness: Tensor,
        relations: int,
        candidates: Candidates,
        words: NameWords,
    ) -> None:
        """`freshness` is [2, events]: their weights at the short and the middle half-life."""
        self._candidates, self._words, self._size = candidates, words, len(candidates.ids)
        self._relations = relations
        targets = pick(candidates.place, recent.objects)
        kept = (targets >= 0).nonzero()[:, 0]
        subjects, kinds, targets, short, fresh = (
            pick(column, kept)
            for column in (recent.subjects, recent.relations, targets, *freshness)
        )
        # Actors meet the same few others again and again, in the same few ways.
        self._kinds, self._kind_targets, self._kind_weights = _summed(kinds, targets, fresh)
        self._subjects, self._targets, self._short, self._fresh = _summed(
            subjects, targets, short, fresh
        )

    @cached_property
    def profiles(self) -> Flow:
        """[candidates, relations]: how much each has lately been the object of each."""
        return Flow(self._kinds, self._kind_targets, self._kind_weights.log1p(), self._size)

    def spreads(
        self, subjects: Tensor, relations: Tensor, partners: Past, lately: Tensor | None
    ) -> Tensor:
        """[spreads, candidates, rows]. `lately` weighs the partners for the short-term ones."""
        count = SPREADS + SHORT_TERM_SPREADS * (lately is not None)
        spreads = self._fresh.new_empty(count, self._size, len(subjects))
        flows = self._flows(subjects, relations, partners, lately)
        for spread, flow in zip(spreads, flows, strict=True):
            # On a CPU this is three times as fast as `log1p`, and off by under 1e-7.
            torch.log(flow.add_(1), out=spread)
        return spreads

    def _flows(
        self, subjects: Tensor, relations: Tensor, partners: Past, lately: Tensor | None
    ) -> Iterator[Tensor]:
        """One at a time, so that each is still in the cache when its logarithm is taken."""
        rows, decayed = len(subjects), partners.counts.decayed
        at = pick(self._candidates.place, partners.entity), partners.query

        def shares(weights: Tensor) -> Tensor:
            total = weights.new_zeros(rows).index_add_(0, partners.query, weights)
            weights = GAIN * weights / (pick(total, partners.query) + 0.1)
            return _dense((self._size, rows), at, weights)

        close = shares(decayed[:, 1] + 0.1 * decayed[:, 2])
        own_words = self._words.of_some(subjects)
        yield self._usual_answers(relations)
        yield self._by_event[0](close)  # The partners' partners.
        yield self._partners_of_namesakes(own_words, rows)
        yield self._namesakes(close)
        yield self._own_namesakes(own_words, rows)
        if lately is not None:
            latest = shares(lately)
            yield self._namesakes(latest)
            yield self._by_event[1](latest)

    def _usual_answers(self, relations: Tensor) -> Tensor:
        asked = torch.arange(self._relations, device=relations.device)[:, None] == relations
        return Flow(self._kinds, self._kind_targets, GAIN * self._kind_weights, self._size)(asked)

    def _namesakes(self, columns: Tensor) -> Tensor:
        _, to_words, to_names = self._by_word
        return to_names(to_words(columns))

    def _own_namesakes(self, own: NameWords, rows: int) -> Tensor:
        used, _, to_names = self._by_word
        at = torch.searchsorted(used, own.word), own.entity
        return to_names(_dense((max(len(used), 1), rows), at, torch.full_like(own.rarity, GAIN)))

    def _partners_of_namesakes(self, own: NameWords, rows: int) -> Tensor:
        """A subject's compatriots need not be candidates, so this starts from its words."""
        asked, position = distinct(own.word)
        positions = own.word.new_full((own.vocabulary,), -1)
        positions[asked] = torch.arange(len(asked), device=asked.device)
        said = pick(positions, self._words_of_events.word)
        kept = (said >= 0).nonzero()[:, 0]
        events = pick(self._words_of_events.entity, kept)
        to_partners = Flow(
            pick(said, kept), pick(self._targets, events), pick(self._fresh, events), self._size
        )
        at = position, own.entity
        return to_partners(_dense((max(len(asked), 1), rows), at, GAIN * own.rarity))

    @cached_property
    def _words_of_events(self) -> NameWords:
        return self._words.of_some(self._subjects)

    @cached_property
    def _by_word(self) -> tuple[Tensor, Flow, Flow]:
        """The words of the candidates, with the flows to them and back."""
        words = self._candidates.words
        used, word = distinct(words.word)
        to_words = Flow(word, words.entity, torch.ones_like(words.rarity), self._size)
        to_names = Flow(word, words.entity, words.rarity, self._size)
        return used, to_words.reversed(max(len(used), 1)), to_names

    @cached_property
    def _by_event(self) -> list[Flow]:
        """From candidate to candidate, at the middle and the short half-life."""
        sources = pick(self._candidates.place, self._subjects)
        kept = (sources >= 0).nonzero()[:, 0]
        ends = pick(sources, kept), pick(self._targets, kept)
        return [Flow(*ends, pick(of, kept), self._size) for of in (self._fresh, self._short)]


def _summed(sources: Tensor, targets: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
    """Each distinct source and target, in order of the targets, with the sums of its weights."""
    keys, pair = distinct(targets << ID_BITS | sources)
    sums = (weight.new_zeros(len(keys)).index_add_(0, pair, weight) for weight in weights)
    return keys & (2**ID_BITS - 1), keys >> ID_BITS, *sums


def _dense(shape: tuple[int, int], at: tuple[Tensor, Tensor], weights: Tensor) -> Tensor:
    totals = weights.new_zeros(shape)
    totals.view(-1).index_add_(0, at[0] * shape[1] + at[1], weights)
    return totals
