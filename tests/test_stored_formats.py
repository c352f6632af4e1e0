"""Run folders as each released format wrote them. They are never regenerated: they must open."""

import shutil

import pytest

from cluster.storage import Folder
from data_service import describe
from data_service.store import Store
from tests.support import ROOT, Run, fit_here
from trainers import clkge, diffutkg
from trainers.clkge.learner import CLKGELearner
from trainers.clkge.settings import CLKGESettings
from trainers.diffutkg.learner import DiffuTKGLearner
from trainers.diffutkg.settings import DiffuTKGSettings

LEARNERS = {
    "diffutkg": (diffutkg, DiffuTKGLearner, DiffuTKGSettings),
    "clkge": (clkge, CLKGELearner, CLKGESettings),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_a_format_1_run_is_evaluated_and_resumed(alone, tmp_path, name):
    package, learner, settings_type = LEARNERS[name]
    folder = shutil.copytree(ROOT / "tests/stored/format-1" / name, tmp_path / name)
    run, store = Run(Folder.at(folder)), Store.find(Folder.at(folder / "data"))
    recorded, history = run.metrics(), run.history()
    assert describe(folder / "data")["facts"] == len(store.facts())
    assert package.evaluate(folder)["test"]["mrr"] == pytest.approx(recorded["test"]["mrr"])

    longer = settings_type.load(str(folder / "config.yaml"), {"train.epochs": 2})
    run.check_can_take(longer, "", store)
    fit_here(learner, longer, store, folder)
    assert run.history()[:-1] == history
    assert run.metrics()["model_version"] == 2
