"""Weight that spreads from a query to every candidate, along recent events and shared words."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from data_service.history.index import Events
from data_service.tensors.padding import Padding, Subset
from data_service.tensors.ragged import segment_sum, take, take_or
from trainers.diffutkg.features.candidates import Candidates
from trainers.diffutkg.features.names import NameWords, WordList
from trainers.diffutkg.features.sparse import SparseMatrix

SPREADS, SHORT_TERM_SPREADS = 5, 2
ENDS_IN_EVENT = (True, True, True, False, False, False, True)
"""For each spread, whether its last hop is a recent event. Otherwise it is a shared word."""
GAIN = 10  # A spread is log(1 + GAIN · weight). Hops are linear, so it goes in at their start.


@dataclass(frozen=True)
class Propagation:
    """Those that end in an event reach only the active candidates, and have rows only for them."""

    values: list[Tensor]  # Each is [candidates or active ones + 1, queries], with a last row of 0.
    active: Subset
    """The candidates that took part in a recent event."""

    def at(self, places: Tensor) -> Tensor:
        """[queries, n, spreads], of [queries, n] places among the candidates."""
        return torch.stack([values.T.gather(1, at) for values, at in self._rows(places)], dim=2)

    def total(self, places: Tensor) -> Tensor:
        """[n, queries]: the sum of all spreads, at n places among the candidates."""
        first, *others = (take(values, at) for values, at in self._rows(places))
        for rows in others:
            first += rows
        return first

    def added_to(self, logits: Tensor, gates: Tensor) -> Tensor:
        """[candidates, queries] logits, plus the spreads weighted by [queries, spreads] gates."""
        return _WeightedSum.apply(logits, gates, self)

    def _rows(self, places: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        among_active = take(self.active.place, places)
        for values, ends_in_event in zip(self.values, ENDS_IN_EVENT, strict=False):
            yield values, among_active if ends_in_event else places


class _WeightedSum(torch.autograd.Function):
    """Its cost is its passes over memory. Autograd would make twice as many."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, gates: Tensor, spreads: Propagation) -> Tensor:
        # Padding has values of 0, so it may stand for any candidate.
        ctx.spreads, ctx.active = spreads, spreads.active.ids.clamp(max=logits.shape[0] - 1)
        by_event: list[tuple[Tensor, Tensor]] = []
        by_word: list[tuple[Tensor, Tensor]] = []
        for index, gate in enumerate(gates.T.contiguous().unbind()):
            (by_event if ENDS_IN_EVENT[index] else by_word).append(
                (spreads.values[index][:-1], gate)
            )
        of_active, of_all = torch.mul(*by_event[0]), torch.addcmul(logits, *by_word[0])
        for total, terms in ((of_active, by_event), (of_all, by_word)):
            for values, gate in terms[1:]:
                total.addcmul_(values, gate)
        return of_all.index_add_(0, ctx.active, of_active)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        spreads, of_active = ctx.spreads, take(gradient, ctx.active)
        gates = [
            (values[:-1] * (of_active if ends_in_event else gradient)).sum(0)
            for values, ends_in_event in zip(spreads.values, ENDS_IN_EVENT, strict=False)
        ]
        return gradient, torch.stack(gates, dim=1), None


class RecentGraph:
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
        padding: Padding,
    ) -> None:
        """`freshness` is [2, events]: their weights at the short and the middle half-life."""
        self._candidates, self._words, self._padding = candidates, words, padding
        self._entities, self._relations = len(candidates.place) - 1, relations
        objects = take(candidates.place, recent.objects)
        self._active = active = Subset.of(objects, candidates.size, padding)
        targets = take(active.place, objects)

        # Actors meet the same few others again and again, in the same few ways.
        self._kind_targets, self._kinds, entry = self._edges(targets, recent.relations, relations)
        self._kind_weights = segment_sum(entry, freshness[1], len(self._kinds))
        targets, self._sources, entry = self._edges(targets, recent.subjects, self._entities)
        self._short, middle = (segment_sum(entry, weights, len(targets)) for weights in freshness)
        self._events = SparseMatrix.of(targets, self._sources, middle, active.size, padding)

    def profiles(self, for_training: bool) -> SparseMatrix:
        """[candidates, relations]: how much each has lately been the object of each."""
        size, padding = self._candidates.size, self._padding
        rows = take_or(self._active.ids, self._kind_targets, size)
        matrix = SparseMatrix.of(rows, self._kinds, self._kind_weights.log1p(), size, padding)
        return matrix.with_transposed(rows, self._relations, padding) if for_training else matrix

    def spreads(
        self,
        subjects: Tensor,
        relations: Tensor,
        shortlist: Tensor,
        close: Tensor,
        lately: Tensor | None,
    ) -> Propagation:
        """`close` weighs the [queries, n] `shortlist`, and `lately` does for the short term."""
        padding, words = self._padding, self._words
        partners = Subset.of(shortlist, self._entities, padding)
        senders = Subset.of(self._sources, self._entities, padding)
        own_words = words.of_some(subjects, padding, repeats=True)
        partner_words = words.of_some(partners.ids, padding)
        used = Subset.of(torch.cat([own_words.word, partner_words.word]), words.vocabulary, padding)

        def shares(weights: Tensor) -> Tensor:
            """[partners + 1, queries]."""
            weights = GAIN * weights / (weights.sum(1, keepdim=True) + 0.1)
            dense = weights.new_zeros(partners.size + 1, len(subjects))
            return dense.scatter_(0, take(partners.place, shortlist).T, weights.T)

        def to_names_of(entities: WordList, count: int) -> SparseMatrix:
            word = take(used.place, entities.word)
            return SparseMatrix.of(entities.position, word, entities.rarity, count, padding)

        to_words = SparseMatrix.of_unsorted(
            _word_rows(partner_words, partners.size, used),
            partner_words.position,
            torch.ones_like(partner_words.rarity),
            used.size,
            padding,
        )
        to_candidates = to_names_of(self._candidates.words, self._candidates.size)
        # A subject's namesakes need not be candidates, so these are found among all senders.
        to_senders = to_names_of(words.of_some(senders.ids, padding), senders.size)
        from_partners = replace(self._events, columns=take(partners.place, self._sources))
        from_senders = replace(self._events, columns=take(senders.place, self._sources))
        own, close = _one_hot(own_words, len(subjects), used), shares(close)

        values = [
            self._usual_answers(relations),
            _log1p(from_partners @ close),  # The partners' partners.
            _log1p(from_senders @ (to_senders @ own)),  # The partners of the subject's namesakes.
            _log1p(to_candidates @ (to_words @ close)),  # The partners' namesakes.
            _log1p(to_candidates @ own),  # The subject's namesakes.
        ]
        if lately is not None:
            latest = shares(lately)
            values.append(_log1p(to_candidates @ (to_words @ latest)))
            values.append(_log1p(replace(from_partners, weights=self._short) @ latest))
        return Propagation(values, self._active)

    def _usual_answers(self, relations: Tensor) -> Tensor:
        # A query picks one entry of each row, so the logarithm is taken of the few entries.
        weights = _log1p(GAIN * self._kind_weights)
        size, padding = self._active.size, self._padding
        asked = weights.new_zeros(self._relations, len(relations)).scatter_(0, relations[None], 1)
        return SparseMatrix.of(self._kind_targets, self._kinds, weights, size, padding) @ asked

    def _edges(self, targets: Tensor, sources: Tensor, below: int) -> tuple[Tensor, Tensor, Tensor]:
        """The distinct (target, source) in order, and each event's position among them."""
        bits = below.bit_length()
        none = self._active.size << bits
        keys, entry = self._padding.distinct((targets << bits | sources).clamp_(max=none), none)
        return keys >> bits, keys & (2**bits - 1), entry


def _word_rows(words: WordList, entities: int, used: Subset) -> Tensor:
    """Each word's place among the `used` ones, with padding kept as padding."""
    return take(used.place, words.word).masked_fill_(words.position == entities, used.size)


def _one_hot(words: WordList, queries: int, used: Subset) -> Tensor:
    """[used + 1, queries]: GAIN at each query's own words."""
    cells = _word_rows(words, queries, used) * queries + words.position.clamp(max=queries - 1)
    dense = words.rarity.new_zeros(used.size + 1, queries)
    dense.view(-1).index_fill_(0, cells, GAIN)
    dense[-1].zero_()
    return dense


def _log1p(weights: Tensor) -> Tensor:
    """In place. On a CPU this is up to three times as fast as `log1p`, and off by under 1e-7."""
    return weights.add_(1).log_()
