"""python -m trainers.diffutkg [train] | forecast | update | rollback | evaluate | export"""

from functools import partial
from typing import Annotated

import typer

from cluster.common.errors import InputError
from cluster.common.shell import JsonFlag, new_app, print_fields, print_json, run_app
from trainers.diffutkg import api
from trainers.diffutkg.forecasting.printing import print_forecast
from trainers.diffutkg.results import online_sections, sections
from trainers.runs.commands import (
    Changes,
    Config,
    Data,
    ExportTo,
    NewRun,
    Run,
    print_files,
    print_result,
)

app = new_app("Forecast events with DiffuTKG. Without a command, `train` is run.")
latest_updates = partial(online_sections, last=5)

Name = str | None
Moved = Annotated[
    str | None, typer.Option("--data", metavar="URL", help="The run's store, if it has moved.")
]


@app.command()
def train(
    changes: Changes = None,
    config: Config = "default",
    data: Data = "demo",
    run: NewRun = None,
    as_json: JsonFlag = False,
) -> None:
    """Train, evaluate and report. The same command again resumes."""
    result = api.train(config=config, data=data, run=run, overrides=changes or ())
    print_result(result, sections, as_json)


@app.command()
def forecast(
    run: Run,
    subject: Annotated[Name, typer.Option(help="Ask whom this actor will act on.")] = None,
    relation: Annotated[Name, typer.Option(help="The action.")] = None,
    target: Annotated[Name, typer.Option("--object", help="Ask who will act on this one.")] = None,
    at: Annotated[
        Name, typer.Option(metavar="DATE|STEP", help="Default: the step after the last event.")
    ] = None,
    top: Annotated[int, typer.Option(help="How many answers.")] = 10,
    coverage: Annotated[
        float | None, typer.Option(help="Instead, a set that holds the answer so often, as 0.8.")
    ] = None,
    evidence: Annotated[
        int | None, typer.Option(help="Past events for each answer. Default: 3; in files, none.")
    ] = None,
    queries: Annotated[
        Name, typer.Option(metavar="FILE", help="Rows of subject, relation, object, perhaps time.")
    ] = None,
    out: Annotated[
        Name, typer.Option(metavar="FILE", help="For --queries: .csv, .jsonl or .parquet.")
    ] = None,
    data: Moved = None,
    as_json: JsonFlag = False,
) -> None:
    """Say who is likely, by name, with probabilities and evidence. It needs no cluster."""
    if queries or out:
        if not (queries and out) or subject or relation or target:
            raise InputError("--queries and --out go together, in place of the names.")
        written = api.forecast_file(
            run, queries, out, data=data, at=at, top=top, coverage=coverage, evidence=evidence or 0
        )
        print_fields(written, as_json)
        return
    if relation is None:
        raise InputError("Give --relation with --subject or --object; or --queries with --out.")
    answers = api.load(run, data=data).forecast(
        subject=subject,
        relation=relation,
        object=target,
        at=at,
        top=top,
        coverage=coverage,
        evidence=3 if evidence is None else evidence,
    )
    rows = answers.drop_columns("chance_new").to_pylist()
    result = api.about(answers) | {"answers": rows}
    if as_json:
        print_json(result)
    else:
        print_forecast(result)


@app.command()
def update(
    run: Run, changes: Changes = None, data: Moved = None, as_json: JsonFlag = False
) -> None:
    """Learn from the store's new events, after scoring the model on them. Safe to run from cron."""
    result = api.update(run, data=data, overrides=changes or ())
    if as_json or result["new_events"] or result["withdrawn_events"]:
        print_result(result, latest_updates, as_json)


@app.command()
def rollback(
    run: Run,
    to: Annotated[
        int | None, typer.Option(metavar="VERSION", help="Default: the one before.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Undo an update: the model and its record of accuracy together."""
    result = api.rollback(run, to=to)
    print_result(result, latest_updates, as_json)


@app.command()
def evaluate(run: Run, changes: Changes = None, as_json: JsonFlag = False) -> None:
    """Evaluate a run's model again, without a cluster. `inference.*` may be changed."""
    result = api.evaluate(run, overrides=changes or ())
    print_result(result, sections, as_json)


@app.command()
def export(run: Run, to: ExportTo, data: Moved = None, as_json: JsonFlag = False) -> None:
    """Write named embeddings, and a bundle that forecasts without the store."""
    print_files(api.export(run, to, data=data), as_json)


if __name__ == "__main__":
    run_app(app, "trainers.diffutkg", default_command="train")
