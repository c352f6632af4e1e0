"""The continual protocol and the two stricter readings of it. See docs/evaluation.md."""

from collections import defaultdict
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
"""Takes heads, directed relations and a number n, and scores the first n entities as tails."""


@dataclass(frozen=True)
class RankingProtocol:
    """An evaluation protocol: which entities are candidates, and which facts are filtered out."""

    known_up_to: int
    """The snapshot whose entities are the candidates, and whose facts so far are filtered."""
    filter_valid: bool = True
    """Whether validation facts are filtered too. LKGE's protocol leaves them in."""


class FilteredEvaluator:
    """Ranks held-out facts as things stand at snapshot `now`: what has been removed is gone."""

    def __init__(self, facts: Facts, sizes: SnapshotSizes, now: int, ranks: Ranks) -> None:
        self._sizes = sizes
        self._ranks = ranks
        self._directed_relations = 2 * sizes.relations[now]
        # A held-out fact that was later trained on is no longer asked, but is still filtered.
        lifetimes = FactLifetimes(facts)
        self._holding = facts[lifetimes.holds(now)]
        self._stated = facts[lifetimes.stated(now)]
        entity_in_use, _ = in_use(self._holding, sizes.entities[now], sizes.relations[now])
        self._retired = torch.from_numpy(np.flatnonzero(~entity_in_use)).to(ranks.device)
        self._known_answers: dict[RankingProtocol, KnownAnswers] = {}

    def held_out(self, snapshot: int, role: int) -> Facts:
        """Return the snapshot's VALID or TEST facts that are still to be asked."""
        facts = self._holding
        return facts[(facts[:, SNAPSHOT] == snapshot) & (facts[:, ROLE] == role)]

    def rank(self, scores: Scores, facts: Facts, protocols: Sequence[RankingProtocol]) -> Tensor:
        """Return the filtered ranks of both ends of the facts, as [2 · facts, protocols].

        The rows are sorted by question, so that a question with many answers is scored once.
        """
        questions, answers = self._questions_and_answers(facts)
        questions, order = questions.sort(stable=True)
        answers = answers[order]
        # Protocols with the same candidates differ only in their filter, and are ranked together.
        columns_by_candidates: dict[int, list[int]] = defaultdict(list)
        for column, protocol in enumerate(protocols):
            columns_by_candidates[self._sizes.entities[protocol.known_up_to]].append(column)
        most_candidates = max(columns_by_candidates)
        known = [self._known_under(protocol) for protocol in protocols] if len(facts) else []

        def rank_chunk(rows: Tensor) -> Tensor:
            chunk_scores = self._score_questions(scores, questions[rows], most_candidates)
            ranks = chunk_scores.new_empty(len(rows), len(protocols), dtype=torch.float64)
            for candidates, columns in columns_by_candidates.items():
                filters = [known[column].of(questions[rows]) for column in columns]
                raw_and_filtered = rank_answers(
                    chunk_scores[:, :candidates], answers[rows], filters
                )
                ranks[:, columns] = raw_and_filtered[:, 1:]
            return ranks

        positions = torch.arange(len(questions), device=questions.device)
        chunks = positions.split(chunk_size(most_candidates)) if len(positions) else []
        return rank_all(chunks, rank_chunk, len(protocols), self._ranks)

    def _score_questions(self, scores: Scores, questions: Tensor, candidates: int) -> Tensor:
        """Score sorted questions, each distinct one once. Retired entities score -inf."""
        distinct, positions = questions.unique_consecutive(return_inverse=True)
        heads = distinct // self._directed_relations
        relations = distinct % self._directed_relations
        distinct_scores = scores(heads, relations, candidates)
        distinct_scores[:, self._retired[self._retired < candidates]] = -torch.inf
        return distinct_scores.index_select(0, positions)

    def _questions_and_answers(self, facts: Facts) -> tuple[Tensor, Tensor]:
        """Return both directions of the facts. A question is a head and a relation in one key."""
        heads, relations, tails = torch.from_numpy(with_inverses(facts[:, :3])).T
        questions = heads * self._directed_relations + relations
        return questions.to(self._ranks.device), tails.to(self._ranks.device)

    def _known_under(self, protocol: RankingProtocol) -> KnownAnswers:
        if protocol not in self._known_answers:
            facts = self._stated[self._stated[:, SNAPSHOT] <= protocol.known_up_to]
            if not protocol.filter_valid:
                facts = facts[facts[:, ROLE] != VALID]
            questions, answers = self._questions_and_answers(facts)
            entities = self._sizes.entities[protocol.known_up_to]
            self._known_answers[protocol] = KnownAnswers(questions, answers, entities)
        return self._known_answers[protocol]
