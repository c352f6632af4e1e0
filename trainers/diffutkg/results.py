"""A forecaster's metrics as tables and plots, for the terminal and the report."""

import math
from typing import TYPE_CHECKING

from trainers.diffutkg.metrics import (
    ForecastMetrics,
    OnlineMetrics,
    OutlookMetrics,
    ReliabilityBin,
    SplitMetrics,
    Uncertainty,
    pooled_mrr,
)
from trainers.diffutkg.verdict import verdict, when
from trainers.output.sections import Part, Plot, Section, metrics_section, plain_axes
from trainers.runs.records import RunMetrics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

UPDATES_LISTED = 30
TIME_TICKS = 8
QUERY_KINDS = {
    "seen": "answer seen before",
    "unseen": "answer unseen",
    "absent_from_training": "absent from train, valid",
    "objects": "(s, r, ?)",
    "subjects": "(?, r, o)",
}
CELL_KINDS = {"pairs": "pairs", "triples": "triples", "never_met": "pairs that never met"}
METHODS = {"model": "", "half_life": ", best half-life", "resampled": ", resampled past"}


def sections(metrics: RunMetrics) -> list[Part]:
    own = ForecastMetrics.of(metrics)
    test, multi_step, baseline = own.test, own.test_multi_step, own.baseline
    if not (test and multi_step and baseline):  # A sweep's trial.
        return [metrics_section("Time-aware filtered ranking", {"validation": own.valid})]
    overall = {
        "validation": own.valid,
        "validation, baseline": baseline.valid,
        "test": test,
        "test, baseline": baseline.test,
        "test, raw": test.raw,
        "test, multi-step": multi_step,
        "test, multi-step, baseline": baseline.test_multi_step,
    }
    return [
        Section("Verdict", [], [], verdict(own)),
        metrics_section(
            "Time-aware filtered ranking",
            overall,
            "Both directions, against all entities, ties at their mean rank. Single-step unless "
            "marked: true events before a query's time are its history. Multi-step: history ends "
            "with validation. The baseline ranks by recency and frequency alone.",
        ),
        _by_kind_of_query(test, baseline.test),
        *(_uncertainty(own.uncertainty) if own.uncertainty else []),
        *(outlook_sections(own.outlook) if own.outlook else []),
        *online_sections(metrics),
    ]


def online_sections(metrics: RunMetrics, last: int = UPDATES_LISTED) -> list[Part]:
    if not (updates := ForecastMetrics.of(metrics).online):
        return []
    rows = []
    for update in updates[-last:]:
        first, end = update.first, update.last
        period = str(first) if first == end else f"{first} to {end}"
        scores = [
            update.mrr,
            update.baseline and update.baseline.mrr,
            update.hits_at_1,
            update.hits_at_10,
            update.ece,
        ]
        late_events = update.late.queries // 2  # Each event is asked in both directions.
        rows.append([period, update.events, update.new_entities, *scores, late_events])
    note = (
        "Each model was scored on these events before it learned from them. Late events are not "
        "forecasts, and are left out of the scores. These figures are not the offline ones."
    )
    if (mrr := pooled_mrr(updates)) is not None:
        note += f" Over all updates, the MRR is {mrr:.4f}."
    columns = ["Events of", "Events", "New actors", "MRR", "Baseline", "Hits@1", "Hits@10"]
    columns += ["ECE", "Late"]
    parts: list[Part] = [Section("Online: the latest updates", columns, rows, note)]
    if len(updates) > 1:
        parts.append(Plot("Online accuracy over time", lambda f: _draw_over_time(f, updates)))
    return parts


def _by_kind_of_query(test: SplitMetrics, baseline: SplitMetrics) -> Section:
    rows = {}
    for kind, name in QUERY_KINDS.items():
        rows[name] = getattr(test, kind)
        rows[f"{name}, baseline"] = getattr(baseline, kind)
    note = "An answer is seen if the same subject, relation and object occurred earlier."
    return metrics_section("Test, by kind of query", rows, note)


def _uncertainty(found: Uncertainty) -> list[Part]:
    new = found.new_answers
    scores: list[list[object]] = [
        ["top-1 expected calibration error", found.ece],
        ["temperature, fitted on validation", found.temperature],
        ["answers that are new: their share", new.share],
        ["… the mean chance that the model gave", new.mean_chance],
        ["… AUROC of that chance", new.auroc],
        ["… AUROC of the count of past answers", new.auroc_of_count],
    ]
    sets = [
        [f"{one.asked:.0%}", one.coverage, round(one.median), round(one.mean)] for one in found.sets
    ]
    note = "A probability is the chance of this object, given that the subject takes this action."
    return [
        Section("Test, uncertainty", ["", "Value"], scores, note),
        Section("Test, prediction sets", ["Asked", "Coverage", "Median size", "Mean size"], sets),
        Plot(
            "Reliability on test",
            lambda figure: _draw_reliability(figure, found.reliability),
            "On the diagonal, a stated probability is how often the best candidate is the answer.",
        ),
    ]


def outlook_sections(found: OutlookMetrics) -> list[Part]:
    kinds = {name: cells for kind, name in CELL_KINDS.items() if (cells := getattr(found, kind))}
    rows = []
    for name, cells in kinds.items():
        for method, ending in METHODS.items():
            scores = getattr(cells, method)
            row = [
                scores.log_loss,
                scores.brier,
                scores.average_precision,
                scores.calibration_error,
            ]
            rows.append([name + ending, *row, scores.coverage, cells.cells])
    columns = ["", "Log-loss", "Brier", "Average precision", "ECE", "In 80% interval", "Cells"]
    note = (
        f"{found.windows} rolling windows of {found.window} steps, from {when(found.first)} to "
        f"{when(found.last)}. Pairs (in any relation) and triples are those that were active "
        "before each window. The log-loss is that of the count. It, the Brier score and the "
        "calibration error are better when lower."
    )

    def draw(figure: "Figure") -> None:
        for axes, name in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds, strict=True):
            bins = kinds[name].reliability
            plain_axes(axes, name, "probability of an event", "share that had one")
            axes.plot([0, 1], [0, 1], color="0.75")
            axes.plot([one.probability for one in bins], [one.happened for one in bins], "C0o-")

    plots = [Plot("Reliability of the outlook", draw)] if kinds else []
    return [Section("Test, outlook", columns, rows, note), *plots]


def _draw_reliability(figure: "Figure", bins: list[ReliabilityBin]) -> None:
    stated, label = [one.probability for one in bins], "probability of the best candidate"
    curve, counts = figure.subplots(1, 2)
    plain_axes(curve, "", label, "share that is right")
    curve.plot([0, 1], [0, 1], color="0.75")
    curve.plot(stated, [one.hits_at_1 for one in bins], "C0o-")
    plain_axes(counts, "", label, "queries").bar(stated, [one.queries for one in bins], 0.05)


def _draw_over_time(figure: "Figure", updates: list[OnlineMetrics]) -> None:
    axes = plain_axes(figure.subplots(), "", "the last events of each update", "MRR")
    axes.plot([math.nan if update.mrr is None else update.mrr for update in updates], "C0.-")
    ticks = range(0, len(updates), math.ceil(len(updates) / TIME_TICKS))
    axes.set_xticks(ticks, [str(updates[at].last) for at in ticks])
