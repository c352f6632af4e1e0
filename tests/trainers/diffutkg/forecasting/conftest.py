"""A run that is trained once, for all tests of forecasts and updates."""

import shutil

import pytest

from cluster.storage.folder import Folder
from data_service.datasets.sources import open_data, select
from data_service.store.store import Store
from tests.support import (
    NO_DROPOUT,
    TINY,
    Run,
    fit_here,
)
from tests.trainers.diffutkg.forecasting.helpers import add, events
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner


@pytest.fixture(scope="session")
def trained(alone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    add(folder / "store", events(range(2, 17)))
    changes = {"train.learning_rate": 0.02, "outlook.enabled": False}
    settings = DiffuTKGSettings.load("default", TINY | NO_DROPOUT | changes)
    origin, run = open_data(folder / "store", "events"), Run(Folder.at(folder / "run"))
    store = Store.create(run.own_store, select(origin, "events", settings.data))
    fit_here(DiffuTKGLearner, settings, store, run)
    run.pin(settings, "store", store, origin)
    return folder


@pytest.fixture
def places(trained, tmp_path):
    """A store and a run that follows it, for one test to change."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    config = tmp_path / "run/config.yaml"
    config.write_text(config.read_text().replace(str(trained), str(tmp_path)))
    return tmp_path / "store", tmp_path / "run"
