"""python -m trainers.runs list | compare | clean | verify"""

from typing import Annotated

import typer

from cluster.common.shell import (
    JsonFlag,
    new_app,
    print_fields,
    print_json,
    run_app,
    say_warnings,
)
from cluster.storage import verifying
from cluster.storage.cleaning import KEPT_BY_DEFAULT, DryRun, Keep
from trainers.output.terminal import print_sections
from trainers.runs import cleaning, overview

app = new_app("Look after the run folders of either learner.")
RunUrl = Annotated[str, typer.Argument(metavar="URL", help="The run folder.")]


@app.command("list")
def list_runs(
    url: Annotated[
        str | None,
        typer.Argument(metavar="[URL]", help="Where to look. Default: TIDEGRAPH_STORAGE."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the runs in a folder, with their state, data, score and size."""
    runs = overview.list_runs(url)
    if as_json:
        print_json(runs)
        return
    print_sections([overview.list_section(runs)], synthetic=False)
    say_warnings(filter(None, (run["problem"] for run in runs)))


@app.command()
def compare(
    urls: Annotated[list[str], typer.Argument(metavar="URL...", help="Two run folders, or more.")],
    all_settings: Annotated[
        bool, typer.Option("--all", help="Also the settings that are the same.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Set runs side by side: their scores, and the settings in which they differ."""
    result = overview.compare(*urls, all_settings=all_settings)
    if as_json:
        print_json(result)
    else:
        print_sections(overview.comparison_sections(result), synthetic=False)
    say_warnings(result["warnings"])


@app.command()
def clean(
    url: RunUrl, keep: Keep = KEPT_BY_DEFAULT, dry_run: DryRun = False, as_json: JsonFlag = False
) -> None:
    """Delete old versions of the model, and the files that only they need."""
    print_fields(cleaning.clean(url, keep=keep, dry_run=dry_run), as_json)


@app.command()
def verify(url: RunUrl, as_json: JsonFlag = False) -> None:
    """Check every file against its hash. The exit status is 1 if one is damaged or missing."""
    verifying.print_verdict(verifying.verify(url), as_json)


if __name__ == "__main__":
    run_app(app, "trainers.runs")
