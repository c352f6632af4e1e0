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
from trainers.diffutkg.scoring.evaluation import Queries
from trainers.diffutkg.scoring.predictor import QueryResults
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.ops.randomness import key_of
from trainers.ranking.metrics import summarize
from trainers.runs.records import StageResult
from trainers.training.learner import Learner


class DiffuTKGLearner(Learner[DiffuTKGSettings, DiffuTKG]):
    last_stage_only = ("calibration",)

    def __init__(
        self, settings: DiffuTKGSettings, store: Store, facts: Facts, ranks: Ranks
    ) -> None:
        super().__init__(settings, store, facts, ranks)
        self.timeline = store.timeline
        # A store holds no repeats, so every occurrence of a triple but its first is seen.
        triples = self.timeline.split(facts, "train")[:, :TIME]
        self._seen_share = ranks.to_device(_share_of_repeats(triples))
        names = store.entities, len(store.relations)
        self.builder = ModelBuilder(settings, *names, facts, self.timeline, ranks.device)
        self.history = self.builder.history
        self._graphs = LookupGraphs(settings.cluster, ranks.device)

    @property
    def lookup_threads(self) -> int:
        """The prior's lookups are two fifths of a step. A GPU runs them itself."""
        on_cpu = self.settings.prior.learned and self.ranks.device.type == "cpu"
        return torch.get_num_threads() // 2 if on_cpu else 0

    @classmethod
    def samplers(cls, settings: DiffuTKGSettings, store: Store) -> list[BatchSampler]:
        train, events = settings.train, partial(store.timeline.split, name="train")
        sizes = train.epochs, train.batch_size, train.accumulation
        order = {"by_time": True, "both_ways": True, "recent_last": train.recent_last}
        return [
            BatchSampler(events, (settings.seed,), *sizes, **order, joined=train.joined_batches)
        ]

    def build(self, stage: int, carried: Tensors) -> DiffuTKG:
        return self.builder.model(carried)

    def inputs(self, stage: int, batch: Batch) -> Examples:
        assert len(batch.sizes) == 1, "Joined batches would see each other's time steps."
        batch = batch.padded(self.padding.rows(len(batch.rows)))
        seed, columns = self.settings.seed + stage, batch.rows.T.astype(np.int64, order="C")
        bound = self.history.partner_bound(columns[SUBJECT]) if self.padding.fixed else 0
        noise_keys = key_of(seed, batch.step, torch.from_numpy(batch.positions))
        given = columns, batch.weights, key_of(seed, batch.step), noise_keys
        return self._graphs(self._examples, *map(self.ranks.to_device, given), bound)

    def _examples(
        self, columns: Tensor, weights: Tensor, key: Tensor, noise_keys: Tensor, partner_bound: int
    ) -> Examples:
        subjects, relations, answers, times = columns
        now, training = times[0], TrainingInputs(answers, key, self.padding, partner_bound)
        context = self.builder.context(subjects, relations, now, training)
        seen = self.history.occurrences(subjects, relations, answers, now).count > 0
        return Examples(context, answers, noise_keys, weights, seen, self._seen_share)

    def validate(self, stage: int, model: DiffuTKG) -> float | None:
        return summarize(self._valid.rank(self.builder.predictor(model).scores)[:, 1]).mrr

    def calibrate(self, model: DiffuTKG) -> tuple[QueryResults, Calibration]:
        """On the validation queries that lie nearest to the future."""
        valid = self.builder.predictor(model).evaluate(self._valid, observe_last=MEMORY)
        return valid, valid.of(slice(-MEMORY, None)).refresh(Calibration())

    def evaluate(self, stage: int, model: DiffuTKG) -> ForecastResult:
        valid, calibration = self.calibrate(model)
        result = ForecastResult(
            valid=self._valid.summary(valid.ranks), calibration=calibration.as_json()
        )
        if self.skip_test:
            return result
        test = Queries(self.timeline.split(self.facts, "test"), self.history, self.ranks)
        tested = self.builder.predictor(model).evaluate(test, calibration=calibration)
        # For multi-step forecasts, the test events are not in the index at all.
        before_test = self.facts[self.facts[:, TIME] < self.timeline.test_from]
        frozen = self.builder.index(before_test, self.settings.prior.half_lives)
        return result.replace(
            test=test.summary(tested.ranks),
            test_multi_step=test.metrics(self.builder.predictor(model, history=frozen).scores),
            uncertainty=tested.uncertainty(calibration),
            baseline=self._baseline(test, before_test, frozen),
        )

    def metrics(self, results: list[StageResult]) -> ForecastMetrics:
        """The offline metrics are the first stage's. An update's are never mixed with them."""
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

    def _baseline(self, test: Queries, before_test: Facts, frozen: History) -> BaselineMetrics:
        history = self.history
        if self.settings.prior.half_lives != baseline.HALF_LIVES:
            history = self.builder.index(self.facts, baseline.HALF_LIVES)
            frozen = self.builder.index(before_test, baseline.HALF_LIVES)
        single_step = partial(baseline.baseline_scores, history)
        return BaselineMetrics(
            valid=self._valid.metrics(single_step),
            test=test.metrics(single_step),
            test_multi_step=test.metrics(partial(baseline.baseline_scores, frozen)),
        )

    @cached_property
    def _valid(self) -> Queries:
        return Queries(self.timeline.split(self.facts, "valid"), self.history, self.ranks)


def _share_of_repeats(triples: Facts) -> float:
    """Never 0: an update may meet a repeat where training had none."""
    return max(int((np.diff(np.sort(row_keys(triples))) == 0).sum()), 1) / max(len(triples), 2)
