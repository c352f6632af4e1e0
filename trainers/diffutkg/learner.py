"""DiffuTKG on the shared loop: one stage, whose batches each hold one time step."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from cluster.ranks import Ranks, Tensors
from data_service.batches import Batch, Feed
from data_service.graph import TIME, Facts, row_keys
from data_service.history import History
from data_service.store import Store
from data_service.timeline import Timeline
from trainers.diffutkg import baseline
from trainers.diffutkg.context import ContextBuilder
from trainers.diffutkg.evaluation import Queries, Scorer
from trainers.diffutkg.model import DiffuTKG, Examples
from trainers.diffutkg.names import NameWords
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.learner import Learner
from trainers.randomness import key_of
from trainers.ranking import Metrics, summarize


class DiffuTKGLearner(Learner[DiffuTKGSettings, DiffuTKG]):
    def __init__(
        self, settings: DiffuTKGSettings, store: Store, facts: Facts, ranks: Ranks
    ) -> None:
        super().__init__(settings, store, facts, ranks)
        self.timeline = Timeline(**store.layout)
        # A store holds no repeats, so every occurrence of a triple but its first is seen.
        self._seen_share = _share_of_repeats(self.timeline.split(facts, "train")[:, :TIME])
        names = store.entities()
        self._sizes = len(names), len(store.relations())
        self._words = NameWords.of(names if settings.model.name_words else [], ranks.device)
        self.history = self._index(facts, settings.prior.half_lives)
        self.context = ContextBuilder(self.history, self._words, settings)
        self._valid = Queries(self.timeline.split(facts, "valid"), self.history, ranks)

    @classmethod
    def feeds(cls, settings: DiffuTKGSettings, store: Store) -> list[Feed]:
        train, queries = settings.train, Timeline(**store.layout).training_queries
        seed = (settings.seed,)
        return [
            Feed(queries, seed, train.epochs, train.batch_size, train.accumulation, by_time=True)
        ]

    def build(self, stage: int, carried: Tensors) -> DiffuTKG:
        return DiffuTKG(self.settings, *self._sizes, self._words)

    def inputs(self, stage: int, batch: Batch) -> Examples:
        rows, positions, weights = (
            torch.from_numpy(array).to(self.ranks.device)
            for array in (batch.rows, batch.positions, batch.weights)
        )
        subjects, relations, answers, _ = rows.T.contiguous()
        now = int(batch.rows[0, TIME])
        return Examples(
            context=self.context(subjects, relations, now),
            answers=answers,
            noise_keys=key_of(self.settings.seed, batch.step, positions),
            weights=weights,
            seen=self.history.occurrences(subjects, relations, answers, now).count > 0,
            seen_share=self._seen_share,
        )

    def validate(self, stage: int, model: DiffuTKG) -> float:
        return summarize(self._valid.rank(self.scorer(model, self.history))[:, 1])["mrr"]

    def conclude(self, stage: int, model: DiffuTKG) -> Metrics:
        if self.blind:
            return {"valid": self._valid.metrics(self.scorer(model, self.history))}
        test = Queries(self.timeline.split(self.facts, "test"), self.history, self.ranks)
        # For multi-step, the test events are not in the index at all.
        before_test = self.facts[self.facts[:, TIME] < self.timeline.test_from]

        def measure(single_step: Scorer, multi_step: Scorer) -> Metrics:
            return {
                "valid": self._valid.metrics(single_step),
                "test": test.metrics(single_step),
                "test_multi_step": test.metrics(multi_step),
            }

        frozen = self._index(before_test, self.settings.prior.half_lives)
        results = measure(self.scorer(model, self.history), self.scorer(model, frozen))
        indexes = (self._index(facts, baseline.HALF_LIVES) for facts in (self.facts, before_test))
        results["baseline"] = measure(*(partial(baseline.baseline_scores, i) for i in indexes))
        return results

    def metrics(self, results: list[Metrics]) -> Metrics:
        protocol = {
            "filter": "time-aware",
            "directions": "both",
            "candidates": "all entities",
            "ties": "mean rank",
            "history": "single-step",
            "inference": self.settings.inference.model_dump(),
        }
        return {k: v for k, v in results[-1].items() if k != "seconds"} | {"protocol": protocol}

    def scorer(self, model: DiffuTKG, history: History) -> Scorer:
        context = ContextBuilder(history, self._words, self.settings)
        return lambda subjects, relations, now: model.scores(context(subjects, relations, now))

    def _index(self, facts: Facts, half_lives: Sequence[float]) -> History:
        return History(self.timeline.in_steps(facts), *self._sizes, half_lives, self.ranks.device)


def _share_of_repeats(triples: Facts) -> float:
    return float((np.diff(np.sort(row_keys(triples))) == 0).sum() / len(triples))
