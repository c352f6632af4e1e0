"""A continual learner's metrics, from each snapshot's results, and as tables."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from trainers.output.report import Part, Section, metrics_section

PROTOCOL = {
    "test": "each test set against the entities and facts known at its own snapshot",
    "test_lkge_filter": "the same, without filtering validation facts",
    "test_all_entities": "against all entities, filtering all facts",
    "directions": "both",
    "ties": "mean rank",
}


def continual_metrics(results: list[dict[str, Any]]) -> dict[str, Any]:
    matrix = [result["mrr_by_test_set"] for result in results]
    changes = [
        final - row[-1]
        for row, final in zip(matrix[:-1], matrix[-1], strict=False)
        if None not in (final, row[-1])
    ]
    before = [r["mrr_before_training"] for r in results if r["mrr_before_training"] is not None]
    return {
        **results[-1]["union"],
        "matrix": matrix,
        "forward_transfer": fmean(before) if before else None,
        "backward_transfer": fmean(changes) if changes else None,
        "snapshots": [
            {key: result[key] for key in ("entities", "relations", "training_rows", "seconds")}
            for result in results
        ],
        "protocol": PROTOCOL,
    }


def sections(metrics: dict[str, Any], others: Mapping[str, dict[str, Any]]) -> list[Part]:
    """`others` holds the metrics of runs to compare forgetting with, by name."""
    unions = {
        "validation": metrics["valid"],
        "test": metrics["test"],
        "test, LKGE's filter": metrics["test_lkge_filter"],
        "test, all entities": metrics["test_all_entities"],
    }
    count, runs = len(metrics["matrix"]), {"this run": metrics, **others}
    numbers = list(map(str, range(count)))
    return [
        metrics_section(
            "Union of all snapshots",
            unions,
            "Both directions, filtered, ties at their mean rank. Test is the published protocol: "
            "each test set meets the entities known at its own snapshot. Users meet all entities.",
        ),
        Section(
            "MRR by test set",
            ["after snapshot", *numbers],
            [
                [str(at), *row, *[None] * (count - len(row))]
                for at, row in enumerate(metrics["matrix"])
            ],
            "Down a column, forgetting shows.",
            heat=True,
        ),
        Section(
            "Forgetting: MRR on the first test set",
            ["after snapshot", *numbers],
            [[name, *(row[0] for row in run["matrix"])] for name, run in runs.items()],
            heat=True,
        ),
        Section(
            "Transfer and cost",
            ["", "Test MRR", "All entities", "Forward", "Backward", "Training, s"],
            [_transfer_and_cost(name, run) for name, run in runs.items()],
            "Forward transfer is the mean MRR on a test set before training on its snapshot. "
            "Backward transfer is the mean change since then. Higher is better for both.",
        ),
        Section(
            "Snapshots",
            ["", "Entities", "Relations", "Training rows", "Training, s", "Other, s"],
            [_snapshot(str(at), snapshot) for at, snapshot in enumerate(metrics["snapshots"])],
            "Other: transfer, validation, checkpoints and evaluation.",
        ),
    ]


def _transfer_and_cost(name: str, run: dict[str, Any]) -> list[Any]:
    scores = [run["test"]["mrr"], run["test_all_entities"]["mrr"]]
    transfer = [run["forward_transfer"], run["backward_transfer"]]
    return [name, *scores, *transfer, f"{run['seconds']['train']:.1f}"]


def _snapshot(name: str, snapshot: dict[str, Any]) -> list[Any]:
    sizes = [snapshot[key] for key in ("entities", "relations", "training_rows")]
    train = snapshot["seconds"]["train"]
    return [name, *sizes, f"{train:.1f}", f"{sum(snapshot['seconds'].values()) - train:.1f}"]
