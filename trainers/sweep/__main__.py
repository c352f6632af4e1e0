"""python -m trainers.sweep --config NAME|FILE"""

from typing import Annotated

import typer

from cluster.common.shell import JsonFlag, new_app, print_json, run_app, show
from trainers.output.terminal import print_sections
from trainers.runs.commands import Changes
from trainers.sweep import api
from trainers.sweep.report import leaderboard

app = new_app("Tune a learner with Ray Tune.")


@app.command(no_args_is_help=False)
def sweep(
    changes: Changes = None,
    config: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="A shipped sweep, or a YAML file.")
    ] = "demo",
    data: Annotated[
        str | None, typer.Option(metavar="NAME|URL", help="In place of the sweep's own data.")
    ] = None,
    run: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The sweep's folder. Default: under TIDEGRAPH_STORAGE."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run the trials, choose on validation, and test the winner. The same command resumes."""
    result = api.tune(config=config, data=data, run=run, overrides=changes or ())
    if as_json:
        print_json(result)
    else:
        print_sections(leaderboard(result["candidates"], most=10), result["synthetic"])
        show(f"Best settings: {result['run']}/best.yaml\nReport: {result['run']}/report.html")


if __name__ == "__main__":
    run_app(app, "trainers.sweep")
