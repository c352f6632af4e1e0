"""The only look at the test set: for the candidate that validates best, once the search is over."""

from typing import Any

import yaml

from cluster.common.errors import RunError
from cluster.common.shell import say
from cluster.storage.lease import sole_writer
from data_service.store.views import ViewSettings
from trainers.runs.report import present
from trainers.runs.saved_model import SavedModel
from trainers.sweep.folder import SweepFolder
from trainers.sweep.preparation import Prepared
from trainers.sweep.settings import Sweep
from trainers.sweep.trials import Trial, candidates_of


def write_best_settings(folder: SweepFolder, sweep: Sweep, trials: list[Trial]) -> Trial | None:
    """Write best.yaml for the leading candidate's best seed, and return that trial."""
    ranked = [c for c in candidates_of(trials, len(sweep.seeds)) if c["rank"]]
    if not ranked:
        return None
    own = [trials[number] for number in ranked[0]["trials"]]
    best = max(own, key=lambda trial: trial.valid_mrr)
    settings = sweep.trial_settings(best.values, best.seed).model_dump(mode="json")
    folder.folder.write("best.yaml", yaml.safe_dump(settings, sort_keys=False).encode())
    return best


def evaluate_best(
    folder: SweepFolder, sweep: Sweep, trials: list[Trial], prepared: dict[ViewSettings, Prepared]
) -> dict[str, Any]:
    """Test the winner with each of its seeds, and make `best/` the run folder of the best one."""
    best = write_best_settings(folder, sweep, trials)
    if best is None:
        causes = [trial.cause for trial in sorted(trials, key=lambda t: t.status != "failed")]
        raise RunError(f"No candidate finished with all its seeds. The first cause: {causes[0]}")
    for trial in trials:
        if trial.candidate == best.candidate and trial.test is None:
            say(f"Testing the winner: trial {trial.number}.")
            test = _tested(folder, sweep, trial).metrics.test
            trial.test = test.overall() if test else None
            folder.record(trial)

    saved = SavedModel.open(folder.run_of(best).model, sweep.spec.settings.learner)
    with sole_writer(folder.best.folder):
        shown = SavedModel.find(folder.best.model)
        if shown is None or not _is_from(shown, saved):
            settings = sweep.trial_settings(best.values, best.seed)
            data = prepared[settings.data]
            folder.best.pin(settings.for_data(data.store), sweep.data, data.store, data.origin)
            (folder.best.folder / "tensorboard").remove_all()
            shown = saved.republish(folder.best.model)
        result = present(folder.best, shown, sweep.spec.sections(shown.metrics))
    return {"trial": best.number, **result}


def _is_from(shown: SavedModel, trial: SavedModel) -> bool:
    """Whether `shown` is the trial's model or an update of it, which must not be replaced.

    A model records the start of every command that worked on it, and an update keeps those.
    """
    return shown.manifest.seconds.items() >= trial.manifest.seconds.items()


def _tested(folder: SweepFolder, sweep: Sweep, trial: Trial) -> SavedModel:
    run = folder.run_of(trial)
    saved = SavedModel.open(run.model, sweep.spec.settings.learner)
    settings = sweep.spec.settings.of(saved.manifest.settings)
    saved = sweep.spec.learner_class().evaluate_saved(saved, settings).republish(run.model)
    present(run, saved, sweep.spec.sections(saved.metrics))
    return saved
