"""Results for people: the same tables in the terminal and in the run's report.html."""

import io
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING, Any

from cluster.shell import print_json
from trainers.run_folder import RunFolder
from trainers.saved_model import SavedModel
from trainers.settings import PINNED

if TYPE_CHECKING:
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


def metrics_section(title: str, rows: Mapping[str, Mapping[str, Any]], note: str = "") -> Section:
    cells = [[name, *(row[key] for key in METRIC_HEADINGS)] for name, row in rows.items()]
    return Section(title, ["", *METRIC_HEADINGS.values()], cells, note)


def print_result(result: dict[str, Any], sections: list[Section], as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print_sections(sections, result["synthetic"])
        print(f"Report: {result['run']}/report.html")


def print_sections(sections: list[Section], synthetic: bool) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(markup=False, highlight=False, emoji=False)
    for section in sections:
        title = f"{section.title}{' (synthetic data)' * synthetic}"
        table = Table(
            title=Text(title), title_justify="left", box=box.SIMPLE_HEAD, collapse_padding=True
        )
        for index, column in enumerate(section.columns):
            table.add_column(column, justify="right" if index else "left", overflow="fold")
        for row in section.rows:
            table.add_row(*map(as_text, row))
        console.print(table)


def write_report(run: RunFolder, saved: SavedModel, sections: list[Section]) -> None:
    import jinja2

    history = saved.manifest["history"]
    templates = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters["text"] = as_text
    page = templates.from_string(resources.files("trainers").joinpath("report.jinja").read_text())
    html = page.render(
        name=run.folder.name,
        learner=saved.manifest["learner"],
        pinned=(run.config() or {}).get(PINNED),
        metrics=saved.metrics,
        sections=sections,
        curves=_as_image(_curves(history)) if history else None,
        settings=saved.manifest["settings"],
    )
    run.folder.write("report.html", html.encode())


def as_text(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        return f"{value:.4f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _curves(history: list[dict[str, Any]]) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3), layout="constrained")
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
        axes.set(title=title, xlabel="epoch")
        axes.locator_params(axis="x", integer=True)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower left", ncols=6)
    speed.set_ylim(bottom=0)
    return figure


def _as_image(figure: "Figure") -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg")
    return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
