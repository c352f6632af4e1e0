"""python -m trainers.clkge [train] | update | evaluate | predict | export"""

from functools import partial
from typing import Annotated

import typer

from cluster.common.shell import JsonFlag, new_app, print_json, run_app
from trainers.clkge import api
from trainers.clkge.results import sections
from trainers.output.sections import Section
from trainers.output.terminal import print_sections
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
    relation: Annotated[str, typer.Option(help="The relation's name.")],
    head: Annotated[str | None, typer.Option(help="Ask (head, relation, ?).")] = None,
    tail: Annotated[str | None, typer.Option(help="Ask (?, relation, tail).")] = None,
    top: Annotated[int, typer.Option(help="How many answers.")] = 10,
    hide_known: Annotated[
        bool, typer.Option("--hide-known", help="Leave out the facts that the graph holds.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Complete a fact, by name."""
    model = api.load(run)
    answers = model.predict(relation=relation, head=head, tail=tail, top=top, hide_known=hide_known)
    if as_json:
        print_json(answers)
        return
    rows = [[a["entity"], a["rank"], a["score"], "yes" if a["known"] else ""] for a in answers]
    title = f"({head or '?'}, {relation}, {tail or '?'})"
    print_sections([Section(title, ["", "Rank", "Score", "Known"], rows)], model.synthetic)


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
