"""One table of a paper: the runs that it needs, and their figures beside the published ones."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import resources
from typing import Any

import yaml

from cluster.common.errors import InputError, did_you_mean
from cluster.common.settings import Settings
from trainers.config.recipes import flatten
from trainers.output.sections import Section
from trainers.training.plan import Plan, plan_run
from trainers.training.spec import LearnerSpec

Measure = Callable[[Plan], Mapping[str, Any] | None]
"""Gives a run's metrics.json, or None to leave the run out."""


class Row(Settings):
    recipe: str = "paper"
    changes: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)
    published: dict[str, list[float | None]] = {}  # noqa: RUF012


class Table(Settings):
    title: str
    learner: str
    data: list[str]
    metrics: dict[str, str]
    """Each column's dotted key in metrics.json."""
    rows: dict[str, Row]

    def only(self, names: Sequence[str]) -> "Table":
        """Keep the named data sets and rows. A kind of which none is named stays whole."""
        known = [*self.data, *self.rows]
        for name in names:
            if name not in known:
                raise InputError(f"The table has no {name!r}.{did_you_mean(name, known)}")
        data = [name for name in self.data if name in names] or self.data
        rows = {name: row for name, row in self.rows.items() if name in names} or self.rows
        return self.model_copy(update={"data": data, "rows": rows})

    def sections(
        self, measure: Measure, changes: Mapping[str, Any], folder: str | None
    ) -> Iterator[Section]:
        """Yield the table of each data set. `folder` holds them, in place of the catalogue.

        Every run has its default folder, so it resumes, and tables that share it train it once.
        """
        spec = LearnerSpec.find(self.learner)
        columns = ["", *(heading for name in self.metrics for heading in (name, "Paper"))]
        for data in self.data:
            source, cells = f"{folder}/{data}" if folder else data, []
            for name, row in self.rows.items():
                plan = plan_run(spec, row.recipe, {**row.changes, **changes}, source, None)
                ours = flatten(measure(plan) or {})
                published = row.published.get(data, [None] * len(self.metrics))
                pairs = zip(map(ours.get, self.metrics.values()), published, strict=True)
                cells.append([name, *(figure for pair in pairs for figure in pair)])
            yield Section(f"{self.title}: {data}", columns, cells)


def tables() -> dict[str, Table]:
    text = resources.files("benchmarks.papers").joinpath("tables.yaml").read_text("utf-8")
    return {name: Table(**table) for name, table in yaml.safe_load(text).items()}
