"""CLKGE on the shared loop: one stage for each snapshot."""

from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from cluster.training.ranks import Tensors
from data_service.batching.batches import Batch, BatchSampler
from data_service.core.facts import OBJECT, RELATION, Facts, with_inverses
from data_service.core.growth import REMOVED, ROLE, TEST, TRAIN, VALID
from data_service.store.store import Store
from trainers.clkge.metrics import (
    AfterTraining,
    BeforeTraining,
    ContinualMetrics,
    SnapshotResult,
    UnionMetrics,
    continual_metrics,
)
from trainers.clkge.model.examples import ExampleBuilder, Examples
from trainers.clkge.model.network import CLKGE, EmbeddingTable
from trainers.clkge.settings import CLKGESettings
from trainers.clkge.training.evaluation import FilteredEvaluator, RankingProtocol
from trainers.clkge.training.rows import new_rows, no_rows, training_rows
from trainers.ranking.metrics import summarize
from trainers.runs.records import StageResult
from trainers.training.learner import Learner


class CLKGELearner(Learner[CLKGESettings, CLKGE]):
    """Grows the tables for each snapshot, trains on its facts, and tests all snapshots so far."""

    stage_name = "snapshot"
    queries_per_row = 2

    @classmethod
    def samplers(cls, settings: CLKGESettings, store: Store) -> list[BatchSampler]:
        return [_sampler(settings, stage) for stage in range(store.snapshots.count)]

    def build(self, stage: int, carried: Tensors) -> CLKGE:
        settings, sizes = self.settings, self.store.snapshots
        model = CLKGE(settings, sizes.entities[stage], sizes.relations[stage])
        model.to(self.ranks.device)
        changes = new_rows(self.facts, stage)
        added = self._directed(changes[changes[:, ROLE] == TRAIN])
        removed = self._directed(changes[changes[:, ROLE] == REMOVED])
        if carried and settings.memory.weights:
            model.inherit(carried)
            if settings.transfer.old or settings.transfer.new:
                model.transfer(added)

        self._rows = self.samplers(settings, self.store)[stage].select(self.facts)
        # The examples need the counts of earlier snapshots, so they copy them before they change.
        self._examples = ExampleBuilder(
            settings,
            stage,
            self._rows,
            model.entities.counts.clone(),
            model.relations.counts.clone(),
            self.ranks,
            self.padding,
        )
        _update_counts(model.entities, added[:, OBJECT], removed[:, OBJECT])
        _update_counts(model.relations, added[:, RELATION], removed[:, RELATION])
        # The evaluator reads the whole graph, so it is made only when it is first needed.
        self._evaluator = cache(partial(FilteredEvaluator, self.facts, sizes, stage, self.ranks))
        return model

    def start_stage(self, stage: int, model: CLKGE) -> BeforeTraining:
        # Forward transfer: after Eq. 1-4, and before any training on the snapshot.
        mrr = self._mrr(model, self._test_facts(stage), stage) if stage else None
        return BeforeTraining(mrr_before_training=mrr)

    def inputs(self, stage: int, batch: Batch) -> Examples:
        return self._examples(batch)

    def validate(self, stage: int, model: CLKGE) -> float | None:
        # Full replay trains on all snapshots so far, so it also validates on them all.
        snapshots = range(stage + 1) if self.settings.memory.replay == "all" else [stage]
        held_out = [self._evaluator().held_out(snapshot, VALID) for snapshot in snapshots]
        return self._mrr(model, self._validation_sample(np.concatenate(held_out)), stage)

    def evaluate(self, stage: int, model: CLKGE) -> AfterTraining:
        evaluator, sizes = self._evaluator(), self.store.snapshots
        is_last = stage == sizes.count - 1
        test_ranks = []  # For each snapshot so far, [queries, protocols].
        for snapshot in range(stage + 1):
            protocols = [RankingProtocol(snapshot)]
            if is_last:  # The two stricter readings, for `_union`.
                protocols += [RankingProtocol(snapshot, filter_valid=False), RankingProtocol(stage)]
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
        """Summarize the held-out facts of all snapshots together, under each protocol."""
        evaluator = self._evaluator()
        valid_ranks = []
        for snapshot in range(stage + 1):
            facts = evaluator.held_out(snapshot, VALID)
            protocols = [RankingProtocol(snapshot), RankingProtocol(stage)]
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
        ranks = self._evaluator().rank(model.scores, facts, [RankingProtocol(snapshot)])
        return summarize(ranks[:, 0]).mrr

    def _validation_sample(self, facts: Facts) -> Facts:
        """Pick the same `evaluation.valid_facts` facts in every epoch, and for every seed."""
        order = np.random.default_rng(0).permutation(len(facts))
        return facts[order[: self.settings.evaluation.valid_facts]]

    def _directed(self, rows: Facts) -> Tensor:
        return torch.from_numpy(with_inverses(rows[:, :3])).to(self.ranks.device)


def _sampler(settings: CLKGESettings, stage: int) -> BatchSampler:
    memory, train = settings.memory, settings.train
    select_rows = partial(
        training_rows,
        snapshot=stage,
        replay=memory.replay,
        unlearn=settings.loss.unlearn and memory.weights,  # Fresh weights have nothing to unlearn.
        seed=settings.seed,
    )
    is_trained = stage == 0 or memory.train_later
    return BatchSampler(
        select=select_rows if is_trained else no_rows,
        seed=(settings.seed, stage),
        epochs=train.epochs,
        batch_size=train.batch_size,
        accumulation=train.accumulation,
    )


def _update_counts(table: EmbeddingTable, added_ids: Tensor, removed_ids: Tensor) -> None:
    size = len(table.counts)
    table.counts += added_ids.bincount(minlength=size)
    table.counts -= removed_ids.bincount(minlength=size)
    table.counts.clamp_(min=0)
