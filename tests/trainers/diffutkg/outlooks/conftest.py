"""A run with an outlook, trained once on a store of dated events with repeats."""

import shutil
from unittest.mock import patch

import pytest

from tests.support import TINY, fit_plan
from tests.trainers.diffutkg.outlooks.helpers import ingest_days
from trainers import diffutkg
from trainers.training import launch


@pytest.fixture(scope="session")
def with_outlook(alone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outlook")
    ingest_days(folder / "store", range(60))
    changes = {"train.epochs": 1, "train.batch_size": 512, "data.test_from": "2025-02-17"}
    with patch.object(launch, "fit", lambda plan, watch: fit_plan(plan)):
        diffutkg.train(data=folder / "store", run=folder / "run", overrides=TINY | changes)
    return folder


@pytest.fixture(scope="session")
def model(with_outlook):
    return diffutkg.load(with_outlook / "run")


@pytest.fixture
def copies(with_outlook, tmp_path):
    """A store and a run that follows it, for one test to change."""
    shutil.copytree(with_outlook, tmp_path, dirs_exist_ok=True)
    config = tmp_path / "run/config.yaml"
    config.write_text(config.read_text().replace(str(with_outlook), str(tmp_path)))
    return tmp_path / "store", tmp_path / "run"
