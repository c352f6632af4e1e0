"""python -m trainers.runs clean | verify"""

from typing import Annotated

import typer

from cluster.common.shell import JsonFlag, new_app, print_fields, run_app
from cluster.storage import verifying
from cluster.storage.cleaning import KEPT_BY_DEFAULT, DryRun, Keep
from trainers.runs import cleaning

app = new_app("Look after the run folders of either learner.")
RunUrl = Annotated[str, typer.Argument(metavar="URL", help="The run folder.")]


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
