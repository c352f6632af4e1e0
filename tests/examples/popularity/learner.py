"""Learns how popular each entity is as the object of each relation, whoever the subject is."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional

from data_service.batching.batches import BatchSampler
from data_service.core.facts import OBJECT, RELATION
from trainers.ranking.filtered import rank_answers
from trainers.ranking.metrics import RankMetrics, summarize
from trainers.runs.records import StageResult
from trainers.training.learner import Learner


class Popularity(nn.Module):
    def __init__(self, relations, entities, label_smoothing):
        super().__init__()
        self.logits = nn.Parameter(0.1 * torch.randn(relations, entities))
        self.label_smoothing = label_smoothing

    def forward(self, inputs):
        rows, weights = inputs
        losses = functional.cross_entropy(
            self.logits[rows[:, RELATION]],
            rows[:, OBJECT],
            reduction="none",
            label_smoothing=self.label_smoothing,
        )
        return {"objects": (losses * weights).sum()}


class PopularityResult(StageResult):
    valid: RankMetrics
    test: RankMetrics | None


class PopularityLearner(Learner):
    @classmethod
    def samplers(cls, settings, store):
        train, training_events = settings.train, partial(store.timeline.split, name="train")
        sizes = train.epochs, train.batch_size, train.accumulation
        return [BatchSampler(training_events, (settings.seed,), *sizes)]

    def build(self, stage, carried):
        relations, entities = len(self.store.relations), len(self.store.entities)
        return Popularity(relations, entities, self.settings.label_smoothing)

    def inputs(self, stage, batch):
        return self.ranks.to_device(batch.rows), self.ranks.to_device(batch.weights)

    def validate(self, stage, model):
        return self._metrics(model, "valid").mrr

    def evaluate(self, stage, model):
        test = None if self.skip_test else self._metrics(model, "test")
        return PopularityResult(valid=self._metrics(model, "valid"), test=test)

    def _metrics(self, model, split):
        events = self.ranks.to_device(self.store.timeline.split(self.facts, split)).long()
        scores = model.logits.detach()[events[:, RELATION]]
        return summarize(rank_answers(scores, events[:, OBJECT])[:, 0])
