"""A sweep's results: a table of its trials for programs, and a page for people."""

import json
import math
from collections import Counter
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from trainers.output.page import page
from trainers.output.sections import Plot, Section, plain_axes
from trainers.output.tables import table_bytes
from trainers.ranking.metrics import RankMetrics
from trainers.sweep.folder import SweepFolder
from trainers.sweep.settings import Sweep
from trainers.sweep.trials import Candidate, Trial, candidates_of, folder_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCORES = ("mrr", "hits@1", "hits@3", "hits@10", "queries")
PLOTS_A_ROW = 3


def write_results(folder: SweepFolder, sweep: Sweep, trials: list[Trial], synthetic: bool) -> None:
    candidates = candidates_of(trials, len(sweep.seeds))
    table = _table(trials, {c["candidate"]: c for c in candidates})
    for suffix in ("parquet", "csv"):
        folder.folder.write(f"trials.{suffix}", table_bytes(table, suffix))

    parts: list[Section | Plot] = [*leaderboard(candidates)]
    leaders = {number for c in candidates if c["rank"] == 1 for number in c["trials"]}
    if any(trial.milestones for trial in trials):
        unit = f"{stage}s learned" if (stage := sweep.spec.learner_class().stage_name) else "epoch"
        note = "The winner is blue. A cross marks a trial that was stopped or failed."
        parts.append(Plot("Learning curves", lambda f: _curves(f, trials, leaders, unit), note))
    ranked = [c for c in candidates if c["rank"]]
    if ranked and ranked[0]["values"]:
        note = "A point for each finished candidate, with its deviation over seeds."
        parts.append(Plot("The effect of each setting", lambda f: _effects(f, sweep, ranked), note))
    if ended := [[str(t.number), t.status, t.cause] for t in trials if t.cause]:
        parts.append(Section("Trials that did not finish", ["Trial", "Status", "Cause"], ended))
    fixed = [[key, str(value)] for key, value in {"base": sweep.base, **sweep.settings}.items()]
    parts.append(Section("Fixed settings", ["", ""], fixed))

    statuses = ", ".join(f"{n} {status}" for status, n in Counter(t.status for t in trials).items())
    summary = (
        f"{sweep.learner} on {sweep.data} · {len(trials)} trials: {statuses} · seeds {sweep.seeds}"
    )
    folder.folder.write("report.html", page(folder.folder.name, summary, synthetic, parts))


def leaderboard(candidates: list[Candidate], most: int | None = None) -> list[Section]:
    def score(mean: float | None, deviation: float | None) -> str | None:
        if mean is None:
            return None
        return f"{mean:.4f}" if deviation is None else f"{mean:.4f} ± {deviation:.4f}"

    groups, sections = sorted({c["group"] for c in candidates}), []
    for group in groups:
        own = [c for c in candidates if c["group"] == group][:most]
        rows = [
            [
                str(c["rank"] or c["status"]),
                *map(str, c["values"].values()),
                score(c["valid_mrr"], c["valid_deviation"]),
                score(c["test_mrr"], c["test_deviation"]),
                ", ".join(f"trials/{folder_name(number)}" for number in c["trials"]),
            ]
            for c in own
        ]
        columns = ["Rank", *own[0]["values"], "Validation MRR", "Test MRR", "Run folders"]
        title = f"Leaderboard, on validation queries {group + 1}" if groups[1:] else "Leaderboard"
        note = "Mean ± standard deviation over seeds. Ranks follow validation alone."
        sections.append(Section(title, columns, rows, note))
    return sections


def _table(trials: list[Trial], candidates: dict[int, Candidate]) -> pa.Table:
    columns: dict[str, Any] = {
        "trial": [trial.number for trial in trials],
        "candidate": [trial.candidate for trial in trials],
        "rank": pa.array([candidates[trial.candidate]["rank"] for trial in trials], "int64"),
        "status": [trial.status for trial in trials],
        "seed": [trial.seed for trial in trials],
        **{key: _column([trial.values[key] for trial in trials]) for key in trials[0].values},
    }
    for split in ("valid", "test"):
        found: list[RankMetrics | None] = [getattr(trial, split) for trial in trials]
        for key in SCORES:
            values = [metrics.as_json()[key] if metrics else None for metrics in found]
            columns[f"{split}_{key}"] = pa.array(values, "int64" if key == "queries" else "float64")
    return pa.table(
        columns
        | {
            "validation_digest": [trial.queries for trial in trials],
            "seconds": [float(trial.seconds) for trial in trials],
            "cause": [trial.cause for trial in trials],
        }
    )


def _column(values: list[Any]) -> list[Any]:
    """An Arrow column has one type, so mixed values become text."""
    kinds = set(map(type, values))
    if kinds <= {int, float} or kinds in ({bool}, {str}):
        return values
    return [value if isinstance(value, str) else json.dumps(value) for value in values]


def _curves(figure: "Figure", trials: list[Trial], leaders: set[int], unit: str) -> None:
    figure.set_size_inches(10, 3.4)
    axes = plain_axes(figure.subplots(), "", unit, "validation MRR")
    axes.locator_params(axis="x", integer=True)
    for trial in trials:
        steps, scores = list(map(int, trial.milestones)), list(trial.milestones.values())
        leads = trial.number in leaders
        axes.plot(steps, scores, ".-", color="C0" if leads else "0.65", zorder=2 + leads)
        if trial.cause:
            axes.plot(steps[-1:], scores[-1:], "C3x", zorder=4)


def _effects(figure: "Figure", sweep: Sweep, candidates: list[Candidate]) -> None:
    keys = list(candidates[0]["values"])
    rows = math.ceil(len(keys) / PLOTS_A_ROW)
    figure.set_size_inches(10, 2.8 * rows)
    for at, key in enumerate(keys, 1):
        axes = figure.add_subplot(rows, min(len(keys), PLOTS_A_ROW), at)
        plain_axes(axes, "", key, "validation MRR" if at % PLOTS_A_ROW == 1 else "")
        axis = sweep.space.get(key)
        listed = axis.listed if axis else list(sweep.variants)
        if listed:
            axes.set_xticks(range(len(listed)), list(map(str, listed)))
            axes.set_xlim(-0.5, len(listed) - 0.5)
        elif axis and axis.log_uniform:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        for candidate in candidates:
            value, mean = candidate["values"][key], candidate["valid_mrr"] or 0
            place = listed.index(value) if listed else value
            axes.errorbar(place, mean, candidate["valid_deviation"], fmt=f"C{candidate['group']}o")
