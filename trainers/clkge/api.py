"""The functions behind the commands."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from cluster.common.errors import InputError
from cluster.storage.folder import Folder, Url
from cluster.storage.versions import outlasts_clean
from trainers.clkge.answering.answers import Answers
from trainers.clkge.results import sections
from trainers.clkge.settings import SCORERS, CLKGESettings, ModelSettings
from trainers.clkge.spec import SPEC
from trainers.clkge.updates import update_run
from trainers.config.recipes import Overrides, parse_overrides
from trainers.output.tables import format_of, table_bytes
from trainers.runs.records import RunMetrics
from trainers.runs.report import result_of
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel
from trainers.training.launch import execute
from trainers.training.plan import plan_run

if TYPE_CHECKING:
    from trainers.clkge.answering.embeddings import Embeddings


@outlasts_clean
def train(
    *,
    config: str = "default",
    data: Url = "demo",
    run: Url | None = None,
    overrides: Overrides = (),
    compare: Iterable[Url] = (),
) -> dict[str, Any]:
    """Learn the snapshots in turn, or resume, and return metrics.json with the folder as `run`.

    `config` is a recipe's name or a YAML file. `data` is a catalogue name, a store, a folder of
    numbered snapshots or a file of triples. `overrides` changes settings by their dotted keys.
    The report sets this run's forgetting beside that of the finished runs in `compare`.
    """
    others = compared_runs(compare)
    spec = replace(SPEC, sections=partial(sections, others=others))
    plan = plan_run(spec, config, overrides, data, run)
    for name, other in others.items():
        if other.data != plan.data.fingerprint:
            raise InputError(f"The run {name} learned from other data, and cannot be compared.")
    _check_scorer(CLKGESettings.of(plan.settings.flat()).model)
    return execute(plan)


def compared_runs(runs: Iterable[Url]) -> dict[str, RunMetrics]:
    """The runs' metrics, by their folders' names or, where those repeat, their URLs."""
    folders = [Folder.at(run) for run in runs]
    distinct = len({folder.name for folder in folders}) == len(folders)
    return {f.name if distinct else f.url: _saved(f.url).metrics for f in folders}


def update(run: Url, data: Url, *, overrides: Overrides = ()) -> dict[str, Any]:
    """Learn one more snapshot, from a folder or a file of triples, and publish the next version.

    Returns as `train` does, with `facts_changed`. If that is 0, no model was published.
    """
    return update_run(
        RunFolder(Folder.for_results(run)), Folder.at(data), parse_overrides(overrides)
    )


@outlasts_clean
def evaluate(run: Url) -> dict[str, Any]:
    """Evaluate the run's newest model in this process, on the CPU. Nothing is written.

    The earlier rows of the matrix belong to earlier models, and are given as they were recorded.
    """
    saved = _saved(run)
    settings = CLKGESettings.of(saved.manifest.settings)
    return result_of(
        RunFolder(Folder.at(run)), SPEC.learner_class().evaluate_saved(saved, settings)
    )


@outlasts_clean
def load(run: Url, *, labels: Url | None = None) -> "Embeddings":
    """The run's newest model, for many questions. It needs no cluster.

    `labels` is a file of `id, label` rows. Names are then found by their labels too, and each
    answer has its `label`.
    """
    from trainers.clkge.answering.embeddings import Embeddings

    return Embeddings(_saved(run), labels)


@outlasts_clean
def predict(
    run: Url,
    *,
    relation: str,
    head: str | None = None,
    tail: str | None = None,
    top: int = 10,
    hide_known: bool = False,
    seen_only: bool = False,
    labels: Url | None = None,
) -> Answers:
    """The best answers to (head, relation, ?) or (?, relation, tail), by name."""
    return load(run, labels=labels).predict(
        relation=relation, head=head, tail=tail, top=top, hide_known=hide_known, seen_only=seen_only
    )


@outlasts_clean
def predict_file(
    run: Url,
    queries: Any,
    out: Url,
    *,
    top: int = 10,
    hide_known: bool = False,
    seen_only: bool = False,
    skip_unknown: bool = False,
    labels: Url | None = None,
) -> dict[str, Any]:
    """Answer a file or a table of queries into `out`: CSV, JSON Lines or Parquet.

    Returns `out`, the numbers of `queries`, `skipped` ones and `rows`, the `unknown` names, and
    `warnings`.
    """
    file = Folder.for_results(out)
    file_format = format_of(file.name)
    if file in [Folder.at(url) for url in (queries, labels) if isinstance(url, str | PathLike)]:
        raise InputError(f"The answers would replace {file}, which is read. Choose another --out.")
    answers = load(run, labels=labels).predict_many(
        queries, top=top, hide_known=hide_known, seen_only=seen_only, skip_unknown=skip_unknown
    )
    file.parent.write(file.name, table_bytes(answers, file_format))
    told = about(answers)
    result = {"out": str(file), "queries": told["queries"], "rows": len(answers)}
    return result | {key: told[key] for key in ("skipped", "unknown", "warnings")}


@outlasts_clean
def neighbours(run: Url, *, entity: str, top: int = 10, labels: Url | None = None) -> Answers:
    """The entities whose vectors are most like this one's, by their cosine."""
    return load(run, labels=labels).neighbours(entity=entity, top=top)


@outlasts_clean
def vectors(
    run: Url,
    *,
    entity: str | Sequence[str] = (),
    relation: str | Sequence[str] = (),
    labels: Url | None = None,
) -> Answers:
    """The vectors of some entities and relations, by name."""
    return load(run, labels=labels).vectors(entity=entity, relation=relation)


def about(answers: Answers | pa.Table) -> dict[str, Any]:
    """The question as it was understood, the model's version and the warnings of any answers."""
    if isinstance(answers, Answers):
        return answers.about
    return json.loads(answers.schema.metadata[b"about"])


def export(run: Url, to: Url) -> list[str]:
    """Write named embeddings as Parquet and for TensorBoard's projector; return the files' URLs."""
    return load(run).export(to)


def _check_scorer(model: ModelSettings) -> None:
    """Refuse a user's own scorer that cannot be made, before a run is pinned to its name."""
    if model.scorer not in SCORERS:
        from trainers.clkge.model.scorers import make_scorer

        make_scorer(model.scorer, model.margin)


def _saved(run: Url) -> SavedModel:
    return SavedModel.open(RunFolder(Folder.at(run)).model, CLKGESettings.learner)
