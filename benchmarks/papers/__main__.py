"""python -m benchmarks.papers TABLE: a table of either paper, with our figures beside its own."""

from typing import Annotated, Any

import typer

from benchmarks.papers.table import tables
from cluster.common.errors import InputError
from cluster.common.shell import new_app, run_app
from trainers.config.recipes import parse_overrides
from trainers.output.terminal import print_sections
from trainers.runs.commands import Changes
from trainers.training.launch import execute
from trainers.training.plan import Plan

app = new_app("Reproduce a table of the DiffuTKG or the CLKGE paper.")


@app.command()
def table(
    name: Annotated[str, typer.Argument(metavar="TABLE", help=", ".join(tables()))],
    changes: Changes = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A data set or a row. May be repeated.")
    ] = None,
    data: Annotated[
        str | None, typer.Option(metavar="URL", help="Holds the data sets. Default: the catalogue.")
    ] = None,
    finished: Annotated[
        bool, typer.Option("--finished", help="Train nothing: show the runs that have finished.")
    ] = False,
) -> None:
    """Train each run that the table needs, and print it. The same command resumes."""
    if name not in tables():
        raise InputError(f"There is no table {name!r}: there are {', '.join(tables())}.")
    chosen, measure = tables()[name].only(only or ()), _if_finished if finished else execute
    for section in chosen.sections(measure, parse_overrides(changes or ()), data):
        print_sections([section], synthetic=False)


def _if_finished(plan: Plan) -> dict[str, Any] | None:
    saved = plan.run.finished_model(plan.settings, plan.data)
    return saved.metrics.as_json() if saved else None


if __name__ == "__main__":
    run_app(app, "benchmarks.papers")
