"""The functions behind the commands."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from cluster.common.errors import InputError
from cluster.storage.folder import Folder, Url
from cluster.storage.versions import outlasts_clean
from trainers.clkge.results import sections
from trainers.clkge.settings import SCORERS, CLKGESettings, ModelSettings
from trainers.clkge.spec import SPEC
from trainers.clkge.updates import update_run
from trainers.config.recipes import Overrides, parse_overrides
from trainers.runs.records import RunMetrics
from trainers.runs.report import result_of
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel
from trainers.training.launch import execute
from trainers.training.plan import plan_run

if TYPE_CHECKING:
    from trainers.clkge.embeddings import Embeddings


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
def load(run: Url) -> "Embeddings":
    """The run's newest model, for many calls of its `predict`. It needs no cluster."""
    from trainers.clkge.embeddings import Embeddings

    return Embeddings(_saved(run))


@outlasts_clean
def predict(
    run: Url,
    *,
    relation: str,
    head: str | None = None,
    tail: str | None = None,
    top: int = 10,
    hide_known: bool = False,
) -> list[dict[str, Any]]:
    """The best answers to (head, relation, ?) or (?, relation, tail), by name."""
    model = load(run)
    return model.predict(relation=relation, head=head, tail=tail, top=top, hide_known=hide_known)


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
