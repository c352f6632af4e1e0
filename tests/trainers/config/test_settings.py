import subprocess
import sys

import pytest

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from tests.support import command, small_events, store_of, write_benchmark
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.runs.run_folder import RunFolder

load = DiffuTKGSettings.load


def test_overrides_beat_the_file_which_beats_the_default(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("seed: 4\ntrain:\n  epochs: 9\nmodel.layers: 3\n")
    settings = load(str(file), ["train.epochs=2", "train.learning_rate=1e-4"])
    assert (settings.seed, settings.model.layers, settings.train.epochs) == (4, 3, 2)
    assert settings.train.learning_rate == 0.0001
    assert settings.model.width == load().model.width


@pytest.mark.parametrize(
    ("config", "override", "message"),
    [
        ("default", "train.epoch=3", "Did you mean 'train.epochs'"),
        ("default", "workers=2", "Did you mean 'cluster.workers'"),
        ("default", "train.epochs=0", "train.epochs=0: .*greater than 0"),
        ("default", "cluster.zero_stage=4", "cluster.zero_stage=4"),
        ("default", "cluster.offload=true", "needs a cluster.zero_stage"),
        ("default", "diffusion.scale=51", "diffusion.scale=51"),
        ("default", "model.heads=7", "must divide model.width"),
        ("default", "inference.steps=201", "more than the diffusion.steps"),
        ("default", "epochs", "key.path=value"),
        ("default", "seed=[", "not valid YAML"),
        ("papre", "seed=1", "Did you mean 'paper'"),
        ("absent.yaml", "seed=1", r"absent\.yaml: no such file"),
    ],
)
def test_bad_settings_are_named(config, override, message):
    with pytest.raises(InputError, match=message):
        load(config, [override])


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("constant", [2] * 4), ("one_cycle", [1, 2, 1, 0]), ("hold_then_fall", [2, 2, 1.5, 0])],
)
def test_the_learning_rate_follows_its_schedule(schedule, rates):
    train = load("default", {"train.learning_rate": 2, "train.schedule": schedule}).train
    assert [train.rate_at(p) for p in (0.05, 0.1, 0.55, 1)] == pytest.approx(rates)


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


def test_bad_data_is_one_message_before_any_cluster_or_folder(tmp_path):
    data = write_benchmark(small_events(), tmp_path / "data")
    (data / "valid.txt").write_text("0\t0\t1\t6\n0\t0\tx\t7\n")
    done = command("trainers.diffutkg", "--data", data, "--run", tmp_path / "run", expect=2)
    cause = "the object 'x' is not a whole number."
    assert (done.stdout, done.stderr) == ("", f"Error: {data}/valid.txt, line 2: {cause}\n")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "package", ["cluster", "data_service", "trainers.diffutkg", "trainers.clkge"]
)
def test_help_needs_no_heavy_library(package):
    heavy = {"ray", "deepspeed", "torch"}
    script = f"import sys, {package}.__main__; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
