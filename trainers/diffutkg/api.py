"""The functions behind the commands."""

from typing import Any

from cluster.errors import InputError
from cluster.storage import Folder, Url
from trainers.diffutkg.results import sections
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.launch import train_run
from trainers.run_folder import RunFolder
from trainers.saved_model import SavedModel
from trainers.settings import Overrides, parse_overrides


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
    settings = DiffuTKGSettings.load(config, overrides)
    learner = "trainers.diffutkg.learner:DiffuTKGLearner"
    return train_run(learner, "events", settings, data, run, sections)


def evaluate(run: Url, *, overrides: Overrides = ()) -> dict[str, Any]:
    """Evaluate the run's newest model in this process, on the CPU. Nothing is written.

    `overrides` may change the `inference` settings, which training does not depend on.
    """
    from cluster.ranks import Ranks
    from trainers.diffutkg.learner import DiffuTKGLearner

    folder = RunFolder(Folder.at(run))
    saved = SavedModel.open(folder.model, DiffuTKGSettings.learner)
    changes = parse_overrides(overrides)
    settings = DiffuTKGSettings.of({**saved.manifest["settings"], **changes})
    if fixed := [key for key in changes if not key.startswith("inference.")]:
        raise InputError(f"{fixed[0]} was fixed by training. Only inference.* can change here.")
    learner = DiffuTKGLearner(settings, saved.store, saved.store.facts(), Ranks())
    model = learner.build(0, {}).eval()
    model.load_state_dict(saved.weights())
    results = learner.metrics([learner.conclude(0, model)])
    return {"run": folder.folder.url, **saved.metrics, **results}
