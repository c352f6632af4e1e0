"""CLKGE on the shared loop: one stage for each snapshot."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from cluster.training.ranks import Tensors
from data_service.batching.batches import Batch, BatchSampler
from data_service.batching.streams import RowStream
from data_service.core.facts import OBJECT, RELATION, Facts, with_inverses
from data_service.core.growth import REMOVED, TEST, TRAIN, VALID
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
from trainers.clkge.model.network import CLKGE
from trainers.clkge.settings import CLKGESettings
from trainers.clkge.training.evaluation import FilteredEvaluator, RankingProtocol, RankingTask
from trainers.clkge.training.rows import TrainingRows, rows_of_role
from trainers.ranking.metrics import summarize
from trainers.runs.records import StageResult
from trainers.training.learner import Learner


class CLKGELearner(Learner[CLKGESettings, CLKGE]):
    """Grows the tables for each snapshot, trains on its facts, and tests all snapshots so far."""

    stage_name = "snapshot"
    queries_per_row = 2

    @property
    def tables(self) -> tuple[str, ...]:
        return CLKGE.TABLES

    @classmethod
    def samplers(cls, settings: CLKGESettings, store: Store) -> list[BatchSampler]:
        return [stream.unscaled for stream in cls.streams(settings, store)]

    @classmethod
    def streams(cls, settings: CLKGESettings, store: Store) -> list[RowStream]:
        return [_stream(settings, store, stage) for stage in range(store.snapshots.count)]

    def build(self, stage: int, carried: Tensors) -> CLKGE:
        settings, sizes = self.settings, self.store.snapshots
        model = CLKGE(settings, sizes.entities[stage], sizes.relations[stage], self.partition)
        model.to(self.ranks.device)
        if carried and settings.memory.weights:
            model.inherit(carried)
            if settings.transfer.old or settings.transfer.new:
                model.transfer(partial(self._directed, stage, TRAIN))

        stream = _stream(settings, self.store, stage)
        self._row_count = stream.size.rows
        # The examples need the counts of earlier snapshots, so they copy them before they change.
        self._examples = ExampleBuilder(
            settings,
            stage,
            map(stream.rows.read, range(len(stream.rows.sizes))),
            stream.size.scale,
            model.entities.counts.clone(),
            model.relations.counts.clone(),
            self.ranks,
            self.padding,
        )
        self._update_counts(stage, model)
        # The evaluator reads the whole graph, so it is made only when it is first needed.
        self._evaluator = cache(partial(FilteredEvaluator, self.store, stage, self.ranks))
        return model

    def start_stage(self, stage: int, model: CLKGE) -> BeforeTraining:
        # Forward transfer: after Eq. 1-4, and before any training on the snapshot.
        mrr = self._mrr(model, self._held_out(stage, TEST), stage) if stage else None
        return BeforeTraining(mrr_before_training=mrr)

    def inputs(self, stage: int, batch: Batch) -> Examples:
        return self._examples(batch)

    def validate(self, stage: int, model: CLKGE) -> float | None:
        # Full replay trains on all snapshots so far, so it also validates on them all.
        snapshots = range(stage + 1) if self.settings.memory.replay == "all" else [stage]
        held_out = [self._held_out(snapshot, VALID) for snapshot in snapshots]
        return self._mrr(model, self._validation_sample(np.concatenate(held_out)), stage)

    def evaluate(self, stage: int, model: CLKGE) -> AfterTraining:
        sizes, snapshots = self.store.snapshots, range(stage + 1)
        is_last = stage == sizes.count - 1
        tests, validations = [], []
        for snapshot in snapshots:
            own, all_entities = RankingProtocol(snapshot), RankingProtocol(stage)
            protocols = [own]
            if is_last:  # Validation and the two stricter readings, for `_union`.
                protocols += [RankingProtocol(snapshot, filter_valid=False), all_entities]
                validations.append(
                    RankingTask(self._held_out(snapshot, VALID), [own, all_entities])
                )
            tests.append(RankingTask(self._held_out(snapshot, TEST), protocols))
        found = self._evaluator().rank(model, *tests, *validations)  # In one pass over the shards.
        test_ranks, valid_ranks = found[: len(tests)], found[len(tests) :]
        result = AfterTraining(
            mrr_by_test_set=[summarize(ranks[:, 0]).mrr for ranks in test_ranks],
            entities=sizes.entities[stage],
            relations=sizes.relations[stage],
            training_rows=self._row_count,
        )
        return result.replace(union=_union(test_ranks, valid_ranks)) if is_last else result

    def metrics(self, results: list[StageResult]) -> ContinualMetrics:
        return continual_metrics([SnapshotResult.of(result) for result in results])

    def _held_out(self, snapshot: int, role: int) -> Facts:
        facts = self._evaluator().graph.held_out(snapshot, role)
        return facts[:0] if role == TEST and self.skip_test else facts

    def _mrr(self, model: CLKGE, facts: Facts, snapshot: int) -> float | None:
        (ranks,) = self._evaluator().rank(model, RankingTask(facts, [RankingProtocol(snapshot)]))
        return summarize(ranks[:, 0]).mrr

    def _validation_sample(self, facts: Facts) -> Facts:
        """Pick the same `evaluation.valid_facts` facts in every epoch, and for every seed."""
        order = np.random.default_rng(0).permutation(len(facts))
        return facts[order[: self.settings.evaluation.valid_facts]]

    def _directed(self, stage: int, role: int) -> Iterator[Tensor]:
        """Yield both directions of the snapshot's rows of one role, a few at a time."""
        for rows in rows_of_role(self.store, stage, role):
            yield self.ranks.to_device(with_inverses(rows[:, :3]))

    def _update_counts(self, stage: int, model: CLKGE) -> None:
        tables = (model.entities, OBJECT), (model.relations, RELATION)
        for role, sign in ((TRAIN, 1), (REMOVED, -1)):
            for facts in self._directed(stage, role):
                for table, column in tables:
                    table.counts += sign * facts[:, column].bincount(minlength=len(table.counts))
                    table.counts.clamp_(min=0)


def _stream(settings: CLKGESettings, store: Store, stage: int) -> RowStream:
    rows, train = TrainingRows(settings, store, stage), settings.train
    sampler = BatchSampler(
        select=rows.select,
        seed=(settings.seed, stage),
        epochs=train.epochs,
        batch_size=train.batch_size,
        accumulation=train.accumulation,
    )
    return RowStream(sampler, train.scale_for, rows)


def _union(test_ranks: list[Tensor], valid_ranks: list[Tensor]) -> UnionMetrics:
    """Summarize the held-out facts of all snapshots together, under each protocol."""
    test, test_lkge_filter, test_all_entities = map(summarize, torch.cat(test_ranks).T)
    valid, valid_all_entities = map(summarize, torch.cat(valid_ranks).T)
    return UnionMetrics(
        test=test,
        test_lkge_filter=test_lkge_filter,
        test_all_entities=test_all_entities,
        valid=valid,
        valid_all_entities=valid_all_entities,
    )
