"""Longer paths from a query to every candidate, over a longer past: `prior.path_events`.

A path first reaches actors that are related to the subject: its partners, their partners, or its
peers. *Peers* are actors whose own and whose partners' names have the same words as the subject's,
such as the people and offices of one country. The last hop is what those actors have done, in any
relation or in the query's own.
"""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from data_service.history.counts import Step
from data_service.history.index import History, PairCounts
from data_service.tensors.padding import Padding, Subset
from data_service.tensors.ragged import segment_sum, take, take_or
from trainers.diffutkg.features.candidates import Candidates
from trainers.diffutkg.features.names import NameWords
from trainers.diffutkg.features.propagation import LONG, SHORT, log1p_
from trainers.diffutkg.features.sparse import SparseMatrix

# Each feature is log(1 + gain · the weight that reaches the candidate). The gains, in order:
GAINS = (
    1000,  # 1. Partners of partners.
    3000,  # 2. Their partners in turn.
    1000,  # 3. Partners of peers.
    40,  # 4. Latest partners of peers, under the short half-life.
    100,  # 5. The partners' answers to the query's relation.
    100,  # 6. The peers' answers to it.
)
EVENTS_PER_RELATION = 1024  # Features 5 and 6 read so many of the relation's last events.
FAINT = 0.1  # Added to a sum of ties, so that an actor whose ties are all faint passes on less.


class PathGraph:
    """The last events before a time step, as weighted edges between their actors, the *nodes*."""

    def __init__(
        self, history: History, words: NameWords, now: Step, events: int, padding: Padding
    ) -> None:
        self._words, self._padding = words, padding
        recent = history.latest(now, events, padding)
        self._nodes = nodes = Subset.of(recent.objects, history.entity_count, padding)
        short, long = torch.exp2((recent.times - now) / history.half_lives[SHORT::LONG, None])

        stride = nodes.size + 1
        no_edge = nodes.size * stride
        event_sources = take(nodes.place, recent.subjects)
        event_keys = take(nodes.place, recent.objects) * stride + event_sources
        keys, edge_of_event = padding.distinct(event_keys.clamp_(max=no_edge), no_edge)
        targets, sources = keys // stride, keys % stride
        # The root keeps an actor's few main partners from taking all of its weight.
        ties = segment_sum(edge_of_event, long, len(keys)).sqrt_()
        totals = segment_sum(targets, ties, nodes.size) + FAINT

        def matrix(weights: Tensor) -> SparseMatrix:
            return SparseMatrix.of(targets, sources, weights, nodes.size, padding)

        self._random_walk = matrix(ties / take_or(totals, sources, 1))
        self._mean_of_partners = matrix(ties / take_or(totals, targets, 1))
        self._latest = matrix(segment_sum(edge_of_event, short, len(keys)))

        # Events in order of relation, and then of time. Padding comes last.
        is_padding = recent.objects == history.entity_count
        relations = recent.relations.masked_fill(is_padding, history.relation_count)
        self._relations, order = relations.int().sort(stable=True)
        self._event_sources = take(event_sources, order)
        self._event_objects = take(recent.objects, order)
        self._event_weights = take(long, order)

    def features(
        self,
        subjects: Tensor,
        partners: PairCounts,
        subject_of_row: Tensor,
        relations: Tensor,
        candidates: Candidates,
    ) -> list[Tensor]:
        """Return the features of GAINS, each [candidates + 1, rows] with a last row of 0.

        `subjects` are distinct, and `partners` are theirs. Paths that do not depend on the relation
        are followed once for each of them.
        """
        own_nodes = take(self._nodes.place, subjects)[None]
        on_partners = self._start_on_partners(partners, len(subjects))  # [nodes + 1, subjects]
        on_peers = self._peers(subjects, on_partners).scatter_(0, own_nodes, 0)
        two_hops = (self._random_walk @ on_partners).scatter_(0, own_nodes, 0)
        on_nodes = (
            two_hops,
            self._random_walk @ two_hops,
            self._random_walk @ on_peers,
            self._latest @ on_peers,
        )
        no_entity = len(candidates.place) - 1
        nodes = take(self._nodes.place, functional.pad(candidates.ids, (0, 1), value=no_entity))
        columns = subject_of_row.expand(len(nodes), -1)
        features = [
            log1p_(take(weights, nodes).mul_(gain)).gather(1, columns)
            for weights, gain in zip(on_nodes, GAINS, strict=False)
        ]
        answers = self._answers((on_partners, on_peers), subject_of_row, relations, candidates)
        gains = GAINS[len(features) :]
        return features + [log1p_(w.mul_(gain)) for w, gain in zip(answers, gains, strict=True)]

    def _start_on_partners(self, partners: PairCounts, subjects: int) -> Tensor:
        """Return [nodes + 1, subjects] weights: about 1, divided among each subject's partners."""
        ties = partners.counts.decayed[:, LONG].sqrt()
        totals = segment_sum(partners.query, ties, subjects) + FAINT
        nodes = take(self._nodes.place, partners.entity)
        start = ties.new_zeros(self._nodes.size + 1, subjects)
        cells = nodes * subjects + partners.query.clamp(max=subjects - 1)
        start.view(-1).scatter_(0, cells, ties / take_or(totals, partners.query, 1))
        start[-1].zero_()  # Padding, and partners that are no nodes, have been written here.
        return start

    def _peers(self, subjects: Tensor, on_partners: Tensor) -> Tensor:
        """Return [nodes + 1, subjects] weights between 0 and 1."""
        used_words, nodes_to_words, words_to_nodes = self._name_matrices
        own = self._words.of_entities(subjects, self._padding)
        own_words = on_partners.new_zeros(used_words.size + 1, len(subjects) + 1)
        cells = take(used_words.place, own.word) * (len(subjects) + 1) + own.position
        own_words.view(-1).scatter_(0, cells, own.rarity)
        own_words[-1].zero_()
        profiles = _unit_columns(own_words[:, :-1]) + _unit_columns(nodes_to_words @ on_partners)
        cosines = words_to_nodes @ _unit_columns(profiles)
        # A person's name says nothing, but the names of the person's partners do.
        return (self._mean_of_partners @ cosines).add_(cosines).mul_(0.5).square_()

    @cached_property
    def _name_matrices(self) -> tuple[Subset, SparseMatrix, SparseMatrix]:
        """The nodes' words; their rarities as [words, nodes]; and those as unit [nodes, words]."""
        padding, size = self._padding, self._nodes.size
        names = self._words.of_entities(self._nodes.ids, padding)
        is_padding = names.position == size
        vocabulary = self._words.vocabulary
        used = Subset.of(names.word.masked_fill(is_padding, vocabulary), vocabulary, padding)
        places = take(used.place, names.word).masked_fill_(is_padding, used.size)
        norms = segment_sum(names.position, names.rarity.square(), size).sqrt_()
        unit_weights = names.rarity / take_or(norms, names.position, 1)
        return (
            used,
            SparseMatrix.of_unsorted(places, names.position, names.rarity, used.size, padding),
            SparseMatrix.of(names.position, places, unit_weights, size, padding),
        )

    def _answers(
        self,
        starts: tuple[Tensor, ...],
        subject_of_row: Tensor,
        relations: Tensor,
        candidates: Candidates,
    ) -> list[Tensor]:
        """Move each of the [nodes + 1, subjects] weights along events of each row's relation."""
        rows, no_event = len(relations), len(self._relations)
        bounds = torch.stack([relations, relations + 1]).int()
        first, stop = torch.searchsorted(self._relations, bounds)[..., None]
        events = stop - 1 - torch.arange(min(EVENTS_PER_RELATION, no_event), device=stop.device)
        events.masked_fill_(events < first, no_event)  # [rows, events]

        sources = take_or(self._event_sources, events, self._nodes.size)
        source_cells = sources * starts[0].shape[1] + subject_of_row[:, None]
        weights = take_or(self._event_weights, events, 0)
        targets = take_or(take(candidates.place, self._event_objects), events, candidates.size)
        cells = (targets * rows + torch.arange(rows, device=stop.device)[:, None]).flatten()
        moved = []
        for start in starts:
            values = (take(start.flatten(), source_cells) * weights).flatten()
            sums = segment_sum(cells, values, (candidates.size + 1) * rows).view(-1, rows)
            sums[-1].zero_()
            moved.append(sums)
        return moved


def _unit_columns(matrix: Tensor) -> Tensor:
    return matrix / matrix.square().sum(0).sqrt().clamp(min=1e-6)
