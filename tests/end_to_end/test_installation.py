"""The installed package, away from the checkout, with no cluster running."""

import json
import os
import shutil
import zipfile

import pytest

from tests.support import ROOT, TINY, as_arguments, command

pytestmark = pytest.mark.slow
PACKAGES = ("cluster", "configs", "data_service", "trainers")


def test_a_wheel_holds_everything_and_trains_the_demo_on_an_embedded_cluster(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for package in PACKAGES:
        shutil.copytree(
            ROOT / package, source / package, ignore=shutil.ignore_patterns("deploy", "__pycache__")
        )
    files = {str(file.relative_to(source)) for file in source.rglob("*") if file.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    command(
        "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", "-w", tmp_path, source
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == files
        wheel.extractall(site)

    environment = {
        **os.environ,
        "PYTHONPATH": str(site),
        "TIDEGRAPH_STORAGE": str(tmp_path / "kept"),
    }
    changes = as_arguments(TINY | {"train.batch_size": 128, "train.learning_rate": 0.01})
    done = command("trainers.diffutkg", "--json", *changes, cwd=tmp_path, env=environment)
    assert "embedded" in done.stderr
    assert "demo (synthetic)" in done.stderr
    result = json.loads(done.stdout)
    assert result["test"]["mrr"] > 0.5
    (report,) = (tmp_path / "kept/runs").glob("diffutkg-demo-*/report.html")
    assert "The data is synthetic" in report.read_text()


def test_a_dead_ray_address_is_one_message(tmp_path):
    environment = {**os.environ, "RAY_ADDRESS": "127.0.0.1:1"}
    done = command("trainers.diffutkg", "--run", tmp_path, env=environment, expect=2)
    assert "No Ray cluster answers at 127.0.0.1:1" in done.stderr


def test_a_third_learner_is_swept_and_a_trial_that_asha_stops_frees_its_cores(tmp_path):
    """Each trial takes every core, so the third starts only if the second's are given back."""
    sweep = {
        "learner": "tests.examples.popularity:SPEC",
        "settings": {"train.epochs": 3, "cluster.wait_seconds": 30},
        "space": {"train.learning_rate": [0.05, 1e-9, 1e-8]},
        "asha": True,
        "concurrent": 1,
    }
    (tmp_path / "sweep.yaml").write_text(json.dumps(sweep))
    places = ("--config", tmp_path / "sweep.yaml", "--run", tmp_path / "s")
    done = command("trainers.sweep", *places, "--json", cwd=ROOT)
    assert "Trial 1 stopped" in done.stderr
    assert "Trial 2, epoch 1" in done.stderr
    best = json.loads(done.stdout)["best"]
    assert best["trial"] == 0
    assert best["test"]["mrr"] > 0.15
