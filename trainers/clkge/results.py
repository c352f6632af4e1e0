"""A continual learner's metrics as tables, for the terminal and the report."""

from collections.abc import Mapping
from typing import Any

from trainers.clkge.metrics import ContinualMetrics, SnapshotCost
from trainers.output.sections import Part, Section, metrics_section
from trainers.runs.records import RunMetrics

NOTHING_HELD_OUT = (
    "So there are no scores. For those, train a new run with data.held_out=0.1, which keeps a "
    "tenth of the facts for validation and a tenth for test."
)


def sections(metrics: RunMetrics, others: Mapping[str, RunMetrics] | None = None) -> list[Part]:
    """`others` holds the metrics of runs to compare forgetting with, by name."""
    own, runs = ContinualMetrics.of(metrics), {"this run": metrics, **(others or {})}
    snapshots = Section(
        "Snapshots",
        ["", "Entities", "Relations", "Training rows", "Training, s", "Other, s"],
        [_snapshot(str(at), snapshot) for at, snapshot in enumerate(own.snapshots)],
        "Other: transfer, validation, checkpoints and evaluation.",
    )
    if not (own.valid.queries or own.test.queries):
        return [snapshots, Section("Nothing is held out", [], [], NOTHING_HELD_OUT)]
    unions = {
        "validation": own.valid,
        "test": own.test,
        "test, LKGE's filter": own.test_lkge_filter,
        "test, all entities": own.test_all_entities,
    }
    count = len(own.matrix)
    by_snapshot = ["after snapshot", *map(str, range(count))]
    matrix = [[str(at), *row] + [None] * (count - len(row)) for at, row in enumerate(own.matrix)]
    return [
        metrics_section(
            "Union of all snapshots",
            unions,
            "Both directions, filtered, ties at their mean rank. Test is the published protocol: "
            "each test set meets the entities known at its own snapshot. Users meet all entities.",
        ),
        Section(
            "MRR by test set", by_snapshot, matrix, "Down a column, forgetting shows.", heat=True
        ),
        Section(
            "Forgetting: MRR on the first test set",
            by_snapshot,
            [_forgetting(name, run) for name, run in runs.items()],
            heat=True,
        ),
        Section(
            "Transfer and cost",
            ["", "Test MRR", "All entities", "Forward", "Backward", "Training, s"],
            [_transfer_and_cost(name, run) for name, run in runs.items()],
            "Forward transfer is the mean MRR on a test set before training on its snapshot. "
            "Backward transfer is the mean change since then. Higher is better for both.",
        ),
        snapshots,
    ]


def _forgetting(name: str, metrics: RunMetrics) -> list[Any]:
    return [name, *(row[0] for row in ContinualMetrics.of(metrics).matrix)]


def _transfer_and_cost(name: str, metrics: RunMetrics) -> list[Any]:
    run = ContinualMetrics.of(metrics)
    scores = [run.test.mrr, run.test_all_entities.mrr]
    transfer = [run.forward_transfer, run.backward_transfer]
    return [name, *scores, *transfer, f"{metrics.seconds.train:.1f}"]


def _snapshot(name: str, snapshot: SnapshotCost) -> list[Any]:
    training = snapshot.seconds["train"]
    other = sum(snapshot.seconds.values()) - training
    sizes = [snapshot.entities, snapshot.relations, snapshot.training_rows]
    return [name, *sizes, f"{training:.1f}", f"{other:.1f}"]
