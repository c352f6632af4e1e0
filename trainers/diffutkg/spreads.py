"""Weight that flows from a query to every candidate, along recent events and shared words."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from data_service.history import Events, Past
from data_service.ragged import pick
from trainers.diffutkg.candidates import Candidates
from trainers.diffutkg.names import NameWords

SPREADS, SHORT_TERM_SPREADS = 5, 2
GAIN = 10  # A spread is log(1 + GAIN · weight). Flows are linear, so it goes in at their start.


class Flow:
    """A sparse [targets, sources] matrix, to multiply dense [sources, rows] columns by."""

    def __init__(self, source: Tensor, target: Tensor, weight: Tensor, targets: int) -> None:
        target, order = target.int().sort(stable=True)
        self._source, self._weight = pick(source, order), pick(weight, order)
        self._offsets = torch.searchsorted(target, torch.arange(targets, device=target.device))

    def __call__(self, columns: Tensor) -> Tensor:
        return functional.embedding_bag(
            self._source, columns, self._offsets, mode="sum", per_sample_weights=self._weight
        )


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
        targets = pick(candidates.place, recent.objects)
        kept = (targets >= 0).nonzero()[:, 0]
        self._subjects, kinds, self._targets = (
            pick(column, kept) for column in (recent.subjects, recent.relations, targets)
        )
        self._short, self._fresh = freshness.index_select(1, kept)

        # Most of a large graph has no recent event. All those candidates share row 0.
        is_active = torch.zeros_like(candidates.ids).index_fill_(0, self._targets, 1)
        self.profile_row = is_active.cumsum(0) * is_active
        self._by_relation = self._totals(
            (1 + int(is_active.sum()), relations),
            (pick(self.profile_row, self._targets), kinds),
            self._fresh,
        )

    @cached_property
    def profiles(self) -> Tensor:
        """[profile rows, relations]: how much a candidate has lately been the object of each."""
        return self._by_relation.log1p()

    def spreads(
        self, subjects: Tensor, relations: Tensor, partners: Past, lately: Tensor | None
    ) -> list[Tensor]:
        """Each is [candidates, rows]. `lately` weighs the partners for the short-term spreads."""
        rows, decayed = len(subjects), partners.counts.decayed
        at = self._candidates.place[partners.entity], partners.query

        def shares(weights: Tensor) -> Tensor:
            total = weights.new_zeros(rows).index_add_(0, partners.query, weights)[partners.query]
            return self._totals((self._size, rows), at, GAIN * weights / (total + 0.1))

        close = shares(decayed[:, 1] + 0.1 * decayed[:, 2])
        own_words = self._words.of_some(subjects)
        flows = [
            self._by_event[0](close),  # The partners' partners.
            self._partners_of_namesakes(own_words, rows),
            self._namesakes(close),
            self._own_namesakes(own_words, rows),
        ]
        if lately is not None:
            latest = shares(lately)
            flows += [self._namesakes(latest), self._by_event[1](latest)]
        popular = _log1p(self._by_relation.index_select(1, relations).mul_(GAIN))
        return [pick(popular, self.profile_row), *map(_log1p, flows)]

    def _namesakes(self, columns: Tensor) -> Tensor:
        _, to_words, to_names = self._by_word
        return to_names(to_words(columns))

    def _own_namesakes(self, own: NameWords, rows: int) -> Tensor:
        used, _, to_names = self._by_word
        at = torch.searchsorted(used, own.word), own.entity
        return to_names(
            self._totals((max(len(used), 1), rows), at, torch.full_like(own.rarity, GAIN))
        )

    def _partners_of_namesakes(self, own: NameWords, rows: int) -> Tensor:
        """A subject's compatriots need not be candidates, so this starts from its words."""
        asked, position = own.word.unique(return_inverse=True)
        positions = own.word.new_full((own.vocabulary,), -1)
        positions[asked] = torch.arange(len(asked), device=asked.device)
        said = pick(positions, self._words_of_events.word)
        kept = (said >= 0).nonzero()[:, 0]
        events = pick(self._words_of_events.entity, kept)
        to_partners = Flow(
            pick(said, kept), pick(self._targets, events), pick(self._fresh, events), self._size
        )
        at = position, own.entity
        return to_partners(self._totals((max(len(asked), 1), rows), at, GAIN * own.rarity))

    @cached_property
    def _words_of_events(self) -> NameWords:
        return self._words.of_some(self._subjects)

    @cached_property
    def _by_word(self) -> tuple[Tensor, Flow, Flow]:
        """The words of the candidates, with the flows to them and back."""
        words = self._candidates.words
        used, word = words.word.unique(return_inverse=True)
        return (
            used,
            Flow(words.entity, word, torch.ones_like(words.rarity), max(len(used), 1)),
            Flow(word, words.entity, words.rarity, self._size),
        )

    @cached_property
    def _by_event(self) -> list[Flow]:
        """From candidate to candidate, at the middle and the short half-life."""
        sources = pick(self._candidates.place, self._subjects)
        # Actors meet the same few others again and again, so events are summed by pair.
        keys = self._targets * self._size + sources.clamp(min=0)
        pairs, pair = keys.unique(return_inverse=True)
        return [
            Flow(
                pairs % self._size,
                pairs // self._size,
                weights.new_zeros(len(pairs)).index_add_(0, pair, weights * (sources >= 0)),
                self._size,
            )
            for weights in (self._fresh, self._short)
        ]

    @staticmethod
    def _totals(shape: tuple[int, ...], at: tuple[Tensor, Tensor], weights: Tensor) -> Tensor:
        totals = weights.new_zeros(shape)
        totals.view(-1).index_add_(0, at[0] * shape[1] + at[1], weights)
        return totals


def _log1p(values: Tensor) -> Tensor:
    """In place. On a CPU this is three times as fast as `log1p_`, and off by under 1e-7."""
    return values.add_(1).log_()
