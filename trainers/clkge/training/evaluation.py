"""The continual protocol and the two stricter readings of it. See docs/evaluation.md."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cluster.training.ranks import Ranks
from cluster.training.threads import run_in_threads
from data_service.core.facts import OBJECT, RELATION, SUBJECT, Facts, row_hashes, with_inverses
from data_service.core.growth import ROLE, SNAPSHOT, VALID
from data_service.store.graph_state import GraphState
from data_service.store.snapshot_shards import is_among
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

    The filters hold only the answers of the questions that are being asked. Every rank scores all
    queries, against its own share of the entities.
    """

    def __init__(self, store: Store, now: int, ranks: Ranks) -> None:
        self.graph = GraphState(store, now)
        self._sizes = store.snapshots
        self._shard_facts = store.manifest.shard_facts
        self._ranks = ranks
        self._directed_relations = 2 * self._sizes.relations[now]
        in_use = np.flatnonzero(self.graph.entity_in_use)
        self._own_entities = ranks.to_device(in_use[in_use % ranks.count == ranks.rank])

    @torch.no_grad()
    def rank(self, model: CLKGE, *tasks: RankingTask) -> list[Tensor]:
        """Return each task's filtered ranks as [2 · facts, protocols], in `with_inverses` order."""
        directed = [with_inverses(task.facts[:, :3]) for task in tasks]
        questions = [self._questions(queries) for queries in directed]
        found = [self._zeros(2 * len(task.facts), len(task.protocols)) for task in tasks]
        for group in self._groups(np.unique(np.concatenate(questions))):
            known = np.concatenate(list(self._answering(group)))
            for task, queries, asked, rivals in zip(tasks, directed, questions, found, strict=True):
                inside = np.flatnonzero(is_among(asked, group))
                # In order of the questions, so that one with many answers is scored once.
                inside = inside[asked[inside].argsort(kind="stable")]
                filters = {protocol: self._filter(protocol, known) for protocol in task.protocols}
                for start in range(0, len(inside), QUERIES_FETCHED):
                    rows = inside[start : start + QUERIES_FETCHED]
                    counts = self._count_rivals(model, queries[rows], task.protocols, filters)
                    rivals[self._ranks.to_device(rows)] = counts
        return [require_numbers(1 + self._ranks.all_reduce_sum(rivals)) for rivals in found]

    def _groups(self, questions: Facts) -> list[Facts]:
        """Divide ascending questions into groups whose true answers fill about a shard each."""
        if not len(questions):
            return []
        if not self._shard_facts:
            return [questions]
        count = math.ceil(sum(map(len, self._answering(questions))) / self._shard_facts)
        numbers = row_hashes(questions) % count
        return [questions[numbers == number] for number in range(count)]

    def _answering(self, questions: Facts) -> Iterator[Facts]:
        """Yield the directed rows that answer any of the ascending questions.

        A held-out fact that was later trained on is no longer asked, but is still filtered.
        """
        for directed in map(with_inverses, self.graph.stated()):
            yield directed[is_among(self._questions(directed), questions)]

    def _count_rivals(
        self,
        model: CLKGE,
        queries: Facts,
        protocols: Sequence[RankingProtocol],
        filters: dict[RankingProtocol, KnownAnswers],
    ) -> Tensor:
        """Return [queries, protocols]: the rivals of each answer among this rank's entities."""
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
            for column, protocol in enumerate(protocols):
                true_answers = filters[protocol].of(questions[chunk])
                rivals[chunk, column] += counter.count(candidates[column], true_answers)

        chunks = [slice(at, at + QUERIES_SCORED) for at in range(0, len(queries), QUERIES_SCORED)]
        for ids in entities.split(SCORES_AT_ONCE // QUERIES_SCORED) if len(entities) else ():
            rows = model.entities.held_rows(ids)
            work = [(ids, rows, chunk) for chunk in chunks]
            run_in_threads(count_slice, work, CHUNKS_AT_ONCE if rivals.is_cpu else 1)
        return rivals

    def _filter(self, protocol: RankingProtocol, directed: Facts) -> KnownAnswers:
        is_filtered = directed[:, SNAPSHOT] <= protocol.known_up_to
        if not protocol.filter_valid:
            is_filtered &= directed[:, ROLE] != VALID
        questions = self._ranks.to_device(self._questions(directed)[is_filtered])
        answers = self._ranks.to_device(directed[is_filtered, OBJECT])
        return KnownAnswers(questions, answers, self._sizes.entities[protocol.known_up_to])

    def _questions(self, directed: Facts) -> Facts:
        """Pack the head and the relation of each directed fact into one key."""
        return directed[:, SUBJECT] * self._directed_relations + directed[:, RELATION]

    def _zeros(self, queries: int, protocols: int) -> Tensor:
        return torch.zeros(queries, protocols, dtype=torch.float64, device=self._ranks.device)
