"""What a run writes down about itself. docs/formats.md and docs/evaluation.md explain the keys."""

from typing import Any

from pydantic import Field

from cluster.common.records import Record
from data_service.core.layouts import Layout
from data_service.store.manifest import NamesDigest, StoreManifest
from trainers.ranking.metrics import RankMetrics


class EpochRecord(Record):
    """One line of history.jsonl."""

    stage: int
    epoch: int
    loss: float
    losses: dict[str, float]
    valid_mrr: float | None
    queries_per_second: float
    seconds: dict[str, float]


class StageResult(Record):
    """The results of one stage. Each learner adds its own fields in a subclass."""

    seconds: dict[str, float] = Field(default_factory=dict)


class Evaluation(Record):
    """The learner's part of metrics.json. Each learner adds its own fields in a subclass."""

    valid: RankMetrics
    test: RankMetrics | None = None
    """A sweep's trial leaves the test set alone."""


class RunSeconds(Record):
    total: float
    train: float
    waiting_for_data: float
    valid: float


class ClusterRecord(Record):
    workers: int
    device: str
    threads: int
    precision: str
    worker_peak_bytes: int


class RunSummary(Record):
    """The training loop's part of metrics.json."""

    data: str
    """The fingerprint of the facts that the model learned from."""
    synthetic: bool
    schedule: dict[str, int] | None
    """The epochs and patience that training completed; None if it diverged first."""
    seconds: RunSeconds
    cluster: ClusterRecord


class RunMetrics(RunSummary, Evaluation):
    """metrics.json."""

    model_version: int | None = None


class EarlierUpdates(Record):
    """The updates of a forecaster whose records lie in files, and not in its manifest."""

    files: list[str]
    count: int
    seconds: RunSeconds


class CompanionRecord(Record):
    """A second, small model that is published with the learner's own. Its kind adds fields."""

    weights_file: str | None = None
    metrics: dict[str, Any] = Field(default_factory=dict)
    """The keys that it adds to metrics.json."""
    seconds: dict[str, float] = Field(default_factory=dict)


class TrainingRecord(Record):
    """How a model was trained, and how well it did."""

    learner: str
    settings: dict[str, Any]
    """By dotted key."""
    metrics: RunMetrics
    results: list[StageResult]
    history: list[EpochRecord]
    seconds: dict[str, float]
    """The wall time of each command that worked on the model, by when it started."""
    published: float | None = None
    earlier_updates: EarlierUpdates | None = None
    """They came between the first of `results` and the second."""
    summaries: list[str] | None = None
    """What the names of its cached summaries begin with. None if that was not recorded."""
    companion: CompanionRecord | None = None

    @property
    def stages(self) -> int:
        return len(self.results) + (self.earlier_updates.count if self.earlier_updates else 0)


class ModelManifest(TrainingRecord):
    """One version of a published model."""

    weights_file: str | None
    optimizer_file: str | None
    data: StoreManifest


class PinnedData(Record):
    """The data that a run started on, and keeps to however its store grows."""

    source: str
    """As the user named it."""
    store: str | None
    """The URL of the store that it came from. None for plain files, so that the run can move."""
    version: int
    fingerprint: str
    """Of the facts that the run learns from, which may be a view of that store."""
    synthetic: bool
    layout: Layout
    names: NamesDigest | None = None
    store_fingerprint: str | None = None
    valid_from: str | int | None = None
    """As a date, for people to read. The layout has the step."""
    test_from: str | int | None = None


class PinnedRun(Record):
    """The `pinned` section of config.yaml."""

    format: int
    learner: str
    default_recipe: int = 0
    """How many default recipes came before the one that the run began under."""
    data: PinnedData
    libraries: dict[str, str | None]
