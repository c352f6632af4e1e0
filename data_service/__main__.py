"""python -m data_service COMMAND: filling, correcting and looking after a store."""

from typing import Annotated, Any

import typer
import yaml

import data_service
from cluster.common.shell import JsonFlag, new_app, print_fields, print_json, run_app
from cluster.storage.cleaning import KEPT_BY_DEFAULT, DryRun, Keep
from cluster.storage.verifying import print_verdict
from data_service.commands.description import print_description
from data_service.lookup.printing import print_history, print_names

app = new_app("Fill, correct, inspect and export the stores that the trainers read.")


def option(panel: str, metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text, rich_help_panel=panel, show_default=False)


# The panels into which --help sorts the options.
FIXED = "Fixed when the store is created"
READING = "How to read the files"
VIEW = "Which facts"

Text = str | None
StoreUrl = Annotated[str, typer.Argument(metavar="URL", help="The store.")]
Columns = Annotated[
    Text, option(READING, "LIST", "subject=A,relation=B,object=C,time=D: names or numbers.")
]
DateOrder = Annotated[Text, option(READING, "ORDER", "dmy or mdy, for 01/02/2025.")]
DataUrl = Annotated[
    str,
    typer.Argument(metavar="URL", help="A store, a run, a catalogue name or a benchmark's folder."),
]
Labels = Annotated[Text, typer.Option(metavar="FILE", help="Rows of: id, label.")]
Encoding = Annotated[Text, option(READING, "NAME", "Default: utf-8.")]


@app.command()
def ingest(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE...", help="Files, folders or globs, packed or not."),
    ],
    to: Annotated[str, typer.Option(metavar="URL", help="The store: a path or any fsspec URL.")],
    step: Annotated[Text, option(FIXED, "STEP", "15min, hour, day (default) ... year.")] = None,
    date: Annotated[
        Text, option(FIXED, "WHICH", "GDELT: when it became known (default), or the event's own.")
    ] = None,
    actors: Annotated[
        Text, option(FIXED, "BY", "name (default), name-country, code or country.")
    ] = None,
    cameo: Annotated[Text, option(FIXED, "LEVEL", "root, base or full (default).")] = None,
    aliases: Annotated[Text, option(READING, "FILE", "Rows of: alias, name.")] = None,
    file_format: Annotated[
        Text,
        typer.Option(
            "--format",
            metavar="NAME",
            help="gdelt, icews, acled, ucdp, polecat, tgb, table, jsonl, parquet, rdf or "
            "benchmark. Default: as recognised.",
            rich_help_panel=READING,
        ),
    ] = None,
    columns: Columns = None,
    relation: Annotated[Text, option(READING, "NAME", "Of every row of an edge list.")] = None,
    header: Annotated[
        bool | None,
        typer.Option(help="Whether the first row is one.", rich_help_panel=READING),
    ] = None,
    na: Annotated[Text, option(READING, "AS", "What NA and None are: missing or name.")] = None,
    each_step: Annotated[
        bool,
        typer.Option(
            "--each-step", help="A fact at each step from start to end.", rich_help_panel=READING
        ),
    ] = False,
    date_order: DateOrder = None,
    encoding: Encoding = None,
    max_malformed: Annotated[
        float | None, option(READING, "SHARE", "More malformed rows fail it. Default: 0.05.")
    ] = None,
    keep_far_dates: Annotated[
        bool,
        typer.Option(
            "--keep-far-dates", help="Keep dates far from all others.", rich_help_panel=READING
        ),
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Withdraw the earlier versions of these files.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Add GDELT, ICEWS, benchmarks or tables of your own to a store. Every row is accounted for."""
    result = data_service.ingest(
        sources,
        to,
        step=step,
        date=date,
        actors=actors,
        cameo=cameo,
        aliases=aliases,
        format=file_format,
        columns=columns,
        date_order=date_order,
        encoding=encoding,
        max_malformed=max_malformed,
        keep_far_dates=keep_far_dates,
        replace=replace,
        relation=relation,
        na=na,
        header=header,
        each_step=each_step,
    )
    _print(result, as_json)


@app.command()
def describe(url: StoreUrl, as_json: JsonFlag = False) -> None:
    """Say what a store holds, and what became of every row."""
    _print(data_service.describe(url), as_json)


@app.command()
def names(
    url: DataUrl,
    text: Annotated[
        Text, typer.Argument(metavar="[TEXT]", help="Words, or their beginnings, to search for.")
    ] = None,
    kind: Annotated[Text, typer.Option(metavar="entity|relation", help="Default: both.")] = None,
    top: Annotated[int, typer.Option(metavar="N", help="How many of each kind.")] = 20,
    labels: Labels = None,
    as_json: JsonFlag = False,
) -> None:
    """List or search the actors and relations, with their numbers of facts."""
    result = data_service.names(url, text, kind=kind, top=top, labels=labels)
    (print_json if as_json else print_names)(result)


@app.command()
def history(
    url: DataUrl,
    subject: Annotated[Text, option(VIEW, "NAME", "Who acts. Default: anyone.")] = None,
    object: Annotated[Text, option(VIEW, "NAME", "Toward whom. Default: anyone.")] = None,
    relation: Annotated[
        list[str] | None, option(VIEW, "NAME", "Repeatable. A CAMEO root stands for its codes.")
    ] = None,
    both_ways: Annotated[
        bool,
        typer.Option("--both-ways", help="Also count the other direction.", rich_help_panel=VIEW),
    ] = False,
    since: Annotated[Text, option(VIEW, "DATE", "The first date.")] = None,
    until: Annotated[Text, option(VIEW, "DATE", "The last date.")] = None,
    period: Annotated[
        Text,
        typer.Option(metavar="STEP", help="day, week ... or a number of steps. Default: to fit."),
    ] = None,
    labels: Labels = None,
    as_json: JsonFlag = False,
) -> None:
    """Count the events of a pair or an actor over time. Time without files is unknown."""
    result = data_service.event_history(
        url,
        subject=subject,
        object=object,
        relation=relation,
        both_ways=both_ways,
        since=since,
        until=until,
        period=period,
        labels=labels,
    )
    (print_json if as_json else print_history)(result)


@app.command()
def export(
    url: StoreUrl,
    to: Annotated[str, typer.Option(metavar="URL", help="An empty folder.")],
    since: Annotated[Text, option(VIEW, "DATE", "The first date.")] = None,
    until: Annotated[Text, option(VIEW, "DATE", "The last date.")] = None,
    min_count: Annotated[int, option(VIEW, "N", "Leave out actors with fewer facts.")] = 1,
    valid_from: Annotated[Text, option(VIEW, "DATE|SHARE", "Default: 0.8.")] = None,
    test_from: Annotated[Text, option(VIEW, "DATE|SHARE", "Default: 0.9.")] = None,
    period: Annotated[Text, option(VIEW, "STEP", "Write snapshots that are this long.")] = None,
    held_out: Annotated[
        float | None, option(VIEW, "SHARE", "Of snapshots, for validation; as much for test.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a store's facts in the layout of the research benchmarks."""
    moments = {"since": since, "until": until, "valid_from": valid_from, "test_from": test_from}
    view = {name: _number_or_text(text) for name, text in moments.items() if text}
    result = data_service.export(
        url, to, **view, min_count=min_count, period=period, held_out=held_out
    )
    print_fields(result, as_json)


@app.command()
def retract(
    url: StoreUrl,
    source: Annotated[Text, option(VIEW, "FILE", "Those that only this file states.")] = None,
    facts: Annotated[Text, option(VIEW, "FILE", "Those that this table lists.")] = None,
    since: Annotated[Text, option(VIEW, "DATE", "Those from this date on.")] = None,
    until: Annotated[Text, option(VIEW, "DATE", "Those up to this date, included.")] = None,
    columns: Columns = None,
    date_order: DateOrder = None,
    encoding: Encoding = None,
    as_json: JsonFlag = False,
) -> None:
    """Take facts back, as one new version."""
    result = data_service.retract(
        url,
        source=source,
        facts=facts,
        since=since,
        until=until,
        columns=columns,
        date_order=date_order,
        encoding=encoding or "utf-8",
    )
    _print(result, as_json)


@app.command()
def merge(
    url: StoreUrl,
    aliases: Annotated[str, typer.Option(metavar="FILE", help="Rows of: alias, name.")],
    as_json: JsonFlag = False,
) -> None:
    """Join names that stand for one actor, as one new version."""
    _print(data_service.merge(url, aliases=aliases), as_json)


@app.command()
def rollback(
    url: StoreUrl,
    to: Annotated[
        int | None, typer.Option(metavar="VERSION", help="Default: the one before.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Undo the last change, as one new version."""
    _print(data_service.rollback(url, to=to), as_json)


@app.command()
def verify(
    url: Annotated[str, typer.Argument(help="A store, a run or a sweep.")],
    as_json: JsonFlag = False,
) -> None:
    """Check every file against its hash. The exit status is 1 if one is damaged or missing."""
    print_verdict(data_service.verify(url), as_json)


@app.command()
def clean(
    url: StoreUrl, keep: Keep = KEPT_BY_DEFAULT, dry_run: DryRun = False, as_json: JsonFlag = False
) -> None:
    """Delete old versions, and the files that only they need."""
    print_fields(data_service.clean(url, keep=keep, dry_run=dry_run), as_json)


def _print(description: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(description)
    else:
        print_description(description)


def _number_or_text(text: str) -> Any:
    """Read a number as a `data.*` setting is read: `0.8` is a share, and `2025` a time."""
    is_number = text.replace(".", "", 1).isdecimal()
    return yaml.safe_load(text) if is_number else text


if __name__ == "__main__":
    run_app(app, "data_service")
