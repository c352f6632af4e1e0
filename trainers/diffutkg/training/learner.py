"""DiffuTKG on the shared loop: one stage, whose batches each hold one time step."""

from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from cluster.training.compiling import LookupGraphs
from cluster.training.ranks import Ranks, Tensors
from data_service.batching.batches import Batch, BatchSampler
from data_service.core.facts import SUBJECT, TIME, Facts, row_keys
from data_service.history.index import History
from data_service.store.store import Store
from trainers.diffutkg.features.context import TrainingInputs
from trainers.diffutkg.metrics import BaselineMetrics, ForecastMetrics, ForecastResult
from trainers.diffutkg.model.network import DiffuTKG, Examples
from trainers.diffutkg.scoring import baseline
from trainers.diffutkg.scoring.builder import ModelBuilder
from trainers.diffutkg.scoring.calibration import MEMORY, Calibration
from trainers.diffutkg.scoring.evaluation import FILTERED, Queries
from trainers.diffutkg.scoring.predictor import QueryResults
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.ops.randomness import key_of
from trainers.ranking.metrics import summarize
from trainers.runs.records import StageResult
from trainers.training.learner import Learner


class DiffuTKGLearner(Learner[DiffuTKGSettings, DiffuTKG]):
    """Trains on the training split, calibrates on validation, and tests beside the baseline."""

    last_stage_only = ("calibration",)

    def __init__(
        self, settings: DiffuTKGSettings, store: Store, facts: Facts, ranks: Ranks
    ) -> None:
        super().__init__(settings, store, facts, ranks)
        self.timeline = store.timeline
        # A store holds no repeats, so every occurrence of a triple but its first is seen.
        triples = self.timeline.split(facts, "train")[:, :TIME]
        self._seen_share = ranks.to_device(_share_of_repeats(triples))
        self.builder = ModelBuilder(
            settings, store.entities, len(store.relations), facts, self.timeline, ranks.device
        )
        self.history = self.builder.history
        self._graphs = LookupGraphs(settings.cluster, ranks.device)

    @property
    def lookup_threads(self) -> int:
        """On a CPU, the prior's lookups are two fifths of a step, and get half of the threads."""
        has_cpu_lookups = self.settings.prior.learned and self.ranks.device.type == "cpu"
        return torch.get_num_threads() // 2 if has_cpu_lookups else 0

    @classmethod
    def samplers(cls, settings: DiffuTKGSettings, store: Store) -> list[BatchSampler]:
        train = settings.train
        sampler = BatchSampler(
            select=partial(store.timeline.split, name="train"),
            seed=(settings.seed,),
            epochs=train.epochs,
            batch_size=train.batch_size,
            accumulation=train.accumulation,
            by_time=True,
            add_inverses=True,
            recent_last=train.recent_last,
            joined=train.joined_batches,
        )
        return [sampler]

    def build(self, stage: int, carried: Tensors) -> DiffuTKG:
        return self.builder.model(carried)

    def inputs(self, stage: int, batch: Batch) -> Examples:
        assert len(batch.sizes) == 1, "Joined batches would see each other's time steps."
        batch = batch.padded(self.padding.rows(len(batch.rows)))
        columns = batch.rows.T.astype(np.int64, order="C")
        # Fixed padding must know on the host how many partners the subjects can have at most.
        partner_bound = self.history.partner_bound(columns[SUBJECT]) if self.padding.fixed else 0
        seed = self.settings.seed + stage
        step_key = key_of(seed, batch.step)
        noise_keys = key_of(seed, batch.step, torch.from_numpy(batch.positions))
        to_device = self.ranks.to_device
        return self._graphs(
            self._examples,
            to_device(columns),
            to_device(batch.weights),
            to_device(step_key),
            to_device(noise_keys),
            partner_bound,
        )

    def _examples(
        self,
        columns: Tensor,
        weights: Tensor,
        step_key: Tensor,
        noise_keys: Tensor,
        partner_bound: int,
    ) -> Examples:
        subjects, relations, answers, times = columns
        now = times[0]
        training = TrainingInputs(answers, step_key, self.padding, partner_bound)
        context = self.builder.context(subjects, relations, now, training)
        seen = self.history.occurrences(subjects, relations, answers, now).count > 0
        return Examples(context, answers, noise_keys, weights, seen, self._seen_share)

    def validate(self, stage: int, model: DiffuTKG) -> float | None:
        ranks = self._valid.rank(self.builder.predictor(model).scores)
        return summarize(ranks[:, FILTERED]).mrr

    def calibrate(self, model: DiffuTKG) -> tuple[QueryResults, Calibration]:
        """Rank all validation queries, and fit a calibration to the latest MEMORY of them."""
        valid = self.builder.predictor(model).evaluate(self._valid, observe_last=MEMORY)
        latest = valid.select(slice(-MEMORY, None))
        return valid, latest.refresh(Calibration())

    def evaluate(self, stage: int, model: DiffuTKG) -> ForecastResult:
        valid, calibration = self.calibrate(model)
        result = ForecastResult(
            valid=self._valid.summary(valid.ranks), calibration=calibration.as_json()
        )
        if self.skip_test:
            return result
        test = Queries(self.timeline.split(self.facts, "test"), self.history, self.ranks)
        test_results = self.builder.predictor(model).evaluate(test, calibration=calibration)
        # For multi-step forecasts, the test events are not in the index at all.
        before_test = self.facts[self.facts[:, TIME] < self.timeline.test_from]
        frozen_history = self.builder.index(before_test, self.settings.prior.half_lives)
        multi_step = self.builder.predictor(model, history=frozen_history)
        return result.replace(
            test=test.summary(test_results.ranks),
            test_multi_step=test.metrics(multi_step.scores),
            uncertainty=test_results.uncertainty(calibration),
            baseline=self._baseline(test, before_test, frozen_history),
        )

    def metrics(self, results: list[StageResult]) -> ForecastMetrics:
        """Report the first stage's metrics, and keep those of updates apart under `online`."""
        protocol = {
            "filter": "time-aware",
            "directions": "both",
            "candidates": "all entities",
            "ties": "mean rank",
            "history": "single-step",
            "inference": self.settings.inference.model_dump(),
        }
        offline = results[0].without("seconds", "calibration").as_json()
        metrics = ForecastMetrics(**offline, protocol=protocol)
        online = [ForecastResult.of(result).online for result in results[1:]]
        return metrics.replace(online=online) if online else metrics

    def _baseline(
        self, test: Queries, before_test: Facts, frozen_history: History
    ) -> BaselineMetrics:
        """Evaluate the baseline, on the model's own indexes if their half-lives suit it."""
        history = self.history
        if self.settings.prior.half_lives != baseline.HALF_LIVES:
            history = self.builder.index(self.facts, baseline.HALF_LIVES)
            frozen_history = self.builder.index(before_test, baseline.HALF_LIVES)
        single_step = partial(baseline.baseline_scores, history)
        multi_step = partial(baseline.baseline_scores, frozen_history)
        return BaselineMetrics(
            valid=self._valid.metrics(single_step),
            test=test.metrics(single_step),
            test_multi_step=test.metrics(multi_step),
        )

    @cached_property
    def _valid(self) -> Queries:
        return Queries(self.timeline.split(self.facts, "valid"), self.history, self.ranks)


def _share_of_repeats(triples: Facts) -> float:
    """Return the share of the triples that repeat an earlier one, strictly between 0 and 1.

    It is never 0, because an update may meet a repeat where training had none.
    """
    repeats = int((np.diff(np.sort(row_keys(triples))) == 0).sum())
    return max(repeats, 1) / max(len(triples), 2)
