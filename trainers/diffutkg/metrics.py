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


class OnlineMetrics(RankMetrics):
    """How the model did on an update's events, before it learned from them."""

    first: str | int
    last: str | int
    events: int
    new_entities: int
    ece: float | None
    with_newcomers: RankMetrics
    late: RankMetrics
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
    online: list[OnlineMetrics] = Field(default_factory=list)


def pooled_mrr(parts: Sequence[RankMetrics]) -> float | None:
    """The MRR over the queries of all `parts`."""
    queries = sum(part.queries for part in parts)
    total = sum((part.mrr or 0) * part.queries for part in parts)
    return total / queries if queries else None
