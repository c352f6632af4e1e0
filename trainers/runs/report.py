"""What a run folder shows of its newest model: report.html, metrics.json and the history."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from trainers.output.page import page
from trainers.output.sections import Part, Plot, Section, plain_axes
from trainers.runs.records import EpochRecord
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def present(run: RunFolder, saved: SavedModel, sections: Sequence[Part]) -> dict[str, Any]:
    """Make the folder show a model, even if its publisher was killed before it could do so."""
    write_report(run, saved, sections)
    run.show(saved)  # Last, because metrics.json is the sign that everything else is there.
    return result_of(run, saved)


def result_of(run: RunFolder, saved: SavedModel) -> dict[str, Any]:
    """What the public functions return: metrics.json, with the folder's URL as `run`."""
    return {"run": str(run.folder), **saved.metrics.as_json()}


def write_report(run: RunFolder, saved: SavedModel, sections: Sequence[Part]) -> None:
    manifest, metrics, pinned = saved.record, saved.metrics, run.pinned()
    subject, libraries = manifest.learner, ""
    if pinned:
        subject += f" on {pinned.data.source}"
        subject += " and updates" if pinned.data.fingerprint != metrics.data else ""
        libraries = " · ".join(f"{name} {v}" for name, v in pinned.libraries.items() if v)
    cluster = metrics.cluster
    summary = [
        subject,
        f"{metrics.seconds.total / 60:.1f} minutes",
        f"{cluster.workers} × {cluster.device} worker, {cluster.precision}",
        f"model version {metrics.model_version}",
    ]
    parts = list(sections)
    if manifest.history:
        parts.append(Plot("Training", lambda figure: _draw_curves(figure, manifest.history)))
    settings = [[key, str(value)] for key, value in manifest.settings.items()]
    parts.append(Section("Settings", ["", ""], settings, libraries))
    html = page(run.folder.name, " · ".join(summary), metrics.synthetic, parts)
    run.folder.write("report.html", html)


def _draw_curves(figure: "Figure", history: list[EpochRecord]) -> None:
    loss, validation, speed = figure.subplots(1, 3)
    loss_names = dict.fromkeys(name for epoch in history for name in epoch.losses)
    # A NaN between two stages breaks each line there.
    numbers: list[float] = []
    epochs: list[EpochRecord] = []
    for number, epoch in enumerate(history, 1):
        if epochs and epoch.stage != epochs[-1].stage:
            numbers.append(math.nan)
            epochs.append(epoch)
        numbers.append(number)
        epochs.append(epoch)
    for name in loss_names:
        loss.plot(numbers, [epoch.losses.get(name) for epoch in epochs], ".-", label=name)
    validation.plot(numbers, [epoch.valid_mrr for epoch in epochs], ".-")
    speed.plot(numbers, [epoch.queries_per_second for epoch in epochs], ".-")
    for axes, title in ((loss, "Loss"), (validation, "Validation MRR"), (speed, "Queries/s")):
        plain_axes(axes, title, "epoch").locator_params(axis="x", integer=True)
    figure.legend(frameon=False, loc="outside lower left", ncols=6)
    speed.set_ylim(bottom=0)
