"""A forecaster's metrics and answers, for people."""

from typing import TYPE_CHECKING, Any

from cluster.common.shell import say
from trainers.output.report import Part, Plot, Section, metrics_section, plain_axes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

UPDATES_LISTED = 30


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
        *(_uncertainty(metrics["uncertainty"]) if "uncertainty" in metrics else []),
        *online_sections(metrics),
    ]


def online_sections(metrics: dict[str, Any], last: int = UPDATES_LISTED) -> list[Part]:
    if not (updates := metrics.get("online")):
        return []
    rows = [
        [
            str(u["first"]) + f" to {u['last']}" * (u["first"] != u["last"]),
            *(u[key] for key in ("events", "new_entities", "mrr", "hits@1", "hits@10", "ece")),
            u["late"]["queries"] // 2,
        ]
        for u in updates[-last:]
    ]
    total = pooled(updates)
    note = (
        "Each model was scored on these events before it learned from them. Late events are not "
        "forecasts, and are left out of the scores. These figures are not the offline ones."
    )
    note += f" Over all updates, the MRR is {total:.4f}." if total is not None else ""
    columns = ["Events of", "Events", "New actors", "MRR", "Hits@1", "Hits@10", "ECE", "Late"]
    plot = Plot("Online accuracy over time", lambda figure: _over_time(figure, updates))
    return [
        Section("Online: the latest updates", columns, rows, note),
        *[plot] * (len(updates) > 1),
    ]


def pooled(parts: list[dict[str, Any]]) -> float | None:
    """The MRR over all their queries."""
    queries = sum(part["queries"] for part in parts)
    return (
        sum((part["mrr"] or 0) * part["queries"] for part in parts) / queries if queries else None
    )


def print_forecast(result: dict[str, Any]) -> None:
    def when(time: Any) -> str:
        return f"step {time}" if isinstance(time, int) else time or "none"

    question = " → ".join(result[role] or "?" for role in ("subject", "relation", "object"))
    age = format_interval(result["model_age_seconds"])
    print(f"{question}, for {when(result['time'])}{' (synthetic data)' * result['synthetic']}")
    print(
        f"Last event: {when(result['last_event'])}. Model: version {result['model_version']}, "
        f"{age} old, trained on events up to {when(result['learned_until'])}."
    )
    print(
        f"If that happens, the chance that the answer is a new one is {result['chance_new']:.0%}.\n"
    )
    for answer in result["answers"]:
        print(f"{answer['rank']:>3}  {answer['probability']:>6.1%}  {answer['entity']}")
        for event in answer.get("evidence", []):
            print(f"{'':15}{when(event['time'])}: {' → '.join([*event.values()][1:])}")
    for warning in result["warnings"]:
        say(f"Warning: {warning}")


def format_interval(seconds: float) -> str:
    units = {"day": 86_400, "hour": 3600, "minute": 60}
    unit = next((unit for unit, length in units.items() if seconds >= 2 * length), "minute")
    return f"{(count := round(seconds / units[unit]))} {unit}{'s' * (count != 1)}"


def _uncertainty(found: dict[str, Any]) -> list[Part]:
    new = found["new_answers"]
    scores = [
        ["top-1 expected calibration error", found["ece"]],
        ["temperature, fitted on validation", found["temperature"]],
        ["answers that are new: their share", new["share"]],
        ["… the mean chance that the model gave", new["mean_chance"]],
        ["… AUROC of that chance", new["auroc"]],
        ["… AUROC of the count of past answers", new["auroc_of_count"]],
    ]
    sets = [
        [f"{one['asked']:.0%}", one["coverage"], round(one["median"]), round(one["mean"])]
        for one in found["sets"]
    ]
    note = "A probability is the chance of this object, given that the subject takes this action."
    return [
        Section("Test, uncertainty", ["", "Value"], scores, note),
        Section("Test, prediction sets", ["Asked", "Coverage", "Median size", "Mean size"], sets),
        Plot(
            "Reliability on test",
            lambda figure: _reliability(figure, found["reliability"]),
            "On the diagonal, a stated probability is how often the best candidate is the answer.",
        ),
    ]


def _reliability(figure: "Figure", bins: list[dict[str, Any]]) -> None:
    said, right, sizes = (
        [one[key] for one in bins] for key in ("probability", "hits@1", "queries")
    )
    curve, counts = figure.subplots(1, 2)
    plain_axes(curve, "", "probability of the best candidate", "share that is right")
    curve.plot([0, 1], [0, 1], color="0.75")
    curve.plot(said, right, "C0o-")
    plain_axes(counts, "", "probability of the best candidate", "queries").bar(said, sizes, 0.05)


def _over_time(figure: "Figure", updates: list[dict[str, Any]]) -> None:
    axes = plain_axes(figure.subplots(), "", "the last events of each update", "MRR")
    axes.plot([update["mrr"] for update in updates], "C0.-")
    marked = range(0, len(updates), -(-len(updates) // 8))
    axes.set_xticks(marked, [str(updates[at]["last"]) for at in marked])
