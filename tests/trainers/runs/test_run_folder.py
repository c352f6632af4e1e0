import pytest

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from tests.support import small_events, store_of
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.runs.run_folder import RunFolder

load = DiffuTKGSettings.load


@pytest.fixture
def pinned(tmp_path):
    run, store = RunFolder(Folder.at(tmp_path / "run")), store_of(small_events(), tmp_path / "data")
    run.pin(load("default", ["train.epochs=3"]), "mine", store)
    return run, store


def test_a_runs_config_is_a_recipe(pinned):
    assert load(f"{pinned[0].folder}/config.yaml") == load("default", ["train.epochs=3"])


@pytest.mark.parametrize(
    ("change", "message"),
    [("seed=1", "seed is 0 there and 1 here"), ("train.epochs=2", "epochs is 3 there and 2 here")],
)
def test_a_run_takes_only_a_longer_schedule_or_another_cluster(pinned, change, message):
    run, store = pinned
    run.check_can_take(load("default", ["train.epochs=4", "cluster.workers=5"]), "mine", store)
    with pytest.raises(InputError, match=message):
        run.check_can_take(load("default", ["train.epochs=3", change]), "mine", store)


def test_a_run_refuses_other_data(pinned):
    with pytest.raises(InputError, match="its data, from mine, differs from theirs"):
        pinned[0].check_can_take(load(), "theirs", small_events(seed=1))


def test_a_folder_with_other_files_is_not_made_a_run(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match=r"not empty: it holds thesis\.tex"):
        RunFolder(Folder.at(tmp_path)).check_can_take(load(), "mine", small_events())
