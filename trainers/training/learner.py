"""What the shared training loop needs from a learner. docs/extending.md has an example."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

from torch import nn

from cluster.storage.folder import Folder
from cluster.training.partition import RowPartition
from cluster.training.ranks import Ranks, Tensors
from data_service.batching.batches import Batch, BatchSampler
from data_service.batching.streams import BatchStream, WholeStream
from data_service.core.facts import Facts
from data_service.store.store import Store
from data_service.tensors.padding import Padding
from trainers.config.settings import RunSettings, TrainSettings
from trainers.runs.records import CompanionRecord, Evaluation, RunMetrics, StageResult
from trainers.runs.saved_model import SavedModel

AnySettings = TypeVar("AnySettings", bound=RunSettings)
AnyModel = TypeVar("AnyModel", bound=nn.Module)


class Learner(ABC, Generic[AnySettings, AnyModel]):
    """A method applied to one store. Each worker has one.

    A run is a sequence of stages. Each builds a model, trains it on its sampler's batches, keeps
    the weights that validate best, and evaluates those.
    """

    stage_name: ClassVar[str] = ""
    """What progress lines call a stage; nothing if there is only one."""
    queries_per_row: ClassVar[int] = 1
    divergence_advice: ClassVar[str] = "Lower train.learning_rate, or set train.clip, in a new run."
    last_stage_only: ClassVar[tuple[str, ...]] = ()
    """Fields of a stage's result that are dropped once there is a later stage."""

    def __init__(self, settings: AnySettings, store: Store, ranks: Ranks) -> None:
        self.settings, self.store, self.ranks = settings, store, ranks
        self.padding = Padding.on(ranks.device)
        self.partition = RowPartition(ranks, self.tables if settings.sparse else ())
        self.skip_test = False

    @property
    def tables(self) -> tuple[str, ...]:
        """The parameters that the model reads only by `partition.read`, a few rows at a time."""
        return ()

    @cached_property
    def facts(self) -> Facts:
        """All facts of the store, for a learner that does not read it in shards."""
        return self.store.facts()

    @classmethod
    def training_of(cls, settings: AnySettings) -> TrainSettings:
        """The settings that this learner's stages train under."""
        return settings.train

    @property
    def training(self) -> TrainSettings:
        return self.training_of(self.settings)

    @property
    def lookup_threads(self) -> int:
        """How many of the worker's threads prepare the next `inputs` while the others train."""
        return 0

    @classmethod
    def evaluate_saved(cls, saved: SavedModel, settings: AnySettings) -> SavedModel:
        """The model with its last stage evaluated again, in this process. Nothing is written."""
        learner = cls(settings, saved.store, Ranks())
        *earlier, last = saved.manifest.results
        model = learner.build(len(earlier), {}).eval()
        model.load_state_dict(saved.weights())
        results = [*earlier, StageResult.of(last, learner.evaluate(len(earlier), model))]
        metrics = RunMetrics.of(saved.manifest.metrics, learner.metrics(results))
        return replace(saved, manifest=saved.manifest.replace(results=results, metrics=metrics))

    @classmethod
    @abstractmethod
    def samplers(cls, settings: AnySettings, store: Store) -> list[BatchSampler]:
        """One for each stage."""

    @classmethod
    def streams(cls, settings: AnySettings, store: Store) -> Sequence[BatchStream]:
        """Where each stage's batches come from. By default its sampler gets all facts at once."""
        return [WholeStream(store, sampler) for sampler in cls.samplers(settings, store)]

    def publish_summaries(self, model_folder: Folder) -> list[str]:
        """Give the model's folder its shards' summaries. Return what their names begin with."""
        return []

    @abstractmethod
    def build(self, stage: int, carried: Tensors) -> AnyModel:
        """The stage's starting model, from the weights that the stage before it kept.

        Calling the model on `inputs` gives its named losses, as weighted sums over the rows.
        `forward` reads the tables' rows and leaves the rest to `losses`, which can be compiled.
        """

    def start_stage(self, stage: int, model: AnyModel) -> StageResult:
        """Called before training. What it returns joins the result of `evaluate`."""
        return StageResult()

    @abstractmethod
    def inputs(self, stage: int, batch: Batch) -> Any:
        """What the model's `forward` takes for one micro-batch."""

    @abstractmethod
    def validate(self, stage: int, model: AnyModel) -> float | None:
        """The validation MRR after an epoch, or None if the stage has nothing to validate on."""

    @abstractmethod
    def evaluate(self, stage: int, model: AnyModel) -> StageResult:
        """The result of the stage's best weights. With `skip_test`, of validation alone."""

    def companion(self, prepared: CompanionRecord, model_folder: Folder) -> "Companion[Any, Any]":
        """A second model to train after the last stage, if the learner's spec has prepared one."""
        raise NotImplementedError

    def metrics(self, results: list[StageResult]) -> Evaluation:
        """The learner's part of metrics.json. By default that is the last stage's result."""
        return Evaluation.of(results[-1].without("seconds"))


class Companion(Learner[AnySettings, AnyModel]):
    """The learner of a small model, whose one stage is too short to need checkpoints.

    Its `facts` are the rows that it trains on. They are in memory, so no stream has to read them.
    """

    @property
    @abstractmethod
    def sampler(self) -> BatchSampler: ...

    @abstractmethod
    def record(self, model: AnyModel) -> CompanionRecord:
        """What is published beside the trained weights. Every rank calls this."""

    @classmethod
    def samplers(cls, settings: AnySettings, store: Store) -> list[BatchSampler]:
        return []

    def validate(self, stage: int, model: AnyModel) -> None:
        """Do nothing, so that the last epoch's weights are kept."""

    def evaluate(self, stage: int, model: AnyModel) -> StageResult:
        return StageResult()
