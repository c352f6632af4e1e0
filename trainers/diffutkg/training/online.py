"""An update as one more stage: score the old model on the new events, and then learn from them."""

import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from cluster.common.errors import DivergedError
from cluster.training.ranks import Tensors
from data_service.batching.batches import Batch, BatchSampler
from data_service.core.clock import time_label
from data_service.core.facts import OBJECT, SUBJECT, TIME, Facts, with_inverses
from data_service.core.layouts import Timeline
from data_service.store.manifest import EARLIEST, LATEST, Update
from data_service.store.parquet import read_parquet, to_facts
from data_service.store.store import Store
from trainers.config.settings import TrainSettings
from trainers.diffutkg.metrics import ForecastResult, OnlineMetrics
from trainers.diffutkg.model.member import Examples, RetentionAnchor
from trainers.diffutkg.model.network import DiffuTKG
from trainers.diffutkg.scoring.baseline import baseline_scores
from trainers.diffutkg.scoring.calibration import Calibration
from trainers.diffutkg.scoring.evaluation import FILTERED, Queries
from trainers.diffutkg.scoring.predictor import Predictor, QueryResults
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.ops.transfer import transfer
from trainers.ranking.metrics import summarize

CHECKED_EVENTS = 64  # So many of the new events are scored to see that the weights are finite.


class OnlineLearner(DiffuTKGLearner):
    """Learns from the events that its store's manifest names as new. See ../updates.py."""

    stage_name = "update"
    divergence_advice = "Lower update.learning_rate."

    @classmethod
    def training_of(cls, settings: DiffuTKGSettings) -> TrainSettings:
        return settings.update.as_training(settings.train)

    @classmethod
    def samplers(cls, settings: DiffuTKGSettings, store: Store) -> list[BatchSampler]:
        stage = _update_of(store).stage
        sampler = BatchSampler(
            select=partial(_new_among, _read_new_events(store), store.timeline),
            seed=(settings.seed, stage),
            epochs=settings.update.epochs,
            batch_size=settings.update.batch_size,
            accumulation=settings.train.accumulation,
            by_time=True,
            add_inverses=True,
        )
        return [sampler] * (stage + 1)  # The earlier stages are done, and never read theirs.

    @classmethod
    def training_times(cls, store: Store) -> tuple[Facts, Facts]:
        return np.unique(_read_new_events(store)[:, TIME], return_counts=True)

    def build(self, stage: int, carried: Tensors) -> DiffuTKG:
        self._old_entity_count = self.partition.whole_size(carried["entities"])
        self._new_events = _read_new_events(self.store)
        # How many events each entity's row has been trained on. The store includes the new ones.
        timeline = self.timeline
        assert timeline.held_out_until is not None
        self._first_degrees = self._degrees(self.store.between(EARLIEST, timeline.valid_from - 1))
        later_degrees = self._degrees(self.store.between(timeline.held_out_until + 1, LATEST))
        new_degrees = self._degrees([self._without_held_out(self._new_events)])
        self._learned_counts = self._first_degrees + later_degrees - new_degrees
        return super().build(stage, carried)

    def start_stage(self, stage: int, model: DiffuTKG) -> ForecastResult:
        events = self.timeline.in_steps(self._new_events)
        result = self._score_before_learning(model)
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
        # Each micro-batch has its share of this term, among those whose ranks hold the rows.
        batch_share = float(batch.weights.sum())
        if self.partition.owners > 1:
            batch_share = 1 / self.training.accumulation
        query_count = 2 * len(self._new_events)
        counts = self.partition.own_rows(self._learned_counts)
        weights = strength * batch_share / query_count * counts
        return replace(examples, anchor=RetentionAnchor(self._previous_rows, weights))

    def validate(self, stage: int, model: nn.Module) -> None:
        """Do nothing, since no event is held out. The next update's events will be the test."""

    def evaluate(self, stage: int, model: DiffuTKG) -> ForecastResult:
        """Check that the scores are finite: no loss has been computed since the last step."""
        latest = self._new_events[-CHECKED_EVENTS:]
        subjects, relations, _, _ = torch.from_numpy(latest).to(self.ranks.device).T.contiguous()
        next_step = int(self.timeline.step_of(latest[-1, TIME])) + 1
        predictor = Predictor(model, self.histories.at(int(latest[-1, TIME])))
        scores = predictor.scores(subjects, 2 * relations, next_step)
        if not scores.isfinite().all():
            raise DivergedError(
                f"The update has diverged, and is not published. {self.divergence_advice}"
            )
        return ForecastResult()

    def _without_held_out(self, facts: Facts) -> Facts:
        """Drop the events of the validation and test periods, which stay mere history."""
        times = facts[:, TIME]
        return facts[(times < self.timeline.valid_from) | (times > self.timeline.held_out_until)]

    def _degrees(self, chunks: Iterable[Facts]) -> Tensor:
        """Count the events that each entity takes part in."""
        degrees = np.zeros(len(self.store.entities), np.int64)
        for events in chunks:
            degrees += np.bincount(events[:, [SUBJECT, OBJECT]].ravel(), minlength=len(degrees))
        return torch.from_numpy(degrees).float().to(self.ranks.device)

    def _start_from_neighbours(self, table: Tensor, events: Facts) -> None:
        """Set each untrained row to `update.transfer` times its trained partners' mean row."""
        directed = torch.from_numpy(with_inverses(events)).long().to(self.ranks.device)
        subjects, objects = directed[:, SUBJECT], directed[:, OBJECT]
        partition, share = self.partition, self.settings.update.transfer
        is_used = (self._learned_counts[subjects] > 0) & partition.owns(objects)
        (partner_rows,) = partition.read((table, subjects[is_used]))
        estimates = [(objects[is_used] // partition.owners, partner_rows)]
        counts = partition.own_rows(self._learned_counts)
        transfer(table, counts, estimates, lambda mean: share * mean, old=False, new=True)

    def _score_before_learning(self, model: DiffuTKG) -> ForecastResult:
        """Test the old model on the new events, and refresh the calibration from that.

        New actors have only their names here, because their neighbours come with these events.
        """
        update, timeline = _update_of(self.store), self.timeline
        calibration = Calibration(**update.calibration)
        shard_of_event = self.histories.shards.numbers_at(self._new_events[:, TIME])
        by_shard = np.split(self._new_events, np.flatnonzero(np.diff(shard_of_event)) + 1)
        scored = [self._score(model, new, calibration) for new in by_shard]
        results = QueryResults.joined([of_model for of_model, _ in scored])
        baseline_ranks = torch.cat([of_baseline for _, of_baseline in scored])[:, FILTERED]
        queries = torch.from_numpy(with_inverses(self._new_events)).to(self.ranks.device)
        ranks = results.ranks[:, FILTERED]

        # The model has learned from after a late event's time, so that is no forecast.
        is_forecast = queries[:, TIME] > update.learned_before
        calibration_error = None
        if is_forecast.any():
            forecasts = results.select(is_forecast.cpu().numpy())
            calibration_error = forecasts.uncertainty(calibration).ece
            calibration = forecasts.refresh(calibration)

        is_newcomer = self._first_degrees == 0
        has_newcomer = is_newcomer[queries[:, SUBJECT]] | is_newcomer[queries[:, OBJECT]]
        online = OnlineMetrics(
            **dict(summarize(ranks[is_forecast])),
            first=time_label(self._new_events[0, TIME], timeline.clock),
            last=time_label(self._new_events[-1, TIME], timeline.clock),
            events=len(self._new_events),
            new_entities=len(self.store.entities) - self._old_entity_count,
            ece=calibration_error,
            with_newcomers=summarize(ranks[is_forecast & has_newcomer]),
            late=summarize(ranks[~is_forecast]),
            baseline=summarize(baseline_ranks[is_forecast]),
            store_version=update.store_version,
            updated_at=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        )
        return ForecastResult(online=online, calibration=calibration.as_json())

    def _score(
        self, model: DiffuTKG, new: Facts, calibration: Calibration
    ) -> tuple[QueryResults, Tensor]:
        """The model's results and the baseline's ranks on new events of one shard.

        Its other events of the same steps are filtered.
        """
        first, last, timeline = int(new[0, TIME]), int(new[-1, TIME]), self.timeline
        nearby = np.concatenate(list(self.store.between(first, last)))
        same_steps = timeline.in_steps(nearby[np.isin(nearby[:, TIME], new[:, TIME])])
        queries = Queries(timeline.in_steps(new), len(self.store.entities), self.ranks, same_steps)
        context = self.histories.at(first)
        predictor = Predictor(model, context, self._old_entity_count)
        results = predictor.evaluate(queries, observe_last=len(queries), calibration=calibration)
        history = self.histories.for_baseline(context, first)

        def baseline(subjects: Tensor, relations: Tensor, now: int) -> Tensor:
            """It has the model's candidates: a newcomer is none before its first event."""
            is_to_come = ~context.has_appeared(now)
            is_to_come[: self._old_entity_count] = False
            scores = baseline_scores(history, subjects, relations, now)
            return scores.masked_fill_(is_to_come, -torch.inf)

        return results, queries.rank(baseline)


def _new_among(new: Facts, timeline: Timeline, events: Facts) -> Facts:
    """The new events in the stretch of time that `events` cover, with their time in steps."""
    is_inside = (new[:, TIME] >= events[0, TIME]) & (new[:, TIME] <= events[-1, TIME])
    return timeline.in_steps(new[is_inside])


def _update_of(store: Store) -> Update:
    assert store.manifest.update, "The store was not written for an update."
    return store.manifest.update


def _read_new_events(store: Store) -> Facts:
    file = _update_of(store).new_file
    assert file, "An update without new events starts no workers."
    return to_facts(read_parquet(store.folder, file))
