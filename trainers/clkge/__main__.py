"""python -m trainers.clkge [train] | update | evaluate | predict | neighbours | vectors | export"""

from functools import partial
from typing import Annotated, Any

import typer

from cluster.common.errors import InputError
from cluster.common.shell import JsonFlag, new_app, print_fields, print_json, run_app
from trainers.clkge import api
from trainers.clkge.answering.answers import print_neighbours, print_predictions, print_vectors
from trainers.clkge.results import sections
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

app = new_app("Embed a growing knowledge graph with CLKGE. Without a command, `train` is run.")
Top = Annotated[int, typer.Option(help="How many answers.")]
Labels = Annotated[
    str | None, typer.Option(metavar="FILE", help="Rows of id and label, to ask and answer by.")
]


@app.command()
def train(
    changes: Changes = None,
    config: Config = "default",
    data: Data = "demo",
    run: NewRun = None,
    compare: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="A finished run to compare forgetting with. Repeatable."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Learn the snapshots in turn, evaluate and report. The same command again resumes."""
    others = compare or ()
    result = api.train(config=config, data=data, run=run, overrides=changes or (), compare=others)
    print_result(result, partial(sections, others=api.compared_runs(others)), as_json)


@app.command()
def update(
    run: Run,
    data: Annotated[
        str, typer.Option(metavar="URL", help="A snapshot's folder, or a file of triples.")
    ],
    changes: Changes = None,
    as_json: JsonFlag = False,
) -> None:
    """Learn one more snapshot, and publish the model's next version."""
    result = api.update(run, data, overrides=changes or ())
    print_result(result, sections, as_json)


@app.command()
def evaluate(run: Run, as_json: JsonFlag = False) -> None:
    """Evaluate a run's newest model again, without a cluster."""
    result = api.evaluate(run)
    print_result(result, sections, as_json)


@app.command()
def predict(
    run: Run,
    relation: Annotated[str | None, typer.Option(help="The relation's name.")] = None,
    head: Annotated[str | None, typer.Option(help="Ask (head, relation, ?).")] = None,
    tail: Annotated[str | None, typer.Option(help="Ask (?, relation, tail).")] = None,
    top: Top = 10,
    hide_known: Annotated[
        bool, typer.Option("--hide-known", help="Leave out the facts that the graph holds.")
    ] = False,
    seen_only: Annotated[
        bool, typer.Option("--seen-only", help="Only entities seen at that end of the relation.")
    ] = False,
    labels: Labels = None,
    queries: Annotated[
        str | None, typer.Option(metavar="FILE", help="A table of head, relation and tail.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="For the answers: .csv, .jsonl or .parquet.")
    ] = None,
    skip_unknown: Annotated[
        bool, typer.Option("--skip-unknown", help="Pass over queries with unknown names.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Complete a fact by name, or a file of them."""
    options: dict[str, Any] = {
        "top": top,
        "hide_known": hide_known,
        "seen_only": seen_only,
        "labels": labels,
    }
    question = {"head": head, "relation": relation, "tail": tail}
    if out is not None and (queries is None) == any(question.values()):
        asked = [question] if queries is None else queries
        written = api.predict_file(run, asked, out, skip_unknown=skip_unknown, **options)
        counts = {key: value for key, value in written.items() if not isinstance(value, list)}
        print_fields(written if as_json else counts, as_json)
    elif relation is not None and queries is None:
        answers = api.predict(run, relation=relation, head=head, tail=tail, **options)
        (print_json if as_json else print_predictions)(answers)
    else:
        raise InputError("Give either --relation with --head or --tail, or --queries with --out.")


@app.command()
def neighbours(
    run: Run,
    entity: Annotated[str, typer.Option(help="The entity's name.")],
    top: Top = 10,
    labels: Labels = None,
    as_json: JsonFlag = False,
) -> None:
    """List the entities whose vectors are most like this one's."""
    answers = api.neighbours(run, entity=entity, top=top, labels=labels)
    if as_json:
        print_json(answers.as_json())
    else:
        print_neighbours(answers)


@app.command()
def vectors(
    run: Run,
    entity: Annotated[list[str] | None, typer.Option(help="A name. Repeatable.")] = None,
    relation: Annotated[list[str] | None, typer.Option(help="A name. Repeatable.")] = None,
    labels: Labels = None,
    as_json: JsonFlag = False,
) -> None:
    """Print the vectors of some entities and relations, one a line."""
    answers = api.vectors(run, entity=entity or (), relation=relation or (), labels=labels)
    if as_json:
        print_json(answers.as_json())
    else:
        print_vectors(answers)


@app.command()
def export(
    run: Run,
    to: ExportTo,
    as_json: JsonFlag = False,
) -> None:
    """Write named embeddings as Parquet, and as the TSV pair of TensorBoard's projector."""
    print_files(api.export(run, to), as_json)


if __name__ == "__main__":
    run_app(app, "trainers.clkge", default_command="train")
