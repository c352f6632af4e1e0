"""The functions behind the commands."""

from typing import Any

from cluster.errors import InputError
from cluster.storage import Folder, Url
from trainers.diffutkg.results import sections
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.launch import Method, train_run
from trainers.run_folder import RunFolder
from trainers.saved_model import SavedModel
from trainers.settings import Overrides, parse_overrides

METHOD = Method("trainers.diffutkg.learner:DiffuTKGLearner", "events", DiffuTKGSettings, sections)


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
    return train_run(METHOD, DiffuTKGSettings.load(config, overrides), data, run)


def evaluate(run: Url, *, overrides: Overrides = ()) -> dict[str, Any]:
    """Evaluate the run's newest model in this process, on the CPU. Nothing is written.

    `overrides` may change the `inference` settings, which training does not depend on.
    """
    from trainers.diffutkg.learner import DiffuTKGLearner

    folder = RunFolder(Folder.at(run))
    saved = SavedModel.open(folder.model, DiffuTKGSettings.learner)
    changes = parse_overrides(overrides)
    settings = DiffuTKGSettings.of({**saved.manifest["settings"], **changes})
    if fixed := [key for key in changes if not key.startswith("inference.")]:
        raise InputError(f"{fixed[0]} was fixed by training. Only inference.* can change here.")
    metrics = DiffuTKGLearner.judge(saved, settings)["metrics"]
    return {"run": str(folder.folder), **saved.metrics, **metrics}
