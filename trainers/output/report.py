"""Results for people: the same tables in the terminal and in the run's report.html."""

import io
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING, Any

from cluster.common.errors import redacted
from cluster.common.shell import print_json
from trainers.config.settings import PINNED
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

METRIC_HEADINGS = {
    "mrr": "MRR",
    "hits@1": "Hits@1",
    "hits@3": "Hits@3",
    "hits@10": "Hits@10",
    "queries": "Queries",
}


@dataclass(frozen=True)
class Section:
    """A table whose first column names its rows."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""
    heat: bool = False
    """Shade the cells by their values, in the report."""

    def shade(self, value: float) -> float:
        """From 0 for the table's lowest value to 1 for its highest."""
        values = [cell for row in self.rows for cell in row[1:] if cell is not None]
        return (value - min(values)) / (max(values) - min(values) or 1)


@dataclass(frozen=True)
class Plot:
    """Only the report shows it."""

    title: str
    draw: Callable[["Figure"], None]
    note: str = ""

    def image(self) -> str:
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        with rc_context({"text.parse_math": False}):  # A name may hold a dollar sign.
            figure, svg = Figure(figsize=(10, 3), layout="constrained"), io.BytesIO()
            self.draw(figure)
            figure.savefig(svg, format="svg")
        return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"


Part = Section | Plot


def plain_axes(axes: "Axes", title: str, x: str, y: str = "") -> "Axes":
    axes.set(title=title, xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def metrics_section(title: str, rows: Mapping[str, Mapping[str, Any]], note: str = "") -> Section:
    cells = [[name, *(row[key] for key in METRIC_HEADINGS)] for name, row in rows.items()]
    return Section(title, ["", *METRIC_HEADINGS.values()], cells, note)


def print_result(result: dict[str, Any], sections: Sequence[Part], as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print_sections(sections, result["synthetic"])
        print(f"Report: {result['run']}/report.html")


def print_sections(sections: Sequence[Part], synthetic: bool) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(markup=False, highlight=False, emoji=False)
    console.width = console.width if console.is_terminal else 140  # A job's log scrolls.
    for section in (part for part in sections if isinstance(part, Section)):
        title = f"{section.title}{' (synthetic data)' * synthetic}"
        table = Table(
            title=Text(title), title_justify="left", box=box.SIMPLE_HEAD, collapse_padding=True
        )
        for index, column in enumerate(section.columns):
            table.add_column(column, justify="right" if index else "left", overflow="fold")
        for row in section.rows:
            table.add_row(*map(as_text, row))
        console.print(table)


def write_report(run: RunFolder, saved: SavedModel, sections: Sequence[Part]) -> None:
    metrics, pinned = saved.metrics, (run.config() or {}).get(PINNED)
    cluster, history = metrics["cluster"], saved.manifest["history"]
    updated = " and updates" if pinned and pinned["data"]["fingerprint"] != metrics["data"] else ""
    summary = [
        saved.manifest["learner"] + (f" on {pinned['data']['source']}{updated}" if pinned else ""),
        f"{metrics['seconds']['total'] / 60:.1f} minutes",
        f"{cluster['workers']} × {cluster['device']} worker, {cluster['precision']}",
        f"model version {metrics['model_version']}",
    ]
    libraries = (pinned["libraries"] if pinned else {}).items()
    settings = [[key, str(value)] for key, value in saved.manifest["settings"].items()]
    parts = [
        *sections,
        *[Plot("Training", lambda figure: _curves(figure, history))] * bool(history),
        Section("Settings", ["", ""], settings, " · ".join(f"{n} {v}" for n, v in libraries if v)),
    ]
    html = page(run.folder.name, " · ".join(summary), metrics["synthetic"], parts)
    run.folder.write("report.html", html)


def page(name: str, summary: str, synthetic: bool, parts: Sequence[Part]) -> bytes:
    """It stands alone, and whatever came from the data is text in it."""
    import jinja2

    templates = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters["text"] = as_text
    template = templates.from_string(
        resources.files("trainers.output").joinpath("page.jinja").read_text()
    )
    html = template.render(name=name, summary=redacted(summary), synthetic=synthetic, parts=parts)
    return html.encode()


def as_text(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        return f"{value:.4f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _curves(figure: "Figure", history: list[dict[str, Any]]) -> None:
    loss, validation, speed = figure.subplots(1, 3)
    for stage in sorted({epoch["stage"] for epoch in history}):  # Lines break between stages.
        epochs = {at: epoch for at, epoch in enumerate(history, 1) if epoch["stage"] == stage}
        names = dict.fromkeys(name for epoch in history for name in epoch["losses"])
        for colour, name in enumerate(names):
            values = [epoch["losses"].get(name) for epoch in epochs.values()]
            loss.plot(list(epochs), values, f"C{colour}.-", label=name if 1 in epochs else None)
        for axes, key in ((validation, "valid_mrr"), (speed, "queries_per_second")):
            axes.plot(list(epochs), [epoch[key] for epoch in epochs.values()], "C0.-")
    for axes, title in ((loss, "Loss"), (validation, "Validation MRR"), (speed, "Queries/s")):
        plain_axes(axes, title, "epoch").locator_params(axis="x", integer=True)
    figure.legend(frameon=False, loc="outside lower left", ncols=6)
    speed.set_ylim(bottom=0)
