"""A continual learner's metrics, from the result of each snapshot. See docs/evaluation.md."""

from statistics import fmean

from cluster.common.records import Record
from trainers.ranking.metrics import RankMetrics
from trainers.runs.records import Evaluation, StageResult

PROTOCOL = {
    "test": "each test set against the entities and facts known at its own snapshot",
    "test_lkge_filter": "the same, without filtering validation facts",
    "test_all_entities": "against all entities, filtering all facts",
    "directions": "both",
    "ties": "mean rank",
}


class UnionMetrics(Evaluation):
    """The final model on the union of all snapshots' held-out facts, under each protocol."""

    test: RankMetrics
    test_lkge_filter: RankMetrics
    test_all_entities: RankMetrics
    valid_all_entities: RankMetrics


class SnapshotCost(Record):
    entities: int
    relations: int
    training_rows: int
    seconds: dict[str, float]


class BeforeTraining(StageResult):
    mrr_before_training: float | None
    """On the snapshot's own test set, after transfer. The first snapshot has none."""


class AfterTraining(StageResult):
    mrr_by_test_set: list[float | None]
    """For this snapshot and each earlier one."""
    entities: int
    relations: int
    training_rows: int
    union: UnionMetrics | None = None
    """Only a snapshot that was the last of its run or update has it."""


class SnapshotResult(AfterTraining, BeforeTraining):
    """The whole result of one snapshot."""


class ContinualMetrics(UnionMetrics):
    matrix: list[list[float | None]]
    """Row i, column j: the MRR on test set j after snapshot i."""
    forward_transfer: float | None
    backward_transfer: float | None
    snapshots: list[SnapshotCost]
    protocol: dict[str, str]


def continual_metrics(results: list[SnapshotResult]) -> ContinualMetrics:
    matrix = [result.mrr_by_test_set for result in results]
    changes = []
    for snapshot, row in enumerate(matrix[:-1]):
        just_trained, final = row[snapshot], matrix[-1][snapshot]
        if just_trained is not None and final is not None:
            changes.append(final - just_trained)
    untrained = [r.mrr_before_training for r in results if r.mrr_before_training is not None]
    costs = [
        SnapshotCost(
            entities=result.entities,
            relations=result.relations,
            training_rows=result.training_rows,
            seconds=result.seconds,
        )
        for result in results
    ]
    union = results[-1].union
    assert union
    return ContinualMetrics(
        **dict(union),
        matrix=matrix,
        forward_transfer=fmean(untrained) if untrained else None,
        backward_transfer=fmean(changes) if changes else None,
        snapshots=costs,
        protocol=PROTOCOL,
    )
