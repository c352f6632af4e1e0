"""python -m trainers.diffutkg [train]|forecast|outlook|update|follow|rollback|evaluate|export"""

import json
import sys
import time
from functools import partial
from typing import Annotated, Any

import typer

from cluster.common.errors import InputError
from cluster.common.shell import (
    JsonFlag,
    new_app,
    print_fields,
    print_json,
    run_app,
    say_warnings,
    show,
)
from cluster.storage.cleaning import KEPT_BY_DEFAULT, Keep
from trainers.diffutkg import api, following
from trainers.diffutkg.forecasting.answer_files import about
from trainers.diffutkg.forecasting.printing import print_forecast, print_outlook
from trainers.diffutkg.metrics import ForecastMetrics
from trainers.diffutkg.results import online_sections, sections
from trainers.diffutkg.verdict import online_doubts, outlook_doubts, ranking_doubts
from trainers.output.sections import as_text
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
At = Annotated[
    Name, typer.Option(metavar="DATE|STEP", help="Default: the step after the last event.")
]
Queries = Annotated[
    Name, typer.Option(metavar="FILE", help="Rows of subject, relation, object, perhaps time.")
]
Out = Annotated[
    Name, typer.Option(metavar="FILE", help="Write the answers as .csv, .jsonl or .parquet.")
]
SkipUnknown = Annotated[
    bool, typer.Option("--skip-unknown", help="For --queries: skip unknown names, and list them.")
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
    metrics = ForecastMetrics.model_validate(result)
    say_warnings(
        ranking_doubts(metrics) + (outlook_doubts(metrics.outlook) if metrics.outlook else [])
    )


@app.command()
def forecast(
    run: Run,
    subject: Annotated[Name, typer.Option(help="Ask whom this actor will act on.")] = None,
    relation: Annotated[Name, typer.Option(help="The action.")] = None,
    target: Annotated[Name, typer.Option("--object", help="Ask who will act on this one.")] = None,
    at: At = None,
    top: Annotated[int, typer.Option(help="How many answers.")] = 10,
    coverage: Annotated[
        float | None, typer.Option(help="Instead, a set that holds the answer so often, as 0.8.")
    ] = None,
    evidence: Annotated[
        int | None, typer.Option(help="Past events for each answer. Default: 3; in files, none.")
    ] = None,
    no_self: Annotated[
        bool, typer.Option("--no-self", help="Leave out the actor as its own answer.")
    ] = False,
    queries: Queries = None,
    out: Out = None,
    skip_unknown: SkipUnknown = False,
    data: Moved = None,
    as_json: JsonFlag = False,
) -> None:
    """Say who is likely, by name, with probabilities and evidence. It needs no cluster."""
    options: dict[str, Any] = {"at": at, "top": top, "coverage": coverage, "no_self": no_self}
    if queries:
        out = _require_file_of_answers(out, bool(subject or relation or target))
        options |= {"evidence": evidence or 0, "skip_unknown": skip_unknown}
        _print_account(api.forecast_file(run, queries, out, data=data, **options), as_json)
        return
    if relation is None:
        raise InputError("Give --relation with --subject or --object; or --queries with --out.")
    options |= {"subject": subject, "relation": relation, "object": target}
    options["evidence"] = 3 if evidence is None else evidence
    answers = api.forecast(run, data=data, out=out, **options)
    result = about(answers) | {"answers": answers.drop_columns("chance_new").to_pylist()}
    (print_json if as_json else print_forecast)(result)


@app.command()
def outlook(
    run: Run,
    subject: Annotated[Name, typer.Option(help="Who acts. Left out, it is ranked.")] = None,
    target: Annotated[Name, typer.Option("--object", help="On whom. Likewise.")] = None,
    relation: Annotated[
        list[str] | None, typer.Option(help="Several count together. Default: any.")
    ] = None,
    within: Annotated[
        Name, typer.Option(metavar="STEPS|week|month", help="Default: outlook.window, 7 steps.")
    ] = None,
    at: At = None,
    top: Annotated[int, typer.Option(help="How many rows.")] = 10,
    rising: Annotated[bool, typer.Option("--rising", help="Order by the change.")] = False,
    evidence: Annotated[int, typer.Option(help="Past events for each row.")] = 3,
    no_self: Annotated[
        bool | None,
        typer.Option(
            "--no-self/--self", help="Rank no actor with itself. Default: in watch lists."
        ),
    ] = None,
    queries: Queries = None,
    out: Out = None,
    skip_unknown: SkipUnknown = False,
    data: Moved = None,
    as_json: JsonFlag = False,
) -> None:
    """Say whether it will happen, how often, and if that is a rise. Without names: a watch list."""
    options: dict[str, Any] = {"within": within, "at": at, "evidence": evidence, "no_self": no_self}
    if queries:
        out = _require_file_of_answers(out, bool(subject or relation or target or rising))
        account = api.outlook_file(
            run, queries, out, data=data, skip_unknown=skip_unknown, **options
        )
        _print_account(account, as_json)
        return
    options |= {"subject": subject, "relation": relation, "object": target}
    answers = api.outlook(run, data=data, out=out, top=top, rising=rising, **options)
    (print_json if as_json else print_outlook)(about(answers) | {"answers": answers.to_pylist()})


@app.command()
def update(
    run: Run, changes: Changes = None, data: Moved = None, as_json: JsonFlag = False
) -> None:
    """Learn from the store's new events, after scoring the model on them. Safe to run from cron."""
    result = api.update(run, data=data, overrides=changes or ())
    if as_json or result["new_events"] or result["withdrawn_events"]:
        print_result(result, latest_updates, as_json)
    if result["new_events"]:
        say_warnings(online_doubts(ForecastMetrics.model_validate(result).online))


@app.command()
def follow(
    run: Run,
    source: Annotated[
        list[str],
        typer.Option(metavar="GLOB|URL", help="Where new files appear, or GDELT's lastupdate.txt."),
    ],
    changes: Changes = None,
    every: Annotated[str, typer.Option(metavar="TIME", help="Such as 30s or 6h.")] = "15min",
    once: Annotated[
        bool, typer.Option("--once", help="One round. The exit status is 1 after a problem.")
    ] = False,
    keep: Keep = KEPT_BY_DEFAULT,
    catch_up: Annotated[
        str, typer.Option(metavar="TIME", help="How far back GDELT's missed files are fetched.")
    ] = "30days",
    data: Moved = None,
    columns: Annotated[Name, typer.Option(metavar="LIST", help="As for ingest.")] = None,
    date_order: Annotated[Name, typer.Option(metavar="ORDER", help="As for ingest.")] = None,
    encoding: Annotated[Name, typer.Option(metavar="NAME", help="As for ingest.")] = None,
    max_malformed: Annotated[
        float | None, typer.Option(metavar="SHARE", help="As for ingest.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Ingest new files, update the model and clean up, round after round, until stopped."""
    account = following.follow(
        run,
        source,
        every=every,
        once=once,
        keep=keep,
        catch_up=catch_up,
        data=data,
        overrides=changes or (),
        on_round=partial(_print_round, as_json=as_json),
        columns=columns,
        date_order=date_order,
        encoding=encoding,
        max_malformed=max_malformed,
    )
    if account["problems"]:
        raise typer.Exit(1)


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


def _require_file_of_answers(out: str | None, has_question: bool) -> str:
    if not out or has_question:
        raise InputError("--queries needs --out, and takes the place of a question.")
    return out


def _print_account(account: dict[str, Any], as_json: bool) -> None:
    """The warnings, with the unknown names among them, have been printed already."""
    counts = {key: value for key, value in account.items() if not isinstance(value, list)}
    print_fields(account if as_json else counts, as_json)


def _print_round(account: dict[str, Any], as_json: bool) -> None:
    if as_json:
        show(json.dumps(account, ensure_ascii=False))
    elif account["files"] or account["new_events"]:
        shown = {key: value for key, value in account.items() if key != "problems"}
        figures = (f"{key.replace('_', ' ')} {as_text(value)}" for key, value in shown.items())
        show(f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {', '.join(figures)}")
    sys.stdout.flush()  # A log would otherwise get it days later.


if __name__ == "__main__":
    run_app(app, "trainers.diffutkg", default_command="train")
