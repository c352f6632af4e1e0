"""An update as one more stage: score the old model on the new events, and then learn from them."""

import time
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from cluster.common.errors import DivergedError
from cluster.training.ranks import Tensors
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
from trainers.diffutkg.scoring.evaluation import FILTERED, Queries
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.ops.transfer import transfer
from trainers.ranking.metrics import summarize

CHECKED_EVENTS = 64  # So many of the new events are scored to see that the weights are finite.


class OnlineLearner(DiffuTKGLearner):
    """Learns from the events that its store's manifest names as new. See ../updates.py."""

    stage_name = "update"
    divergence_advice = "Lower update.learning_rate."

    @property
    def training(self) -> TrainSettings:
        return self.settings.update.as_training(self.settings.train)

    @classmethod
    def samplers(cls, settings: DiffuTKGSettings, store: Store) -> list[BatchSampler]:
        stage = _update_of(store).stage
        new_events = store.timeline.in_steps(_read_new_events(store))
        sampler = BatchSampler(
            select=lambda _: new_events,
            seed=(settings.seed, stage),
            epochs=settings.update.epochs,
            batch_size=settings.update.batch_size,
            accumulation=settings.train.accumulation,
            by_time=True,
            add_inverses=True,
        )
        return [sampler] * (stage + 1)  # The earlier stages are done, and never read theirs.

    def build(self, stage: int, carried: Tensors) -> DiffuTKG:
        self._old_entity_count = len(carried["entities"])
        self._new_events = _read_new_events(self.store)
        # How many events each entity's row has been trained on. `facts` includes the new ones.
        all_degrees = self._degrees(self._without_held_out(self.facts))
        new_degrees = self._degrees(self._without_held_out(self._new_events))
        self._learned_counts = all_degrees - new_degrees
        return super().build(stage, carried)

    def start_stage(self, stage: int, model: DiffuTKG) -> ForecastResult:
        events = self.timeline.in_steps(self._new_events)
        result = self._score_before_learning(model, events)
        if self.settings.update.transfer:
            self._start_from_neighbours(model.entities.data, events)
        self._previous_rows = model.entities.detach().clone()
        return result

    def inputs(self, stage: int, batch: Batch) -> Examples:
        examples = super().inputs(stage, batch)
        # Retention acts on the rows as they are stored, and the model scales those before use.
        strength = self.settings.update.retention * self.settings.model.embedding_rate**2
        if not strength:
            return examples
        # Each micro-batch of each rank has its share of the rows, and so of this term.
        batch_share = float(batch.weights.sum())
        query_count = 2 * len(self._new_events)
        weights = strength * batch_share / query_count * self._learned_counts
        return replace(examples, anchor=RetentionAnchor(self._previous_rows, weights))

    def validate(self, stage: int, model: nn.Module) -> None:
        """Do nothing, since no event is held out. The next update's events will be the test."""

    def evaluate(self, stage: int, model: DiffuTKG) -> ForecastResult:
        """Check that the scores are finite: no loss has been computed since the last step."""
        latest = self._new_events[-CHECKED_EVENTS:]
        subjects, relations, _, _ = torch.from_numpy(latest).to(self.ranks.device).T.contiguous()
        next_step = int(self.timeline.step_of(latest[-1, TIME])) + 1
        scores = self.builder.predictor(model).scores(subjects, 2 * relations, next_step)
        if not scores.isfinite().all():
            raise DivergedError(
                f"The update has diverged, and is not published. {self.divergence_advice}"
            )
        return ForecastResult()

    def _without_held_out(self, facts: Facts) -> Facts:
        """Drop the events of the validation and test periods, which stay mere history."""
        times = facts[:, TIME]
        return facts[(times < self.timeline.valid_from) | (times > self.timeline.held_out_until)]

    def _degrees(self, facts: Facts) -> Tensor:
        """Count the events that each entity takes part in."""
        ends = torch.from_numpy(facts[:, [SUBJECT, OBJECT]].ravel())
        return ends.bincount(minlength=self.history.entity_count).float().to(self.ranks.device)

    def _start_from_neighbours(self, table: Tensor, events: Facts) -> None:
        """Set each untrained row to `update.transfer` times its trained partners' mean row."""
        directed = torch.from_numpy(with_inverses(events)).long().to(self.ranks.device)
        subjects, objects = directed[:, SUBJECT], directed[:, OBJECT]
        is_trained = self._learned_counts[subjects] > 0
        estimates = [(objects[is_trained], table[subjects[is_trained]])]
        share = self.settings.update.transfer
        transfer(
            table, self._learned_counts, estimates, lambda mean: share * mean, old=False, new=True
        )

    def _score_before_learning(self, model: DiffuTKG, events: Facts) -> ForecastResult:
        """Test the old model on the new events, and refresh the calibration from that.

        New actors have only their names here, because their neighbours come with these events.
        """
        update, timeline = _update_of(self.store), self.timeline
        same_steps = self.facts[np.isin(self.facts[:, TIME], self._new_events[:, TIME])]
        queries = Queries(events, self.history, self.ranks, timeline.in_steps(same_steps))
        calibration = Calibration(**update.calibration)
        predictor = self.builder.predictor(model, always_candidates=self._old_entity_count)
        results = predictor.evaluate(queries, observe_last=len(queries), calibration=calibration)
        ranks = results.ranks[:, FILTERED]

        # The model has learned from after a late event's time, so that is no forecast.
        is_forecast = timeline.time_of(queries.times) > update.learned_before
        calibration_error = None
        if is_forecast.any():
            forecasts = results.select(is_forecast.cpu().numpy())
            calibration_error = forecasts.uncertainty(calibration).ece
            calibration = forecasts.refresh(calibration)

        first_training = self.facts[self.facts[:, TIME] < timeline.valid_from]
        is_newcomer = self._degrees(first_training) == 0
        has_newcomer = is_newcomer[queries.subjects] | is_newcomer[queries.answers]
        online = OnlineMetrics(
            **dict(summarize(ranks[is_forecast])),
            first=time_label(self._new_events[0, TIME], timeline.clock),
            last=time_label(self._new_events[-1, TIME], timeline.clock),
            events=len(self._new_events),
            new_entities=self.history.entity_count - self._old_entity_count,
            ece=calibration_error,
            with_newcomers=summarize(ranks[is_forecast & has_newcomer]),
            late=summarize(ranks[~is_forecast]),
            store_version=update.store_version,
            updated_at=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        )
        return ForecastResult(online=online, calibration=calibration.as_json())


def _update_of(store: Store) -> Update:
    assert store.manifest.update, "The store was not written for an update."
    return store.manifest.update


def _read_new_events(store: Store) -> Facts:
    return to_facts(read_parquet(store.folder, _update_of(store).new_file))
