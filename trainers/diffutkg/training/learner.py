"""DiffuTKG on the shared loop: one stage, whose batches each hold one time step."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from cluster.storage.folder import Folder
from cluster.training.compiling import LookupGraphs
from cluster.training.ranks import Ranks, Tensors
from data_service.batching.batches import Batch, BatchSampler
from data_service.batching.streams import EventStream
from data_service.core.clock import time_label
from data_service.core.facts import SUBJECT, TIME, Facts
from data_service.history.shards import EventShards
from data_service.store.store import SUMMARIES, Store
from trainers.diffutkg.features.context import QueryContextBuilder, TrainingInputs
from trainers.diffutkg.metrics import ForecastMetrics, ForecastResult, Period
from trainers.diffutkg.model.member import Examples
from trainers.diffutkg.model.network import DiffuTKG
from trainers.diffutkg.outlooks.learner import OutlookLearner, OutlookRefresher
from trainers.diffutkg.outlooks.record import OutlookRecord
from trainers.diffutkg.scoring.builder import ModelBuilder, needs_of
from trainers.diffutkg.scoring.histories import Histories
from trainers.diffutkg.scoring.splits import SplitEvaluator
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.ops.randomness import key_of
from trainers.runs.records import CompanionRecord, StageResult
from trainers.training.learner import Learner


class DiffuTKGLearner(Learner[DiffuTKGSettings, DiffuTKG]):
    """Trains on the training split, calibrates on validation, and tests beside the baseline."""

    last_stage_only = ("calibration",)

    def __init__(self, settings: DiffuTKGSettings, store: Store, ranks: Ranks) -> None:
        settings = settings.for_data(store)
        super().__init__(settings, store, ranks)
        self.timeline = store.timeline
        self.builder = ModelBuilder(settings, store, store.untrained_entities, ranks.device)
        self.histories = Histories(EventShards(store, needs_of(settings)), self.builder)
        self.evaluator = SplitEvaluator(self.histories, ranks)
        self._graphs = LookupGraphs(settings.cluster, ranks.device)
        self._graphs_index = 0
        if len(self.histories.shards) == 1:
            self.histories.at(self.timeline.origin)  # Then no step has to wait for an index.
        self._seen_share = ranks.to_device(self._share_of_repeats())

    @property
    def tables(self) -> tuple[str, ...]:
        return ("entities", "words") if self.settings.model.name_words else ("entities",)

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

    @classmethod
    def streams(cls, settings: DiffuTKGSettings, store: Store) -> list[EventStream]:
        shards, (times, counts) = EventShards(store, needs_of(settings)), cls.training_times(store)
        scale_for, samplers = cls.training_of(settings).scale_for, cls.samplers(settings, store)
        return [EventStream(samplers[-1], scale_for, shards, times, counts)] * len(samplers)

    @classmethod
    def training_times(cls, store: Store) -> tuple[Facts, Facts]:
        """The distinct times of the events to train on, and how many events each has."""
        times, counts = store.times()
        is_training = times < store.timeline.valid_from
        return times[is_training], counts[is_training]

    def publish_summaries(self, model_folder: Folder) -> list[str]:
        self.histories.shards.copy_summaries(self.store.summaries, model_folder / SUMMARIES)
        return self.histories.shards.summary_names

    def build(self, stage: int, carried: Tensors) -> DiffuTKG:
        return self.builder.model(carried, self.partition)

    def inputs(self, stage: int, batch: Batch) -> Examples:
        assert len(batch.sizes) == 1, "Joined batches would see each other's time steps."
        batch = batch.padded(self.padding.rows(len(batch.rows)))
        columns = batch.rows.T.astype(np.int64, order="C")
        time = int(self.timeline.time_of(columns[TIME, 0]))
        context = self.histories.at(time, batch.shard)
        if self._graphs_index != self.histories.indexes_built:
            # A CUDA graph holds the addresses of the index that it was captured on.
            self._graphs = LookupGraphs(self.settings.cluster, self.ranks.device)
            self._graphs_index = self.histories.indexes_built
        # Fixed padding must know on the host how many partners the subjects can have at most.
        partner_bound = context.history.partner_bound(columns[SUBJECT]) if self.padding.fixed else 0
        seed = self.settings.seed + stage
        step_key = key_of(seed, batch.step)
        noise_keys = key_of(seed, batch.step, torch.from_numpy(batch.positions))
        to_device = self.ranks.to_device
        return self._graphs(
            partial(self._examples, context),
            to_device(columns),
            to_device(batch.weights),
            to_device(step_key),
            to_device(noise_keys),
            partner_bound,
        )

    def _examples(
        self,
        lookups: QueryContextBuilder,
        columns: Tensor,
        weights: Tensor,
        step_key: Tensor,
        noise_keys: Tensor,
        partner_bound: int,
    ) -> Examples:
        subjects, relations, answers, times = columns
        now = times[0]
        training = TrainingInputs(answers, step_key, self.padding, partner_bound)
        context = lookups(subjects, relations, now, training)
        seen = lookups.history.occurrences(subjects, relations, answers, now).count > 0
        return Examples(context, answers, noise_keys, weights, seen, self._seen_share)

    def validate(self, stage: int, model: DiffuTKG) -> float | None:
        return self.evaluator.valid_mrr(model)

    def evaluate(self, stage: int, model: DiffuTKG) -> ForecastResult:
        return self.evaluator.evaluate(model, self.skip_test)

    def companion(self, prepared: CompanionRecord, model_folder: Folder) -> OutlookLearner:
        kind = OutlookRefresher if prepared.weights_file else OutlookLearner
        return kind(self.settings, self.store, self.ranks, OutlookRecord.of(prepared), model_folder)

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
        metrics = ForecastMetrics(**offline, protocol=protocol, period=self._period())
        online = [ForecastResult.of(result).online for result in results[1:]]
        return metrics.replace(online=online) if online else metrics

    def _period(self) -> Period:
        times, timeline = self.store.times().times, self.timeline
        label = partial(time_label, clock=timeline.clock)
        return Period(
            first=label(times[0]),
            last=label(times[-1]),
            test_from=label(timeline.test_from),
            test_until=label(timeline.held_out_until or times[-1]),
            training_steps=len(np.unique(timeline.step_of(times[times < timeline.valid_from]))),
        )

    def _share_of_repeats(self) -> float:
        """Return the share of the training events that repeat a triple, strictly between 0 and 1.

        It is never 0, because an update may meet a repeat where training had none.
        """
        events = int(DiffuTKGLearner.training_times(self.store)[1].sum())
        repeats = events - self.histories.shards.distinct_triples_before(self.timeline.valid_from)
        return max(repeats, 1) / max(events, 2)
