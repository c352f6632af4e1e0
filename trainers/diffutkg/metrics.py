"""The forecaster's metrics, as metrics.json has them. docs/evaluation.md explains each key."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from cluster.common.records import Record
from trainers.ranking.metrics import RankMetrics
from trainers.runs.records import Evaluation, StageResult


class SplitMetrics(RankMetrics):
    """The filtered metrics of a split, with the raw ones and those of each kind of query."""

    raw: RankMetrics
    seen: RankMetrics
    unseen: RankMetrics
    absent_from_training: RankMetrics
    objects: RankMetrics
    subjects: RankMetrics


class BaselineMetrics(Record):
    valid: SplitMetrics
    test: SplitMetrics
    test_multi_step: SplitMetrics


class ReliabilityBin(Record):
    """The queries whose best candidate had about one probability."""

    probability: float
    hits_at_1: float = Field(validation_alias="hits@1", serialization_alias="hits@1")
    queries: int


class PredictionSets(Record):
    asked: float
    coverage: float
    median: float
    """Of the sets' sizes."""
    mean: float


class Reliability(Record):
    ece: float
    reliability: list[ReliabilityBin]
    sets: list[PredictionSets]


class NewAnswers(Record):
    """How well the model tells that an answer has never completed the query's (s, r) before."""

    share: float
    mean_chance: float
    auroc: float | None
    auroc_of_count: float | None


class Uncertainty(Reliability):
    temperature: float
    new_answers: NewAnswers


class CountScores(Record):
    """How well one method told whether, and how often, cells would have events in a window."""

    brier: float
    log_loss: float
    """Of the count."""
    average_precision: float | None
    calibration_error: float
    coverage: float
    """The share of the counts that lay in their 80% intervals."""
    coverage_of_likely: float | None
    """The same among the cells with a probability of at least one half."""


class OutlookBin(Record):
    """The cells that were given about one probability."""

    probability: float
    happened: float
    cells: int


class CellScores(Record):
    cells: int
    """Summed over the windows."""
    happened: float
    """The share of them that had an event."""
    model: CountScores
    half_life: CountScores
    resampled: CountScores
    best_half_life: float | None
    """In time steps. None stands for no decay at all."""
    reliability: list[OutlookBin]


class OutlookMetrics(Record):
    """The outlook's scores over rolling windows of the test split. See docs/outlook.md."""

    window: int
    windows: int
    first: str | int
    last: str | int
    pairs: CellScores | None = None
    triples: CellScores | None = None
    never_met: CellScores | None = None


class Period(Record):
    """The time that the model's events span."""

    first: str | int
    last: str | int
    test_from: str | int
    test_until: str | int
    training_steps: int
    """How many time steps had events to train on."""


class OnlineMetrics(RankMetrics):
    """How the model did on an update's events, before it learned from them."""

    first: str | int
    last: str | int
    events: int
    new_entities: int
    ece: float | None
    with_newcomers: RankMetrics
    late: RankMetrics
    baseline: RankMetrics | None = None
    """On the same queries. Updates of earlier releases lack it."""
    store_version: int
    updated_at: str


class ForecastResult(StageResult):
    """The first stage has the offline metrics, and each update has `online`."""

    valid: SplitMetrics | None = None
    test: SplitMetrics | None = None
    test_multi_step: SplitMetrics | None = None
    uncertainty: Uncertainty | None = None
    baseline: BaselineMetrics | None = None
    online: OnlineMetrics | None = None
    calibration: dict[str, Any] | None = None
    """The fields of a `Calibration`. Only the last stage keeps them."""


class ForecastMetrics(Evaluation):
    valid: SplitMetrics
    test: SplitMetrics | None = None
    test_multi_step: SplitMetrics | None = None
    uncertainty: Uncertainty | None = None
    baseline: BaselineMetrics | None = None
    protocol: dict[str, Any]
    period: Period | None = None
    outlook: OutlookMetrics | None = None
    online: list[OnlineMetrics] = Field(default_factory=list)


def pooled_mrr(parts: Sequence[RankMetrics]) -> float | None:
    """The MRR over the queries of all `parts`."""
    queries = sum(part.queries for part in parts)
    total = sum((part.mrr or 0) * part.queries for part in parts)
    return total / queries if queries else None
