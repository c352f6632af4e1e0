"""The continual protocol and the two stricter readings of it. See docs/evaluation.md."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cluster.training.ranks import Ranks
from data_service.core.facts import Facts, with_inverses
from data_service.core.growth import ROLE, SNAPSHOT, VALID, FactLifetimes, in_use
from data_service.core.layouts import SnapshotSizes
from trainers.ranking.filtered import KnownAnswers, chunk_size, rank_all, rank_answers

Scores = Callable[[Tensor, Tensor, int], Tensor]
"""From heads, directed relations and a number of entities to scores for that many first ones."""


@dataclass(frozen=True)
class Protocol:
    known_up_to: int
    """The snapshot whose entities are the candidates, and whose facts so far are filtered."""
    filter_valid: bool = True


class FilteredEvaluator:
    """Ranks held-out facts as things stand at one snapshot: what has been removed is gone."""

    def __init__(self, facts: Facts, sizes: SnapshotSizes, now: int, ranks: Ranks) -> None:
        lifetimes, self._sizes, self._ranks = FactLifetimes(facts), sizes, ranks
        # A held-out fact that was later trained on is no longer asked, but is still filtered.
        self._facts, self._stated = facts[lifetimes.holds(now)], facts[lifetimes.stated(now)]
        self._relations = 2 * sizes.relations[now]
        alive = in_use(self._facts, sizes.entities[now], sizes.relations[now])[0]
        self._retired = torch.from_numpy(np.flatnonzero(~alive)).to(ranks.device)
        self._known: dict[Protocol, KnownAnswers] = {}

    def held_out(self, snapshot: int, role: int) -> Facts:
        return self._facts[(self._facts[:, SNAPSHOT] == snapshot) & (self._facts[:, ROLE] == role)]

    def rank(self, scores: Scores, facts: Facts, protocols: Sequence[Protocol]) -> Tensor:
        """[2 · facts, protocols]: the filtered ranks of both ends of each fact."""
        questions, answers = self._questions(facts)
        questions, order = questions.sort(stable=True)
        answers = answers[order]
        by_size: dict[int, list[int]] = {}
        for column, protocol in enumerate(protocols):
            by_size.setdefault(self._sizes.entities[protocol.known_up_to], []).append(column)
        widest = max(by_size)
        known = [self._known_under(protocol) for protocol in protocols] if len(facts) else []

        def rank_chunk(rows: Tensor) -> Tensor:
            # A question with many answers is scored once.
            asked, row = questions[rows].unique_consecutive(return_inverse=True)
            table = scores(asked // self._relations, asked % self._relations, widest)
            table[:, self._retired[self._retired < widest]] = -torch.inf
            table = table.index_select(0, row)
            found = table.new_empty(len(rows), len(protocols), dtype=torch.float64)
            for size, columns in by_size.items():
                filters = [known[column].of(questions[rows]) for column in columns]
                found[:, columns] = rank_answers(table[:, :size], answers[rows], filters)[:, 1:]
            return found

        positions = torch.arange(len(questions), device=questions.device)
        chunks = positions.split(chunk_size(widest)) if len(positions) else []
        return rank_all(chunks, rank_chunk, len(protocols), self._ranks)

    def _questions(self, facts: Facts) -> tuple[Tensor, Tensor]:
        heads, relations, tails = torch.from_numpy(with_inverses(facts[:, :3])).T
        device = self._ranks.device
        return (heads * self._relations + relations).to(device), tails.to(device)

    def _known_under(self, protocol: Protocol) -> KnownAnswers:
        if protocol not in self._known:
            facts = self._stated[self._stated[:, SNAPSHOT] <= protocol.known_up_to]
            facts = facts if protocol.filter_valid else facts[facts[:, ROLE] != VALID]
            entities = self._sizes.entities[protocol.known_up_to]
            self._known[protocol] = KnownAnswers(*self._questions(facts), entities)
        return self._known[protocol]
