"""Fixtures that the continual learner's tests share."""

import pytest

from tests.trainers.clkge import small
from tests.trainers.clkge.helpers import fit


@pytest.fixture(scope="session")
def finished(alone, tmp_path_factory):
    return fit(small(), tmp_path_factory.mktemp("finished"))
