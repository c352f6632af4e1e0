"""What the shared loop needs to know about a method."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

from torch import nn

from cluster.training.ranks import Ranks, Tensors
from data_service.batching.batches import Batch, BatchSampler
from data_service.core.graph import Facts
from data_service.store.store import Store
from data_service.tensors.padding import Padding
from trainers.config.settings import RunSettings, TrainSettings
from trainers.ranking.filtered import Metrics
from trainers.runs.saved_model import SavedModel

AnySettings = TypeVar("AnySettings", bound=RunSettings)
AnyModel = TypeVar("AnyModel", bound=nn.Module)


class Learner(ABC, Generic[AnySettings, AnyModel]):
    """A method applied to one store. Each worker has one.

    A run is a sequence of stages. Each builds a model, trains it on its feed, keeps the weights
    that validate best, and concludes with results.
    """

    stage_word: ClassVar[str] = ""
    """What progress lines call a stage; nothing if there is only one."""
    queries_a_row: ClassVar[int] = 1
    remedy: ClassVar[str] = "Lower train.learning_rate, or set train.clip, in a new run."
    """For a loss that is not a number."""
    only_of_last_stage: ClassVar[tuple[str, ...]] = ()
    """Keys of a stage's results that the next stage's replace."""
    skip_test = False
    """Leave the test set alone."""

    def __init__(self, settings: AnySettings, store: Store, facts: Facts, ranks: Ranks) -> None:
        self.settings, self.store, self.facts, self.ranks = settings, store, facts, ranks
        self.padding = Padding.on(ranks.device)

    @property
    def training(self) -> TrainSettings:
        return self.settings.train

    @property
    def lookup_threads(self) -> int:
        """How many of the worker's threads prepare the next `inputs` while the others train."""
        return 0

    @classmethod
    def evaluate_saved(cls, saved: SavedModel, settings: AnySettings) -> dict[str, Any]:
        """A model's `results` and `metrics`, with its last stage concluded again here."""
        learner = cls(settings, saved.store, saved.store.facts(), Ranks())
        *earlier, last = saved.manifest["results"]
        model = learner.build(len(earlier), {}).eval()
        model.load_state_dict(saved.weights())
        results = [*earlier, last | learner.evaluate(len(earlier), model)]
        return {"results": results, "metrics": saved.manifest["metrics"] | learner.metrics(results)}

    @classmethod
    @abstractmethod
    def samplers(cls, settings: AnySettings, store: Store) -> list[BatchSampler]:
        """One for each stage."""

    @abstractmethod
    def build(self, stage: int, carried: Tensors) -> AnyModel:
        """The stage's starting model, from the weights that the stage before it kept.

        Calling the model on `inputs` gives its named losses, as weighted sums over the rows.
        `forward` reads the tables' rows and leaves the rest to `losses`, which can be compiled.
        """

    def evaluate_untrained(self, stage: int, model: AnyModel) -> Metrics:
        """Results of the starting model, which join those of `evaluate`."""
        return {}

    @abstractmethod
    def inputs(self, stage: int, batch: Batch) -> Any:
        """What the model's `forward` takes for one micro-batch."""

    @abstractmethod
    def validate(self, stage: int, model: AnyModel) -> float | None:
        """The validation MRR, or None if the stage has nothing to validate on."""

    @abstractmethod
    def evaluate(self, stage: int, model: AnyModel) -> Metrics:
        """The stage's results, as JSON values."""

    @abstractmethod
    def metrics(self, results: list[Metrics]) -> Metrics:
        """The content of metrics.json, from every stage's results."""
