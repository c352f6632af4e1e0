"""Results as tables and plots, which the terminal and report.html both show."""

import io
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trainers.ranking.metrics import RankMetrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

METRIC_HEADINGS = ("MRR", "Hits@1", "Hits@3", "Hits@10", "Queries")


@dataclass(frozen=True)
class Section:
    """A table whose first column names its rows. Without columns, it is only its note."""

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
    """A figure that `draw` fills. Only the report shows it."""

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


def metrics_section(title: str, rows: Mapping[str, RankMetrics], note: str = "") -> Section:
    cells = [
        [name, row.mrr, row.hits_at_1, row.hits_at_3, row.hits_at_10, row.queries]
        for name, row in rows.items()
    ]
    return Section(title, ["", *METRIC_HEADINGS], cells, note)


def as_text(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        return f"{value:.4f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
