"""The functions behind the commands. Torch is imported late, so that bad input fails at once."""

from typing import TYPE_CHECKING, Any

from cluster.common.errors import InputError
from cluster.storage.folder import Folder, Url
from cluster.storage.versions import outlasts_clean
from trainers.config.recipes import Overrides, parse_overrides
from trainers.diffutkg.forecasting.answer_files import account_of, answer_file_at, write_answers
from trainers.diffutkg.forecasting.new_events import events_to_forecast_from, last_followed
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.spec import SPEC
from trainers.diffutkg.updates import roll_back, update_run
from trainers.runs.report import result_of
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel
from trainers.training.launch import execute
from trainers.training.plan import plan_run

if TYPE_CHECKING:
    import pyarrow as pa

    from trainers.diffutkg.forecasting.forecaster import Forecaster


@outlasts_clean
def train(
    *,
    config: str = "default",
    data: Url = "demo",
    run: Url | None = None,
    overrides: Overrides = (),
) -> dict[str, Any]:
    """Train a forecaster, or resume one, and return its metrics.json with the folder as `run`.

    `config` is a recipe's name or a YAML file. `data` is a catalogue name, a store, or a folder
    in the benchmark layout. `overrides` changes settings by their dotted keys.
    """
    return execute(plan_run(SPEC, config, overrides, data, run))


@outlasts_clean
def evaluate(run: Url, *, overrides: Overrides = ()) -> dict[str, Any]:
    """Evaluate the run's model in this process, on the CPU. Nothing is written.

    That is the model before any update, which has not learned from after its test set.
    `overrides` may change the `inference` settings, which training does not depend on.
    """
    folder, newest = _open(run)
    saved, changes = newest.before_updates(), parse_overrides(overrides)
    settings = DiffuTKGSettings.of({**saved.manifest.settings, **changes})
    if fixed := [key for key in changes if not key.startswith("inference.")]:
        raise InputError(f"{fixed[0]} was fixed by training. Only inference.* can change here.")
    if saved.store.timeline.trained_entities is not None:
        raise InputError(f"{run} was exported with later events. Evaluate the run that it is from.")
    return result_of(folder, SPEC.learner_class().evaluate_saved(saved, settings))


@outlasts_clean
def load(run: Url, *, data: Url | None = None) -> "Forecaster":
    """The run's newest model with all events that its store has by now, for many forecasts.

    It needs no cluster. `data` names the store if it has moved.
    """
    folder, saved = _open(run)
    events = events_to_forecast_from(folder, saved, data)
    from trainers.diffutkg.forecasting.forecaster import Forecaster

    return Forecaster(saved, events)


@outlasts_clean
def forecast(
    run: Url, *, data: Url | None = None, out: Url | None = None, **question: Any
) -> "pa.Table":
    """`load(run, data=data).forecast(**question)`, which is also written to the file `out`."""
    file = answer_file_at(out) if out else None
    return _written(load(run, data=data).forecast(**question), file)


@outlasts_clean
def outlook(
    run: Url, *, data: Url | None = None, out: Url | None = None, **question: Any
) -> "pa.Table":
    """`load(run, data=data).outlook(**question)`, which is also written to the file `out`."""
    file = answer_file_at(out) if out else None
    return _written(load(run, data=data).outlook(**question), file)


def forecast_file(
    run: Url,
    queries: Url,
    out: Url,
    *,
    data: Url | None = None,
    at: Any = None,
    top: int = 10,
    coverage: float | None = None,
    evidence: int = 0,
    no_self: bool = False,
    skip_unknown: bool = False,
) -> dict[str, Any]:
    """Write the answers as CSV, JSON Lines or Parquet.

    Returns `out`, the numbers of `rows`, `queries` and `skipped` ones, the `unknown` names, and
    `warnings`.
    """
    file, forecaster = answer_file_at(out, queries), load(run, data=data)
    from trainers.diffutkg.forecasting.batch import answer_many

    options = {"top": top, "coverage": coverage, "evidence": evidence, "no_self": no_self}
    answers = answer_many(forecaster, queries, at, skip_unknown, **options)
    return account_of(_written(answers, file), file)


@outlasts_clean
def outlook_file(
    run: Url, queries: Url, out: Url, *, data: Url | None = None, **options: Any
) -> dict[str, Any]:
    """Write `load(run).outlook_many(queries, **options)`. Returns as `forecast_file` does."""
    file = answer_file_at(out, queries)
    return account_of(_written(load(run, data=data).outlook_many(queries, **options), file), file)


def update(run: Url, *, data: Url | None = None, overrides: Overrides = ()) -> dict[str, Any]:
    """Score the model on its store's new events, learn from them, and publish the next version.

    A model without an outlook gets one, even if nothing is new.
    Returns as `train` does, with `new_events`, `withdrawn_events` and `held_back`.
    """
    return update_run(RunFolder(Folder.for_results(run)), data, parse_overrides(overrides))


def rollback(run: Url, *, to: int | None = None) -> dict[str, Any]:
    """Undo the last update, or go back to the version `to`, with the record that it had."""
    return roll_back(RunFolder(Folder.for_results(run)), to)


@outlasts_clean
def export(run: Url, to: Url, *, data: Url | None = None) -> list[str]:
    """Write named embeddings, and make `to` a run that forecasts on its own. Returns the URLs."""
    forecaster = load(run, data=data)
    from trainers.diffutkg.forecasting.bundle import write_bundle

    return write_bundle(forecaster, last_followed(*_open(run)), Folder.for_results(to))


def _written(answers: "pa.Table", file: Folder | None) -> "pa.Table":
    if file is not None:
        write_answers(answers, file)
    return answers


def _open(run: Url) -> tuple[RunFolder, SavedModel]:
    folder = RunFolder(Folder.at(run))
    return folder, SavedModel.open(folder.model, DiffuTKGSettings.learner)
