"""CLKGE on the shared loop: one stage for each snapshot."""

from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from cluster.training.ranks import Tensors
from data_service.batching.batches import Batch, BatchSampler
from data_service.core.facts import Facts, with_inverses
from data_service.core.growth import ROLE, TEST, TRAIN, VALID
from data_service.store.store import Store
from trainers.clkge.metrics import (
    AfterTraining,
    BeforeTraining,
    ContinualMetrics,
    SnapshotResult,
    UnionMetrics,
    continual_metrics,
)
from trainers.clkge.model.examples import ExampleMaker, Examples
from trainers.clkge.model.network import CLKGE
from trainers.clkge.settings import CLKGESettings
from trainers.clkge.training.evaluation import FilteredEvaluator, Protocol
from trainers.clkge.training.rows import new_rows, no_rows, training_rows
from trainers.ranking.metrics import summarize
from trainers.runs.records import StageResult
from trainers.training.learner import Learner


class CLKGELearner(Learner[CLKGESettings, CLKGE]):
    stage_name = "snapshot"
    queries_per_row = 2

    @classmethod
    def samplers(cls, settings: CLKGESettings, store: Store) -> list[BatchSampler]:
        memory, train = settings.memory, settings.train

        def sampler(stage: int) -> BatchSampler:
            unlearn = settings.loss.unlearn and memory.weights
            rows = partial(
                training_rows,
                snapshot=stage,
                replay=memory.replay,
                unlearn=unlearn,
                seed=settings.seed,
            )
            select = rows if memory.train_later or not stage else no_rows
            return BatchSampler(
                select, (settings.seed, stage), train.epochs, train.batch_size, train.accumulation
            )

        return [sampler(stage) for stage in range(store.snapshots.count)]

    def build(self, stage: int, carried: Tensors) -> CLKGE:
        settings, sizes = self.settings, self.store.snapshots
        model = CLKGE(settings, sizes.entities[stage], sizes.relations[stage])
        model.to(self.ranks.device)
        rows = new_rows(self.facts, stage)
        added, removed = (
            self._directed(rows[(rows[:, ROLE] == TRAIN) == kept]) for kept in (True, False)
        )
        if carried and settings.memory.weights:
            model.inherit(carried)
            if settings.transfer.old or settings.transfer.new:
                model.transfer(added)

        self._rows = self.samplers(settings, self.store)[stage].select(self.facts)
        counts = model.entities.counts.clone(), model.relations.counts.clone()
        self._examples = ExampleMaker(
            settings, stage, self._rows, *counts, self.ranks, self.padding
        )
        for table, column in ((model.entities, 2), (model.relations, 1)):
            for sign, facts in ((1, added), (-1, removed)):
                table.counts += sign * facts[:, column].bincount(minlength=len(table.counts))
            table.counts.clamp_(min=0)
        # It reads the whole graph, so only the first evaluation makes it.
        self._evaluator = cache(partial(FilteredEvaluator, self.facts, sizes, stage, self.ranks))
        return model

    def start_stage(self, stage: int, model: CLKGE) -> BeforeTraining:
        # Forward transfer: after Eq. 1-4, and before any training on the snapshot.
        mrr = self._mrr(model, self._test_facts(stage), stage) if stage else None
        return BeforeTraining(mrr_before_training=mrr)

    def inputs(self, stage: int, batch: Batch) -> Examples:
        return self._examples(batch)

    def validate(self, stage: int, model: CLKGE) -> float | None:
        # Whoever trains on everything again may also stop by everything.
        snapshots = range(stage + 1) if self.settings.memory.replay == "all" else [stage]
        facts = np.concatenate(
            [self._evaluator().held_out(snapshot, VALID) for snapshot in snapshots]
        )
        return self._mrr(model, self._sample(facts), stage)

    def evaluate(self, stage: int, model: CLKGE) -> AfterTraining:
        evaluator, sizes = self._evaluator(), self.store.snapshots
        is_last = stage == sizes.count - 1
        test_ranks = []  # For each snapshot so far, [queries, protocols].
        for snapshot in range(stage + 1):
            protocols = [Protocol(snapshot)]
            if is_last:
                protocols += [Protocol(snapshot, filter_valid=False), Protocol(stage)]
            test_ranks.append(evaluator.rank(model.scores, self._test_facts(snapshot), protocols))
        result = AfterTraining(
            mrr_by_test_set=[summarize(ranks[:, 0]).mrr for ranks in test_ranks],
            entities=sizes.entities[stage],
            relations=sizes.relations[stage],
            training_rows=len(self._rows),
        )
        return result.replace(union=self._union(stage, model, test_ranks)) if is_last else result

    def metrics(self, results: list[StageResult]) -> ContinualMetrics:
        return continual_metrics([SnapshotResult.of(result) for result in results])

    def _union(self, stage: int, model: CLKGE, test_ranks: list[Tensor]) -> UnionMetrics:
        evaluator, valid_ranks = self._evaluator(), []
        for snapshot in range(stage + 1):
            facts, protocols = (
                evaluator.held_out(snapshot, VALID),
                [Protocol(snapshot), Protocol(stage)],
            )
            valid_ranks.append(evaluator.rank(model.scores, facts, protocols))
        test, test_lkge_filter, test_all_entities = map(summarize, torch.cat(test_ranks).T)
        valid, valid_all_entities = map(summarize, torch.cat(valid_ranks).T)
        return UnionMetrics(
            test=test,
            test_lkge_filter=test_lkge_filter,
            test_all_entities=test_all_entities,
            valid=valid,
            valid_all_entities=valid_all_entities,
        )

    def _test_facts(self, snapshot: int) -> Facts:
        return self.facts[:0] if self.skip_test else self._evaluator().held_out(snapshot, TEST)

    def _mrr(self, model: CLKGE, facts: Facts, snapshot: int) -> float | None:
        ranks = self._evaluator().rank(model.scores, facts, [Protocol(snapshot)])
        return summarize(ranks[:, 0]).mrr

    def _sample(self, facts: Facts) -> Facts:
        """The same facts in every epoch, and for every seed."""
        order = np.random.default_rng(0).permutation(len(facts))
        return facts[order[: self.settings.evaluation.valid_facts]]

    def _directed(self, rows: Facts) -> Tensor:
        return torch.from_numpy(with_inverses(rows[:, :3])).to(self.ranks.device)
