"""A forecaster's metrics as tables."""

from typing import Any

from trainers.report import Part, metrics_section


def sections(metrics: dict[str, Any]) -> list[Part]:
    if "test" not in metrics:  # A sweep's trial.
        return [metrics_section("Time-aware filtered ranking", {"validation": metrics["valid"]})]
    test, baseline = metrics["test"], metrics["baseline"]
    overall = {
        "validation": metrics["valid"],
        "validation, baseline": baseline["valid"],
        "test": test,
        "test, baseline": baseline["test"],
        "test, raw": test["raw"],
        "test, multi-step": metrics["test_multi_step"],
        "test, multi-step, baseline": baseline["test_multi_step"],
    }
    parts = {
        "seen": "answer seen before",
        "unseen": "answer unseen",
        "absent_from_training": "absent from train, valid",
        "objects": "(s, r, ?)",
        "subjects": "(?, r, o)",
    }
    by_kind: dict[str, Any] = {}
    for key, name in parts.items():
        by_kind |= {name: test[key], f"{name}, baseline": baseline["test"][key]}
    return [
        metrics_section(
            "Time-aware filtered ranking",
            overall,
            "Both directions, against all entities, ties at their mean rank. Single-step unless "
            "marked: true events before a query's time are its history. Multi-step: history ends "
            "with validation. The baseline ranks by recency and frequency alone.",
        ),
        metrics_section(
            "Test, by kind of query",
            by_kind,
            "An answer is seen if the same subject, relation and object occurred earlier.",
        ),
    ]
