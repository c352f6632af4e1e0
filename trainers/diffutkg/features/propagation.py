"""Weight propagated from a query to every candidate, along recent events and shared name words.

Each path from the query gives one feature: log(1 + GAIN · the weight that reaches the candidate).
Two entities are *similar* if their names share words, and more so if the words are rare.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from data_service.history.index import Events
from data_service.tensors.padding import Padding, Subset
from data_service.tensors.ragged import segment_sum, take, take_or
from trainers.diffutkg.features.candidates import Candidates
from trainers.diffutkg.features.names import NameWords, WordList
from trainers.diffutkg.features.sparse import SparseMatrix

# The features in order, and whether the last hop of each is a recent event or a shared word.
ENDS_IN_EVENT = (
    True,  # 1. Objects of the relation: recent answers to (any, r, ?).
    True,  # 2. Partners of partners: whom the subject's partners have recently met.
    True,  # 3. Partners of similar entities: whom those similar to the subject have recently met.
    False,  # 4. Similar to partners: entities that are similar to the subject's partners.
    False,  # 5. Similar to the subject.
    False,  # 6. Similar to latest partners: feature 4 under the short half-life.
    True,  # 7. Partners of latest partners: feature 2 under the short half-life.
)
SHORT_TERM_FEATURES = 2  # The last two, which need `prior.short_term`.
GAIN = 10  # Hops are linear, so it is applied at a path's start, where there are few entries.
SHORT, MIDDLE, LONG = range(3)  # Positions in `prior.half_lives`.


class PartnerWeights(NamedTuple):
    """How strongly each query is tied to its shortlisted partners. Both are [rows, partners]."""

    long_term: Tensor
    short_term: Tensor | None


@dataclass(frozen=True)
class Propagation:
    """The propagated features of every (candidate, query).

    A feature that ends in an event is 0 for all but the active candidates, so it has rows for
    those alone.
    """

    values: list[Tensor]  # Each is [candidates or active ones + 1, rows], with a last row of 0.
    only_active: tuple[bool, ...]  # For each of `values`: which of the two heights it has.
    active: Subset  # The places of the candidates that took part in a recent event.

    def extended(self, values: list[Tensor]) -> "Propagation":
        """Append features that have a row for every candidate."""
        only_active = self.only_active + (False,) * len(values)
        return Propagation(self.values + values, only_active, self.active)

    def gather(self, places: Tensor) -> Tensor:
        """Return the [rows, n, features] features at [rows, n] places among the candidates."""
        features = [values.T.gather(1, positions) for values, positions in self._locate(places)]
        return torch.stack(features, dim=2)

    def total(self, places: Tensor) -> Tensor:
        """Return the [n, rows] sum of all features at n places among the candidates."""
        total, *others = (take(values, positions) for values, positions in self._locate(places))
        for feature in others:
            total += feature
        return total

    def added_to(self, logits: Tensor, gates: Tensor) -> Tensor:
        """Add the features, weighted by [rows, features] gates, to [candidates, rows] logits."""
        return _GatedSum.apply(logits, gates, self)

    def _locate(self, places: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each feature's values, with the positions of these candidates in them."""
        among_active = take(self.active.place, places)
        for values, only_active in zip(self.values, self.only_active, strict=True):
            yield values, among_active if only_active else places


class _GatedSum(torch.autograd.Function):
    """logits + Σ gate · feature. Passes over memory are its cost, and autograd's are double."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, gates: Tensor, propagation: Propagation) -> Tensor:
        ctx.propagation = propagation
        # Padding has values of 0, so it may stand for any candidate.
        ctx.active = propagation.active.ids.clamp(max=logits.shape[0] - 1)
        active_terms: list[tuple[Tensor, Tensor]] = []
        full_terms: list[tuple[Tensor, Tensor]] = []
        for feature, gate in enumerate(gates.T.contiguous().unbind()):
            terms = active_terms if propagation.only_active[feature] else full_terms
            terms.append((propagation.values[feature][:-1], gate))

        # The first term of each sum allocates it, and the others are added in place.
        active_sum = torch.mul(*active_terms[0])  # [active, rows]
        total = torch.addcmul(logits, *full_terms[0])  # [candidates, rows]
        for values, gate in active_terms[1:]:
            active_sum.addcmul_(values, gate)
        for values, gate in full_terms[1:]:
            total.addcmul_(values, gate)
        return total.index_add_(0, ctx.active, active_sum)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        active_gradient = take(gradient, ctx.active)
        propagation = ctx.propagation
        gate_gradients = [
            (values[:-1] * (active_gradient if only_active else gradient)).sum(0)
            for values, only_active in zip(propagation.values, propagation.only_active, strict=True)
        ]
        return gradient, torch.stack(gate_gradients, dim=1), None


class _Edges(NamedTuple):
    """Distinct (target, source) pairs, sorted. Targets are places among the active candidates."""

    targets: Tensor  # [edges]
    sources: Tensor  # [edges]: entities or relations
    of_event: Tensor  # [events]: each event's edge

    def weights(self, event_weights: Tensor) -> Tensor:
        return segment_sum(self.of_event, event_weights, len(self.targets))


class RecentGraph:
    """The graph's recent events, as weighted edges into the candidates of one time step.

    Nothing that it gives for a candidate depends on which the other candidates are.
    """

    def __init__(
        self,
        recent: Events,
        decay: Tensor,
        relations: int,
        candidates: Candidates,
        words: NameWords,
        padding: Padding,
    ) -> None:
        """`decay` is [2, events]: the events' weights under the SHORT and the MIDDLE half-life."""
        self._candidates = candidates
        self._words = words
        self._padding = padding
        self._entities = len(candidates.place) - 1
        self._relations = relations
        object_places = take(candidates.place, recent.objects)
        self._active = Subset.of(object_places, candidates.size, padding)
        targets = take(self._active.place, object_places)

        # Actors meet the same few others in the same few ways, so merging repeats saves much work.
        self._relation_edges = self._merge(targets, recent.relations, relations)
        self._relation_weights = self._relation_edges.weights(decay[MIDDLE])
        edges = self._merge(targets, recent.subjects, self._entities)
        self._short_weights, middle_weights = (edges.weights(weights) for weights in decay)
        self._adjacency = SparseMatrix.of(  # [active, entities]
            edges.targets, edges.sources, middle_weights, self._active.size, padding
        )

    def profiles(self, for_training: bool) -> SparseMatrix:
        """Return the [candidates, relations] log decayed counts of being each relation's object."""
        edges, size, padding = self._relation_edges, self._candidates.size, self._padding
        rows = take_or(self._active.ids, edges.targets, size)
        matrix = SparseMatrix.of(rows, edges.sources, self._relation_weights.log1p(), size, padding)
        return matrix.with_transposed(rows, self._relations, padding) if for_training else matrix

    def propagate(
        self, subjects: Tensor, relations: Tensor, shortlist: Tensor, weights: PartnerWeights
    ) -> Propagation:
        """Compute the features of ENDS_IN_EVENT. `shortlist` is [rows, partners] entities."""
        padding, words = self._padding, self._words
        # Each hop is a sparse product, over only the entities and words that this batch reaches.
        partners = Subset.of(shortlist, self._entities, padding)
        sources = Subset.of(self._adjacency.columns, self._entities, padding)
        subject_words = words.of_entities(subjects, padding, repeats=True)
        partner_words = words.of_entities(partners.ids, padding)
        word_ids = torch.cat([subject_words.word, partner_words.word])
        used_words = Subset.of(word_ids, words.vocabulary, padding)

        partners_to_words = self._names_to_words(partner_words, partners.size, used_words)
        words_to_candidates = self._words_to_names(
            self._candidates.words, self._candidates.size, used_words
        )
        # Entities similar to the subject need not be candidates, so look among all edges' sources.
        source_words = words.of_entities(sources.ids, padding)
        words_to_sources = self._words_to_names(source_words, sources.size, used_words)
        partners_to_active = self._adjacency_from(partners)
        sources_to_active = self._adjacency_from(sources)

        on_words = _start_on_words(subject_words, len(subjects), used_words)
        on_partners = _start_on_partners(weights.long_term, shortlist, partners)
        values = [
            self._objects_of_relations(relations),  # 1
            log1p_(partners_to_active @ on_partners),  # 2
            log1p_(sources_to_active @ (words_to_sources @ on_words)),  # 3
            log1p_(words_to_candidates @ (partners_to_words @ on_partners)),  # 4
            log1p_(words_to_candidates @ on_words),  # 5
        ]
        if weights.short_term is not None:
            on_latest = _start_on_partners(weights.short_term, shortlist, partners)
            latest_to_active = replace(partners_to_active, weights=self._short_weights)
            values += [
                log1p_(words_to_candidates @ (partners_to_words @ on_latest)),  # 6
                log1p_(latest_to_active @ on_latest),  # 7
            ]
        return Propagation(values, ENDS_IN_EVENT[: len(values)], self._active)

    def _objects_of_relations(self, relations: Tensor) -> Tensor:
        # A query picks one entry of each row, so the logarithm is taken of the few entries.
        weights = log1p_(GAIN * self._relation_weights)
        one_hot = weights.new_zeros(self._relations, len(relations)).scatter_(0, relations[None], 1)
        targets, sources, _ = self._relation_edges
        matrix = SparseMatrix.of(targets, sources, weights, self._active.size, self._padding)
        return matrix @ one_hot

    def _adjacency_from(self, entities: Subset) -> SparseMatrix:
        """Return the [active, entities + 1] edges. Other sources share the last column."""
        return replace(self._adjacency, columns=take(entities.place, self._adjacency.columns))

    def _names_to_words(self, words: WordList, names: int, used_words: Subset) -> SparseMatrix:
        """Return the [used words, names] matrix that is 1 where a name has a word."""
        rows = _word_places(words, names, used_words)
        ones = torch.ones_like(words.rarity)
        return SparseMatrix.of_unsorted(rows, words.position, ones, used_words.size, self._padding)

    def _words_to_names(self, words: WordList, names: int, used_words: Subset) -> SparseMatrix:
        """Return the [names, used words + 1] matrix of the rarities of each name's words."""
        columns = take(used_words.place, words.word)
        return SparseMatrix.of(words.position, columns, words.rarity, names, self._padding)

    def _merge(self, targets: Tensor, sources: Tensor, source_count: int) -> _Edges:
        """Merge the events that have the same target and source."""
        bits = source_count.bit_length()  # A key has the source in these low bits.
        no_key = self._active.size << bits
        event_keys = (targets << bits | sources).clamp_(max=no_key)
        keys, of_event = self._padding.distinct(event_keys, no_key)
        return _Edges(keys >> bits, keys & (2**bits - 1), of_event)


def _word_places(words: WordList, names: int, used_words: Subset) -> Tensor:
    """Return each word's place among the used ones, with padding kept as padding."""
    return take(used_words.place, words.word).masked_fill_(words.position == names, used_words.size)


def _start_on_words(subject_words: WordList, rows: int, used_words: Subset) -> Tensor:
    """Return [used words + 1, rows] weights: GAIN on each word of the query's subject."""
    word_places = _word_places(subject_words, rows, used_words)
    cells = word_places * rows + subject_words.position.clamp(max=rows - 1)
    start = subject_words.rarity.new_zeros(used_words.size + 1, rows)
    start.view(-1).index_fill_(0, cells, GAIN)
    start[-1].zero_()  # Padding has been written here.
    return start


def _start_on_partners(weights: Tensor, shortlist: Tensor, partners: Subset) -> Tensor:
    """Return [partners + 1, rows] weights: GAIN, divided among each query's partners."""
    # The 0.1 lets a subject whose ties are all faint send less than the whole.
    shares = GAIN * weights / (weights.sum(1, keepdim=True) + 0.1)
    start = shares.new_zeros(partners.size + 1, len(shortlist))
    return start.scatter_(0, take(partners.place, shortlist).T, shares.T)


def log1p_(weights: Tensor) -> Tensor:
    """Take log(1 + x) in place: on a CPU up to three times as fast as `log1p`, within 1e-7."""
    return weights.add_(1).log_()
