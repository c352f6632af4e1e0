"""An update as one more stage: score the old model on the new events, and then learn from them."""

import time
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from cluster.common.errors import DivergedError
from data_service.batching.batches import Batch, BatchSampler
from data_service.core.clock import time_label
from data_service.core.facts import OBJECT, SUBJECT, TIME, Facts, with_inverses
from data_service.store.manifest import Update
from data_service.store.parquet import read_parquet, to_facts
from data_service.store.store import Store
from trainers.config.settings import TrainSettings
from trainers.diffutkg.metrics import ForecastResult, OnlineMetrics
from trainers.diffutkg.model.network import DiffuTKG, Examples, RetentionAnchor
from trainers.diffutkg.scoring.calibration import Calibration
from trainers.diffutkg.scoring.evaluation import Queries
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.ops.transfer import transfer
from trainers.ranking.metrics import summarize


class OnlineLearner(DiffuTKGLearner):
    """Learns from the events that its store's manifest names as new. updates.py writes that."""

    stage_name = "update"
    divergence_advice = "Lower update.learning_rate."

    @property
    def training(self) -> TrainSettings:
        return self.settings.update.as_training(self.settings.train)

    @classmethod
    def samplers(cls, settings: DiffuTKGSettings, store: Store) -> list[BatchSampler]:
        update, stage = settings.update, _update_of(store).stage
        rows = store.timeline.in_steps(_new_events(store))
        sizes = update.epochs, update.batch_size, settings.train.accumulation
        sampler = BatchSampler(
            lambda _: rows, (settings.seed, stage), *sizes, by_time=True, both_ways=True
        )
        return [sampler] * (stage + 1)  # The earlier stages are done, and never read theirs.

    def build(self, stage: int, carried: dict[str, Tensor]) -> DiffuTKG:
        self._known, self._new = len(carried["entities"]), _new_events(self.store)
        times, timeline = self.facts[:, TIME], self.timeline
        is_learned = (times < timeline.valid_from) | (times > timeline.held_out_until)
        is_new = (self._new[:, TIME] < timeline.valid_from) | (
            self._new[:, TIME] > timeline.held_out_until
        )
        self._counts = self._degrees(self.facts[is_learned]) - self._degrees(self._new[is_new])
        return super().build(stage, carried)

    def start_stage(self, stage: int, model: DiffuTKG) -> ForecastResult:
        events = self.timeline.in_steps(self._new)
        results = self._score(model, events)
        if share := self.settings.update.transfer:
            subjects, _, objects, _ = (
                torch.from_numpy(with_inverses(events)).long().to(self.ranks.device).T
            )
            is_known = self._counts[subjects] > 0
            table = model.entities.data
            estimates = [(objects[is_known], table[subjects[is_known]])]
            transfer(table, self._counts, estimates, lambda mean: share * mean, old=False, new=True)
        self._previous = model.entities.detach().clone()
        return results

    def inputs(self, stage: int, batch: Batch) -> Examples:
        examples, retention = super().inputs(stage, batch), self.settings.update.retention
        retention *= self.settings.model.embedding_rate**2  # It holds the rows as they are stored.
        # Each micro-batch of each rank has its share of the rows, and so of this term.
        weights = retention * float(batch.weights.sum()) / (2 * len(self._new)) * self._counts
        return (
            replace(examples, held=RetentionAnchor(self._previous, weights))
            if retention
            else examples
        )

    def validate(self, stage: int, model: nn.Module) -> None:
        """Nothing is held out. The next update's events will be the test."""

    def evaluate(self, stage: int, model: DiffuTKG) -> ForecastResult:
        """Nothing has judged the weights since their last step, and these would be published."""
        subjects, relations, *_ = (
            torch.from_numpy(self._new[-64:]).to(self.ranks.device).T.contiguous()
        )
        after = int(self.timeline.in_steps(self._new[-1:])[0, TIME]) + 1
        if (
            not self.builder.predictor(model)
            .scores(subjects, 2 * relations, after)
            .isfinite()
            .all()
        ):
            raise DivergedError(
                f"The update has diverged, and is not published. {self.divergence_advice}"
            )
        return ForecastResult()

    def _degrees(self, facts: Facts) -> Tensor:
        ends = torch.from_numpy(facts[:, [SUBJECT, OBJECT]].ravel())
        return ends.bincount(minlength=self.history.entity_count).float().to(self.ranks.device)

    def _score(self, model: DiffuTKG, events: Facts) -> ForecastResult:
        """New actors have only their names here: their neighbours come with the events."""
        update, timeline = _update_of(self.store), self.timeline
        steps = np.isin(self.facts[:, TIME], self._new[:, TIME])
        queries = Queries(events, self.history, self.ranks, timeline.in_steps(self.facts[steps]))
        calibration, predictor = (
            Calibration(**update.calibration),
            self.builder.predictor(model, self._known),
        )
        exam = predictor.evaluate(queries, len(queries.answers), calibration)

        # The model has learned from after a late event's time, so that is no forecast.
        is_ahead = timeline.time_of(queries.times) > update.learned_before
        is_trained = self._degrees(self.facts[self.facts[:, TIME] < timeline.valid_from]) > 0
        has_newcomer = ~is_trained[queries.subjects] | ~is_trained[queries.answers]
        ranks, ahead = exam.ranks[:, 1], exam.of(is_ahead.cpu().numpy())
        online = OnlineMetrics(
            **dict(summarize(ranks[is_ahead])),
            first=time_label(self._new[0, TIME], timeline.clock),
            last=time_label(self._new[-1, TIME], timeline.clock),
            events=len(self._new),
            new_entities=len(self._counts) - self._known,
            ece=ahead.uncertainty(calibration).ece if is_ahead.any() else None,
            with_newcomers=summarize(ranks[is_ahead & has_newcomer]),
            late=summarize(ranks[~is_ahead]),
            store_version=update.store_version,
            updated_at=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        )
        refreshed = ahead.refresh(calibration) if is_ahead.any() else calibration
        return ForecastResult(online=online, calibration=refreshed.as_json())


def _update_of(store: Store) -> Update:
    assert store.manifest.update, "The store was not written for an update."
    return store.manifest.update


def _new_events(store: Store) -> Facts:
    return to_facts(read_parquet(store.folder, _update_of(store).new_file))
