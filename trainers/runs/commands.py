"""What the learners' commands share: their options, and how they print a run's result."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from cluster.common.shell import print_json, show
from trainers.output.sections import Part
from trainers.output.terminal import print_sections
from trainers.runs.records import RunMetrics

Config = Annotated[str, typer.Option(metavar="NAME|FILE", help="A recipe, or a YAML file.")]
Data = Annotated[
    str,
    typer.Option(
        metavar="NAME|URL", help="A catalogue name, a store, or a folder in a benchmark's layout."
    ),
]
NewRun = Annotated[
    str | None,
    typer.Option(metavar="URL", help="The run folder. Default: one under TIDEGRAPH_STORAGE."),
]
Run = Annotated[str, typer.Option(metavar="URL", help="The run folder.")]
ExportTo = Annotated[str, typer.Option(metavar="URL", help="The folder to write into.")]
Changes = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY.PATH=VALUE]...", help="Settings to change.", show_default=False),
]


def print_result(
    result: dict[str, Any], sections: Callable[[RunMetrics], list[Part]], as_json: bool
) -> None:
    if as_json:
        print_json(result)
        return
    metrics = RunMetrics.model_validate(result)
    print_sections(sections(metrics), metrics.synthetic)
    show(f"Report: {result['run']}/report.html")


def print_files(files: list[str], as_json: bool) -> None:
    if as_json:
        print_json(files)
    else:
        show("\n".join(files))
