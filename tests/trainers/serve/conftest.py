"""Servers of the small runs that the learners' own tests use."""

import shutil

import pytest

from tests.trainers.clkge.conftest import finished
from tests.trainers.diffutkg.outlooks.conftest import copies, model, with_outlook
from tests.trainers.serve.helpers import served

__all__ = ["copies", "finished", "model", "with_outlook"]


@pytest.fixture(scope="module")
def client(with_outlook):
    with served(with_outlook / "run") as client:
        yield client


@pytest.fixture
def clkge_run(finished, tmp_path):
    """A copy for one test to change."""
    return shutil.copytree(finished.folder.url, tmp_path / "clkge")


@pytest.fixture
def labels(tmp_path):
    file = tmp_path / "labels.csv"
    file.write_text("id,label\ne1,Ann\ne2,Bob\nr0,knows\n")
    return file
