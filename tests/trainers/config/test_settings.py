import subprocess
import sys

import pytest

from cluster.common.errors import InputError
from tests.data_service.stores import twenty_days
from tests.support import command, small_events, write_benchmark
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.spec import SPEC
from trainers.training.plan import plan_run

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
        ("default", "seed=!!bool maybe", "not valid YAML"),
        ("default", "seed=&a [*a]", "refers to itself"),
        pytest.param("default", "seed=" + "[" * 1000 + "]" * 1000, "nested more than", id="deep"),
        ("papre", "seed=1", "Did you mean 'paper'"),
        ("absent.yaml", "seed=1", r"absent\.yaml: no such file"),
    ],
)
def test_bad_settings_are_named(config, override, message):
    with pytest.raises(InputError, match=message):
        load(config, [override])


def test_aliases_are_followed_up_to_a_limit(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("seed: &n 7\ntrain: {epochs: *n}\n")
    assert load(str(file)).train.epochs == 7
    levels = (f"k{n}: &k{n} {{a: *k{n - 1}, b: *k{n - 1}}}\n" for n in range(1, 30))
    file.write_text("k0: &k0 1\n" + "".join(levels))
    with pytest.raises(InputError, match="more than 100,000 values"):
        load(str(file))


def test_a_day_that_does_not_exist_is_named(tmp_path):
    with pytest.raises(InputError, match="2024-02-30"):
        plan_run(SPEC, "default", ["data.since=2024-02-30"], twenty_days(tmp_path), None)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("constant", [2] * 4), ("one_cycle", [1, 2, 1, 0]), ("hold_then_fall", [2, 2, 1.5, 0])],
)
def test_the_learning_rate_follows_its_schedule(schedule, rates):
    train = load("default", {"train.learning_rate": 2, "train.schedule": schedule}).train
    assert [train.rate_at(p) for p in (0.05, 0.1, 0.55, 1)] == pytest.approx(rates)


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
