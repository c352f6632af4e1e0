"""Evaluating the validation and test splits, one shard after another."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from cluster.training.ranks import Ranks
from data_service.core.facts import TIME, Facts
from data_service.store.manifest import LATEST
from trainers.diffutkg.features.context import QueryContextBuilder
from trainers.diffutkg.metrics import BaselineMetrics, ForecastResult
from trainers.diffutkg.model.network import DiffuTKG
from trainers.diffutkg.scoring.baseline import baseline_scores
from trainers.diffutkg.scoring.calibration import MEMORY, Calibration
from trainers.diffutkg.scoring.evaluation import FILTERED, Queries, Scorer, split_metrics
from trainers.diffutkg.scoring.histories import Histories
from trainers.diffutkg.scoring.predictor import Predictor, QueryResults
from trainers.ranking.metrics import summarize

Result = TypeVar("Result")
Period = tuple[int, int]
"""The first and the last time of a split."""


class SplitEvaluator:
    """Holds one shard's index and queries at a time, and a few numbers for each query so far."""

    def __init__(self, histories: Histories, ranks: Ranks) -> None:
        self._histories = histories
        self._ranks = ranks
        self._timeline = timeline = histories.shards.store.timeline
        self._valid = timeline.valid_from, timeline.test_from - 1
        self._test = timeline.test_from, LATEST

    def valid_mrr(self, model: DiffuTKG) -> float | None:
        def rank(context: QueryContextBuilder, queries: Queries, _: int) -> Tensor:
            return queries.rank(Predictor(model, context).scores)[:, FILTERED]

        return summarize(torch.cat(self._by_shard(self._valid, rank))).mrr

    def calibrate(self, model: DiffuTKG) -> Calibration:
        return _fit_calibration(self._single_step(model, self._valid, with_baseline=False)[0])

    def evaluate(self, model: DiffuTKG, skip_test: bool) -> ForecastResult:
        """Calibrate on validation, and then test the model beside the baseline."""
        valid, valid_baseline = self._single_step(model, self._valid, not skip_test)
        calibration = _fit_calibration(valid)
        is_in_training, _ = self._from_frozen_history(None, self._valid)
        of_valid = partial(split_metrics, is_seen=valid.is_seen, is_earlier=is_in_training)
        result = ForecastResult(valid=of_valid(valid.ranks), calibration=calibration.as_json())
        if skip_test:
            return result

        test, test_baseline = self._single_step(model, self._test, True, calibration)
        is_earlier, (multi_step, multi_step_baseline) = self._from_frozen_history(model, self._test)
        of_test = partial(split_metrics, is_seen=test.is_seen, is_earlier=is_earlier)
        return result.replace(
            test=of_test(test.ranks),
            test_multi_step=of_test(multi_step),
            uncertainty=test.uncertainty(calibration),
            baseline=BaselineMetrics(
                valid=of_valid(torch.cat(valid_baseline)),
                test=of_test(torch.cat(test_baseline)),
                test_multi_step=of_test(multi_step_baseline),
            ),
        )

    def _single_step(
        self,
        model: DiffuTKG,
        period: Period,
        with_baseline: bool,
        calibration: Calibration | None = None,
    ) -> tuple[QueryResults, list[Tensor]]:
        """The model's results with all earlier events as history, and the baseline's ranks."""
        baseline_ranks = []

        def evaluate(context: QueryContextBuilder, queries: Queries, time: int) -> QueryResults:
            if with_baseline:
                history = self._histories.for_baseline(context, time)
                baseline_ranks.append(queries.rank(partial(baseline_scores, history)))
            observed = 0 if calibration else MEMORY
            return Predictor(model, context).evaluate(queries, observed, calibration)

        return QueryResults.joined(self._by_shard(period, evaluate)), baseline_ranks

    def _from_frozen_history(
        self, model: DiffuTKG | None, period: Period
    ) -> tuple[Tensor, list[Tensor]]:
        """Whether each query's triple precedes the split, and the multi-step ranks.

        Those are the model's and the baseline's, with a history that ends where the split begins.
        Without a model there are none.
        """
        start, _ = period
        context = self._histories.frozen_at(start)
        scorers: list[Scorer] = []
        if model is not None:
            history = self._histories.for_baseline(context, start, frozen=True)
            scorers = [Predictor(model, context).scores, partial(baseline_scores, history)]
        is_earlier, ranks = [], []
        for events in self._histories.events_between(*period):
            queries = self._queries(events)
            facts = queries.subjects, queries.relations, queries.answers
            is_earlier.append(context.history.occurrences(*facts, queries.times).count > 0)
            ranks.append([queries.rank(scorer) for scorer in scorers])
        return torch.cat(is_earlier), [torch.cat(parts) for parts in zip(*ranks, strict=True)]

    def _by_shard(
        self, period: Period, work: Callable[[QueryContextBuilder, Queries, int], Result]
    ) -> list[Result]:
        """A function's result for each shard. No variable outlives a call and holds its index."""
        results = []
        for events in self._histories.events_between(*period):
            time = int(events[0, TIME])
            results.append(work(self._histories.at(time), self._queries(events), time))
        return results

    def _queries(self, events: Facts) -> Queries:
        entities = self._histories.shards.store.manifest.counts.entities
        return Queries(self._timeline.in_steps(events), entities, self._ranks)


def _fit_calibration(valid: QueryResults) -> Calibration:
    """On the validation queries that lie nearest to the future."""
    return valid.select(slice(-MEMORY, None)).refresh(Calibration())
