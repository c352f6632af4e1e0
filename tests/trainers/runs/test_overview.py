"""Listing runs in every state, and setting them side by side."""

import json
import shutil

import pytest

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from cluster.storage.lease import sole_writer
from tests.support import ROOT, command, stored_bytes
from trainers.runs import compare, list_runs

STORED = ROOT / "tests/stored"


@pytest.fixture
def copy(tmp_path):
    def copied(name, stored="format-3/run", **replaced):
        run = shutil.copytree(STORED / stored, tmp_path / name)
        config = run / "config.yaml"
        for key, (old, new) in replaced.items():
            assert f" {key}: {old}\n" in config.read_text()
            config.write_text(config.read_text().replace(f" {key}: {old}\n", f" {key}: {new}\n", 1))
        return run

    return copied


def test_every_run_below_a_folder_is_listed_with_its_state(copy, tmp_path, monkeypatch):
    finished, busy = copy("finished"), copy("sweep/trials/0000")
    shutil.rmtree(copy("killed") / "model")
    copy("longer", "format-1/clkge", epochs=(1, 50))
    (copy("export") / "config.yaml").unlink()
    (copy("damaged") / "model/manifests/000004.json").write_text("{")
    shutil.copytree(STORED / "format-3/store", tmp_path / "store")
    monkeypatch.setenv("TIDEGRAPH_STORAGE", str(tmp_path))
    with sole_writer(Folder.at(busy)):
        runs = {run["run"].removeprefix(f"{tmp_path}/"): run for run in list_runs()}
    assert {name: run["state"] for name, run in runs.items()} == {
        **{"damaged": "unreadable", "export": "finished", "finished": "finished"},
        **{"killed": "interrupted", "longer": "interrupted", "sweep/trials/0000": "running"},
    }
    assert "000004.json is damaged" in runs["damaged"]["problem"]
    assert (runs["killed"]["learner"], runs["killed"]["test_mrr"]) == ("diffutkg", None)
    metrics = json.loads((finished / "metrics.json").read_text())
    assert runs["finished"]["test_mrr"] == metrics["test"]["mrr"]
    assert runs["finished"]["bytes"] == sum(stored_bytes(finished).values())
    assert list_runs(finished) == [runs["finished"]]
    assert "sweep/trials/0000" in command("trainers.runs", "list").stdout


def test_a_comparison_has_the_scores_and_only_the_settings_that_differ(copy):
    one, other = copy("one"), copy("other", learning_rate=(0.006, 0.5))
    shutil.rmtree(other / "model")
    result, metrics = compare(one, other), json.loads((one / "metrics.json").read_text())
    assert (result["settings"], result["warnings"]) == ({"train.learning_rate": [0.006, 0.5]}, [])
    assert result["scores"]["valid.hits@3"] == [metrics["valid"]["hits@3"], None]
    assert result["scores"]["online.queries"][0] == sum(u["queries"] for u in metrics["online"])
    assert compare(one, other, all_settings=True)["settings"]["seed"] == [0, 0]

    done = command("trainers.runs", "compare", one, STORED / "format-1/clkge")
    assert f"{metrics['test']['mrr']:.4f}" in done.stdout
    assert "not comparable" in done.stderr


def test_what_is_no_run_is_refused(copy, tmp_path):
    run = copy("run")
    for call in (
        lambda: compare(run),
        lambda: compare(run, STORED / "format-3/store"),
        lambda: list_runs(tmp_path / "missing"),
    ):
        with pytest.raises(InputError):
            call()
