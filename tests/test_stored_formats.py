"""Run folders as each released format wrote them. They are never regenerated: they must open."""

import shutil
from functools import partial

import pytest
import yaml

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service import describe, ingest, retract, rollback
from data_service.datasets.demo_events import demo_events
from data_service.store.store import Store
from tests.data_service.feeds import ICEWS_HEADER, icews_row, write
from tests.support import ROOT, TINY, Run, fit_here, small_events, store_of
from trainers import clkge, diffutkg
from trainers.clkge.settings import CLKGESettings
from trainers.clkge.training.learner import CLKGELearner
from trainers.config.earlier_defaults import earlier_readings
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.runs.naming import digest_of
from trainers.runs.saved_model import SavedModel
from trainers.sweep.folder import SweepFolder
from trainers.sweep.search import next_trial
from trainers.sweep.settings import Sweep
from trainers.sweep.trials import candidates_of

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


@pytest.mark.parametrize(("config", "digest"), [("default", "01fc96d3"), ("paper", "f9037579")])
def test_a_command_of_version_0_1_still_leads_to_its_folder(config, digest):
    *_, settings = earlier_readings(DiffuTKGSettings, config, {})
    assert digest_of(settings, demo_events()) == digest


def test_a_run_keeps_the_default_recipe_that_began_it(alone, tmp_path):
    store = store_of(small_events(), tmp_path / "data")
    run = fit_here(
        DiffuTKGLearner, wide := DiffuTKGSettings.load("wide", TINY), store, tmp_path / "r"
    )
    command = partial(diffutkg.train, data=tmp_path / "data", run=tmp_path / "r", overrides=TINY)
    with pytest.raises(InputError, match="holds another run"):  # `wide` was asked for by name.
        command()

    config = run.config()
    del config["pinned"]["default_recipe"]  # As version 0.1 wrote it.
    run.folder.write("config.yaml", yaml.safe_dump(config).encode())
    run.pin(wide, "", store)  # As resuming does.
    assert command()["test"] == run.metrics()["test"]


def test_a_complete_file_of_version_0_1_gives_its_own_model(tmp_path):
    stored = ROOT / "tests/stored/format-2/run/config.yaml"
    best = {k: v for k, v in yaml.safe_load(stored.read_text()).items() if k != "pinned"}
    (tmp_path / "best.yaml").write_text(yaml.safe_dump(best))
    for file in (stored, tmp_path / "best.yaml"):
        settings = DiffuTKGSettings.load(str(file))
        assert settings.flat().items() >= DiffuTKGSettings.before_added.items()


def test_a_format_2_store_takes_more_and_its_updated_model_forecasts(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/format-2", tmp_path / "stored")
    before = describe(folder / "store")
    rows = [
        icews_row(1, "2021-01-01", "Renamed", "042", "e2"),
        icews_row(99, "2021-01-30", "E-One", "042", "e2"),
    ]
    after = ingest(write(tmp_path / "more.tab", [ICEWS_HEADER, *rows]), folder / "store")
    assert (after["facts"], after["entities"]) == (before["facts"] + 1, before["entities"])
    assert after["ingested"]["dropped"] == {"revised": 1}

    model = diffutkg.load(folder / "run", data=folder / "store")
    answers = model.forecast(subject="e1", relation="visits", at="2021-01-13", top=3)
    assert answers["probability"].to_pylist() == pytest.approx(
        [0.246889, 0.206852, 0.206373], abs=1e-5
    )
    assert "online" not in diffutkg.rollback(folder / "run")


def test_a_format_3_store_keeps_its_sources_and_its_model_follows_its_corrections(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/format-3", tmp_path / "stored")
    store, run = folder / "store", folder / "run"
    answers = diffutkg.forecast(run, data=store, subject="E1", relation="visits", top=3)
    assert answers["probability"].to_pylist() == pytest.approx(
        [0.214207, 0.202765, 0.198766], abs=1e-5
    )
    online = SavedModel.find(Folder.at(run / "model")).metrics.as_json()["online"]
    assert [record["first"][-2:] for record in online] == ["11", "12", "13"]
    assert retract(store, source="04.CSV")["facts"] == 55
    assert rollback(store, to=5)["facts"] == 65


def test_a_format_1_sweep_goes_on_with_a_larger_budget():
    folder = SweepFolder(Folder.at(ROOT / "tests/stored/format-1/sweep"))
    sweep = Sweep.load(f"{folder.folder}/sweep.yaml", {"budget.trials": 5})
    (sweep,) = filter(folder.holds_earlier, sweep.earlier_readings())
    folder.check_can_take(sweep, demo_events())
    assert sweep.trial_settings({}, seed=0).prior.meetings == 0
    assert candidates_of(folder.trials(), seeds=1)[0]["trials"] == [3]
    assert next_trial(sweep, folder.trials()).number == 4


def test_an_outlook_of_format_1_answers_from_its_own_counts_and_gaps():
    answers = diffutkg.outlook(ROOT / "tests/stored/outlook-1", top=2)
    assert answers["expected"].to_pylist() == pytest.approx([21.11434, 20.72263], rel=1e-4)
    assert answers["usual"].to_pylist() == pytest.approx([7 * 48 / 17, 7 * 46 / 17])
