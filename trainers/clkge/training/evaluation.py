"""The continual protocol and the two stricter readings of it. See docs/evaluation.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cluster.training.ranks import Ranks
from cluster.training.threads import run_in_threads
from data_service.core.facts import SUBJECT, Facts, with_inverses
from data_service.core.growth import ROLE, SNAPSHOT, VALID
from data_service.store.graph_state import GraphState
from data_service.store.store import Store
from trainers.clkge.model.network import CLKGE
from trainers.ranking.filtered import CHUNKS_AT_ONCE, SCORES_AT_ONCE, KnownAnswers, require_numbers
from trainers.ranking.sliced import RivalCounter

QUERIES_FETCHED = 2**12  # The ranks exchange the rows of so many queries at once.
QUERIES_SCORED = 2**8  # So many are scored against a slice of the entities at once.


@dataclass(frozen=True)
class RankingProtocol:
    """An evaluation protocol: which entities are candidates, and which facts are filtered out."""

    known_up_to: int
    """The snapshot whose entities are the candidates, and whose facts so far are filtered."""
    filter_valid: bool = True
    """Whether validation facts are filtered too. LKGE's protocol leaves them in."""


class RankingTask(NamedTuple):
    facts: Facts
    """Held-out facts, each of which is asked in both directions."""
    protocols: Sequence[RankingProtocol]


class FilteredEvaluator:
    """Ranks held-out facts as things stand at snapshot `now`: what has been removed is gone.

    The filters are made from one shard at a time, for the queries whose heads are in it. Every
    rank scores all queries, against its own share of the entities.
    """

    def __init__(self, store: Store, now: int, ranks: Ranks) -> None:
        self.graph = GraphState(store, now)
        self._sizes = store.snapshots
        self._ranks = ranks
        self._directed_relations = 2 * self._sizes.relations[now]
        in_use = np.flatnonzero(self.graph.entity_in_use)
        self._own_entities = ranks.to_device(in_use[in_use % ranks.count == ranks.rank])
        self._filters: dict[RankingProtocol, KnownAnswers] = {}
        self._filtered_shard = 0

    @torch.no_grad()
    def rank(self, model: CLKGE, *tasks: RankingTask) -> list[Tensor]:
        """Return each task's filtered ranks as [2 · facts, protocols], in `with_inverses` order."""
        shards = self.graph.shards
        directed = [with_inverses(task.facts[:, :3]) for task in tasks]
        found = [self._zeros(2 * len(task.facts), len(task.protocols)) for task in tasks]
        for shard in range(shards.count):
            for task, queries, ranks in zip(tasks, directed, found, strict=True):
                inside = np.flatnonzero(shards.number_of(queries[:, SUBJECT]) == shard)
                # In order of the questions, so that one with many answers is scored once.
                inside = inside[self._questions(queries[inside]).argsort(kind="stable")]
                for start in range(0, len(inside), QUERIES_FETCHED):
                    rows = inside[start : start + QUERIES_FETCHED]
                    rivals = self._count_rivals(model, queries[rows], task.protocols, shard)
                    ranks[self._ranks.to_device(rows)] = rivals
        return [require_numbers(1 + self._ranks.all_reduce_sum(rivals)) for rivals in found]

    def _count_rivals(
        self, model: CLKGE, queries: Facts, protocols: Sequence[RankingProtocol], shard: int
    ) -> Tensor:
        """Return [queries, protocols]: the rivals of each answer among this rank's entities."""
        filters = [self._filter(protocol, shard) for protocol in protocols]
        candidates = [self._sizes.entities[protocol.known_up_to] for protocol in protocols]
        entities = self._own_entities[self._own_entities < max(candidates)]
        questions = self._ranks.to_device(self._questions(queries))
        heads, relations, answers = self._ranks.to_device(queries).T.contiguous()
        vectors, answer_scores = model.queries(heads, relations, answers)
        rivals = self._zeros(len(queries), len(protocols))

        @torch.no_grad()  # Other threads do not inherit it.
        def count_slice(work: tuple[Tensor, Tensor, slice]) -> None:
            ids, rows, chunk = work
            _, repeats = questions[chunk].unique_consecutive(return_counts=True)
            firsts = chunk.start + repeats.cumsum(0) - repeats
            scores = model.scores_against(vectors.at(firsts), ids, rows)
            scores = scores.repeat_interleave(repeats, 0)
            counter = RivalCounter(scores, ids, answers[chunk], answer_scores[chunk])
            for column, known in enumerate(filters):
                rivals[chunk, column] += counter.count(
                    candidates[column], known.of(questions[chunk])
                )

        chunks = [slice(at, at + QUERIES_SCORED) for at in range(0, len(queries), QUERIES_SCORED)]
        for ids in entities.split(SCORES_AT_ONCE // QUERIES_SCORED) if len(entities) else ():
            rows = model.entities.held_rows(ids)
            work = [(ids, rows, chunk) for chunk in chunks]
            run_in_threads(count_slice, work, CHUNKS_AT_ONCE if rivals.is_cpu else 1)
        return rivals

    def _filter(self, protocol: RankingProtocol, shard: int) -> KnownAnswers:
        if shard != self._filtered_shard:
            self._filters, self._filtered_shard = {}, shard
        if protocol not in self._filters:
            # A held-out fact that was later trained on is no longer asked, but is still filtered.
            facts = self.graph.stated(shard)
            facts = facts[facts[:, SNAPSHOT] <= protocol.known_up_to]
            if not protocol.filter_valid:
                facts = facts[facts[:, ROLE] != VALID]
            directed = with_inverses(facts[:, :3])
            questions, answers = map(
                self._ranks.to_device, (self._questions(directed), directed[:, 2])
            )
            entities = self._sizes.entities[protocol.known_up_to]
            self._filters[protocol] = KnownAnswers(questions, answers, entities)
        return self._filters[protocol]

    def _questions(self, directed: Facts) -> Facts:
        """Pack the head and the relation of each directed fact into one key."""
        heads, relations, _ = directed.T
        return heads * self._directed_relations + relations

    def _zeros(self, queries: int, protocols: int) -> Tensor:
        return torch.zeros(queries, protocols, dtype=torch.float64, device=self._ranks.device)
