"""The command-line options that the learners share."""

from typing import Annotated

import typer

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
