"""The outlook on the shared loop, as the forecaster's companion."""

import math
from functools import cached_property, partial

import numpy as np
import torch

from cluster.storage.folder import Folder
from cluster.training.ranks import Ranks, Tensors
from data_service.batching.batches import Batch, BatchSampler
from data_service.core.facts import RELATION, Facts, no_events
from data_service.store.extended import ExtendedEvents
from data_service.store.manifest import LATEST
from data_service.store.store import Store
from trainers.config.settings import TrainSettings
from trainers.diffutkg.outlooks.examples import ExampleTable, draw_examples
from trainers.diffutkg.outlooks.features import Inputs
from trainers.diffutkg.outlooks.neighbourhood import Lexicon, most_common
from trainers.diffutkg.outlooks.network import WINDOW_WEIGHTS, Examples, OutlookNetwork
from trainers.diffutkg.outlooks.past import LOOKBACK, RECENT, Chronicle
from trainers.diffutkg.outlooks.record import OutlookRecord
from trainers.diffutkg.outlooks.reports import read_repeats
from trainers.diffutkg.outlooks.scoring import OutlookEvaluator, evenly_spaced
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.runs.saved_model import SavedModel
from trainers.training.learner import Companion

EVENTS_PER_ORIGIN, MOST_ORIGINS, FEWEST_ORIGINS, REFRESH_ORIGINS = 256, 64, 16, 4
ROWS_PER_EVENT, MOST_ROWS, FEWEST_ROWS = 3, 2**19, 2**13
BATCH_SIZE, FEWEST_STEPS = 1024, 16  # An epoch of few rows has smaller batches.
LEARNING_RATE, REFRESH_RATE = 6e-3, 1e-4
ENOUGH_EVENTS, LEAST_BOLDNESS = 2**17, 0.05
STANDARDIZING_ROWS = 2**15
# The network is too small to gain from any of these, and its rates need float32.
PLAIN_ENGINE = {"zero_stage": 0, "offload": False, "precision": "fp32", "compile": False}


class OutlookLearner(Companion[DiffuTKGSettings, OutlookNetwork]):
    """Trains on the windows that end before the test split, and is scored on those within it.

    Every rank draws the same examples, and takes its part of each batch.
    """

    stage_name = "outlook"
    divergence_advice = "Set outlook.enabled=false to do without it."

    def __init__(
        self,
        settings: DiffuTKGSettings,
        store: Store,
        ranks: Ranks,
        prepared: OutlookRecord,
        folder: Folder,
    ) -> None:
        """`folder` is the model's, and holds the files that `prepared` names."""
        cluster = settings.cluster.model_copy(update=PLAIN_ENGINE)
        super().__init__(settings.model_copy(update={"cluster": cluster}), store, ranks)
        self._prepared, self._folder = prepared, folder
        graph = ExtendedEvents(store, no_events(), store.entities, store.relations, store.timeline)
        repeats = partial(read_repeats, folder, prepared.repeats)
        self._chronicle = Chronicle(graph, prepared.gaps, repeats, prepared.window)

    @property
    def training(self) -> TrainSettings:
        # A small graph would be learned by heart, so its network stays near the first guess.
        boldness = min(math.sqrt(self._training_events / ENOUGH_EVENTS), 1)
        return TrainSettings(
            epochs=self.settings.outlook.epochs,
            patience=self.settings.outlook.epochs,
            batch_size=BATCH_SIZE,
            clip=1,
            optimizer="adamw",
            learning_rate=LEARNING_RATE * max(boldness, LEAST_BOLDNESS),
            weight_decay=0.3,
            schedule="one_cycle",
        )

    @cached_property
    def facts(self) -> Facts:
        return np.arange(len(self._examples))[:, None]

    @property
    def sampler(self) -> BatchSampler:
        batch_size = min(BATCH_SIZE, len(self._examples) // FEWEST_STEPS + 1)
        return BatchSampler(np.asarray, self._seed, self.training.epochs, batch_size)

    def build(self, stage: int, carried: Tensors) -> OutlookNetwork:
        network, features = OutlookNetwork(), self._examples.features
        if len(features):
            network.standardize(features[:: len(features) // STANDARDIZING_ROWS + 1].float())
        network.common_relations.copy_(torch.from_numpy(self._lexicon.common_relations))
        return network

    def inputs(self, stage: int, batch: Batch) -> Examples:
        table, rows, to_device = self._examples, batch.positions, self.ranks.to_device
        exposure = table.exposure[table.origins[rows]]
        weights = table.weights[rows].numpy() * batch.weights
        is_covered = exposure.sum(2).numpy() > 0  # [rows, windows]
        return Examples(
            Inputs(to_device(table.features[rows].float()), to_device(table.log_base[rows])),
            to_device(exposure),
            to_device(table.counts[rows]),
            to_device(weights[:, None] * is_covered * np.array(WINDOW_WEIGHTS, np.float32)),
        )

    def record(self, model: OutlookNetwork) -> OutlookRecord:
        learned_until = self.store.timeline.time_of(self._stop) - 1
        return self._prepared.replace(learned_until=learned_until, metrics=self._metrics(model))

    def _metrics(self, model: OutlookNetwork) -> dict[str, object]:
        timeline, steps = self.store.timeline, self._chronicle.steps
        last = min(int(steps[-1]), timeline.step_of(timeline.held_out_until or LATEST))
        valid = range(timeline.step_of(timeline.valid_from), self._stop)
        evaluator = OutlookEvaluator(
            self._chronicle, self._lexicon, valid, range(self._stop, last + 1), self.ranks
        )
        network = OutlookNetwork.of({name: one.cpu() for name, one in model.state_dict().items()})
        scores = evaluator.evaluate(network)
        return {"outlook": scores.as_json()} if scores else {}

    @property
    def _seed(self) -> tuple[int, ...]:
        return (self.settings.seed,)

    @property
    def _stop(self) -> int:
        """The step before which every window of training ends."""
        return self.store.timeline.step_of(self.store.timeline.test_from)

    @cached_property
    def _training_events(self) -> int:
        times, counts = self.store.times()
        return int(counts[times < self.store.timeline.valid_from].sum())

    @cached_property
    def _examples(self) -> ExampleTable:
        # The earliest origins have so short a past that they are unlike any later one.
        origins = self._origins_within(2 * LOOKBACK)
        count = min(max(self._training_events // EVENTS_PER_ORIGIN, FEWEST_ORIGINS), MOST_ORIGINS)
        return self._draw(evenly_spaced(origins[len(origins) // 4 :], count), self._training_events)

    @cached_property
    def _lexicon(self) -> Lexicon:
        relations = self._chronicle.past(self._stop).events[:, RELATION]
        return Lexicon.of(self.store.entities, most_common(relations))

    def _origins_within(self, span: int) -> list[int]:
        """The latest steps before `_stop` that have events, and some before them."""
        steps = self._chronicle.steps[1:]
        return steps[steps < self._stop][-round(span * self._chronicle.scale) :].tolist()

    def _draw(self, origins: list[int], events: int) -> ExampleTable:
        rows = min(max(ROWS_PER_EVENT * events, FEWEST_ROWS), MOST_ROWS)
        return draw_examples(self._chronicle, self._lexicon, origins, self._stop, rows, self._seed)


class OutlookRefresher(OutlookLearner):
    """Goes on from the published outlook, on windows up to the last event. Its scores stay."""

    @property
    def training(self) -> TrainSettings:
        gentle = {"epochs": 1, "learning_rate": REFRESH_RATE, "weight_decay": 0}
        return super().training.model_copy(update=gentle)

    def build(self, stage: int, carried: Tensors) -> OutlookNetwork:
        return OutlookNetwork.of(self._base_weights)

    def _metrics(self, model: OutlookNetwork) -> dict[str, object]:
        return self._prepared.metrics

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon.of(self.store.entities, self._base_weights["common_relations"].numpy())

    @cached_property
    def _base_weights(self) -> Tensors:
        return self._base.companion_weights()

    @cached_property
    def _base(self) -> SavedModel:
        return SavedModel.open(self._folder, self.settings.learner)

    @property
    def _seed(self) -> tuple[int, ...]:
        return self.settings.seed, self._base.manifest.stages

    @property
    def _stop(self) -> int:
        return int(self._chronicle.steps[-1]) + 1

    @cached_property
    def _examples(self) -> ExampleTable:
        """The last whole window, and a few at random, so that no one week is learned by heart."""
        recent = self._origins_within(RECENT)
        drawn = np.random.default_rng(self._seed).permutation(recent)[: REFRESH_ORIGINS - 1]
        origins = sorted({*drawn.tolist(), *recent[-self._chronicle.window :][:1]})
        new_events = self.store.manifest.counts.facts - self._base.store.manifest.counts.facts
        return self._draw(origins, new_events)
