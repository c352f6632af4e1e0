"""A model that follows its store."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from cluster.common.errors import InputError, RunError
from cluster.storage.folder import Folder
from cluster.storage.lease import sole_writer
from tests.support import (
    ROOT,
    Interrupted,
    Run,
    final_weights,
)
from tests.trainers.diffutkg.forecasting.helpers import ASK, NAMES, add, events, update
from tests.trainers.spies import record_steps
from trainers import diffutkg
from trainers.diffutkg.training.online import OnlineLearner
from trainers.runs.saved_model import SavedModel


def as_if_trained_with(run, changes):
    saved = SavedModel.find(Folder.at(run / "model"))
    manifest = saved.manifest.replace(settings=saved.manifest.settings | changes)
    (run / "model/manifests/000001.json").unlink()
    saved.versions.commit(1, manifest.as_json())


def test_an_update_scores_first_and_takes_late_events_but_no_incomplete_step(places):
    store, run = places
    assert update(run)["new_events"] == 0
    offline = Run(Folder.at(run)).metrics()
    fresh = [
        [NAMES[0], "visits", NAMES[2], "2025-01-17 10:00"],
        ["Police_(Mali)", "aids", NAMES[3], "2025-01-01"],
    ]
    add(store, [*fresh, [NAMES[1], "visits", "Newcomer", "2025-01-18 01:00"]])
    result = update(run)
    assert (result["new_events"], result["held_back"], result["model_version"]) == (2, 1, 2)
    (record,) = result["online"]
    asked = [{"subject": NAMES[0]}, {"object": NAMES[2]}]
    shutil.copytree(run, run.with_name("old"))
    (run.with_name("old") / "model/manifests/000002.json").unlink()
    old = diffutkg.load(run.with_name("old"))
    ranks = [
        old.forecast(**question, relation="visits", at="2025-01-17")["entity"]
        .to_pylist()
        .index(answer)
        + 1
        for question, answer in zip(asked, (NAMES[2], NAMES[0]), strict=True)
    ]
    assert (record["queries"], record["late"]["queries"], record["new_entities"]) == (2, 2, 1)
    assert record["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))
    assert result["test"] == offline["test"]
    assert diffutkg.evaluate(run)["test"]["mrr"] == pytest.approx(offline["test"]["mrr"])
    assert "Online" in (run / "report.html").read_text()

    assert update(run)["model_version"] == 2
    add(store, [[NAMES[1], "visits", NAMES[2], "2025-01-18 23:59:59"]])
    assert update(run)["new_events"] == 2
    assert len(final_weights(Run(Folder.at(run)))["entities"]) == len(NAMES) + 2


def test_an_update_is_atomic_resumes_and_is_undone_with_its_record(places, monkeypatch):
    store, run = places
    add(store, events([17, 18, 19]))
    twin, before = shutil.copytree(run, run.with_name("twin")), Run(Folder.at(run)).metrics()
    with pytest.raises(Interrupted):
        update(run, stop_at=(1, 4), epochs=2)
    assert SavedModel.find(Folder.at(run / "model")).metrics.as_json() == before
    with sole_writer(Folder.at(run)), pytest.raises(InputError, match="being written"):
        update(run)
    steps = record_steps(monkeypatch, OnlineLearner)
    update(run, epochs=2)
    assert set(steps) == {3, 4, 5}  # The first epoch, of three days, ended with a checkpoint.
    update(twin, epochs=2)
    torch.testing.assert_close(*(final_weights(Run(Folder.at(r))) for r in (run, twin)))

    add(store, events([20]))
    assert len(update(run)["online"]) == 2
    assert len(diffutkg.rollback(run)["online"]) == 1
    assert diffutkg.rollback(run) == {"run": str(run), **before, "model_version": 5}
    with pytest.raises(InputError, match="no update to undo"):
        diffutkg.rollback(run)
    assert update(run)["online"][0]["last"] == "2025-01-20"


def test_transfer_starts_a_new_actor_from_its_neighbour_and_retention_holds_the_old(places):
    store, run = places
    add(store, [["Newcomer", "visits", NAMES[0], "2025-01-17"], *events([17])])
    old = final_weights(Run(Folder.at(run)))["entities"]
    loose = shutil.copytree(run, run.with_name("loose"))
    update(run, transfer=0.5, learning_rate=1e-9)
    torch.testing.assert_close(
        final_weights(Run(Folder.at(run)))["entities"][-1],
        0.5 * old[diffutkg.load(run).entities.id_of(NAMES[0])],
    )
    diffutkg.rollback(run)
    drifts = []
    for folder, retention in ((run, 100), (loose, 0)):
        update(folder, retention=retention, epochs=20, learning_rate=0.01)
        drifts.append((final_weights(Run(Folder.at(folder)))["entities"][:-1] - old).norm())
    assert drifts[0] < drifts[1] / 3


def test_a_moved_store_is_followed_and_one_with_other_ids_is_not(places, tmp_path):
    store, run = places
    moved = store.rename(tmp_path / "moved")
    add(moved, events([17]))
    with pytest.raises(InputError, match="give --data"):
        update(run)
    assert diffutkg.about(diffutkg.forecast(run, **ASK))["last_event"] == "2025-01-16"
    add(tmp_path / "other", events(range(2, 18))[::-1])
    with pytest.raises(InputError, match="other ids"):
        diffutkg.load(run, data=tmp_path / "other")
    assert update(run, data=moved)["new_events"]
    add(moved, events([18]))
    assert update(run)["online"][-1]["last"] == "2025-01-18"


def test_a_model_of_format_1_forecasts_and_is_updated(alone, tmp_path):
    run = shutil.copytree(ROOT / "tests/stored/format-1/diffutkg", tmp_path / "run")
    store, model = shutil.copytree(run / "data", tmp_path / "store"), diffutkg.load(run)
    subject, relation = model.entities.names[0], model.relations.names[0]
    assert sum(
        model.forecast(subject=subject, relation=relation, top=999)["probability"].to_pylist()
    ) == pytest.approx(1)
    add(store, [[subject, relation, "Newcomer", "1000"]])
    assert update(run, data=store)["online"][0]["new_entities"] == 1


def test_a_newcomer_counts_from_when_it_has_enough_events(places):
    store, run = places
    as_if_trained_with(run, {"data.min_count": 2})
    add(store, [[NAMES[0], "visits", "Newcomer", "2025-01-16"]])
    before = diffutkg.forecast(run, **ASK, top=99)
    add(store, [[NAMES[0], "visits", "Newcomer", "2025-01-25"]])
    assert diffutkg.forecast(run, **ASK, top=99, at="2025-01-17")["entity"] == before["entity"]
    assert "Newcomer" in diffutkg.forecast(run, **ASK, top=99)["entity"].to_pylist()
    assert [update(run)["new_events"] for _ in range(2)] == [1, 0]


def test_an_update_takes_the_same_steps_if_the_training_joined_batches(places):
    store, run = places
    add(store, events([17, 18, 19]))
    joined = shutil.copytree(run, run.with_name("joined"))
    as_if_trained_with(joined, {"train.joined_batches": 2})
    update(run)
    update(joined)
    torch.testing.assert_close(*(final_weights(Run(Folder.at(r))) for r in (run, joined)))


def test_an_update_that_diverges_is_not_published(places):
    store, run = places
    add(store, events([17]))
    with pytest.raises(RunError, match=r"update\.learning_rate"):
        update(run, learning_rate=1e30)
    assert update(run)["model_version"] == 2


def test_a_small_update_imports_no_ray_and_prints_only_its_result(places):
    store, run = places
    add(store, events([17]))
    script = (
        "import runpy, sys\n"
        "try: runpy.run_module('trainers.diffutkg', run_name='__main__')\n"
        "finally: assert 'deepspeed' in sys.modules and 'ray' not in sys.modules"
    )
    arguments = [sys.executable, "-c", script, "update", "--run", run, "--json"]
    result = json.loads(subprocess.check_output(arguments, cwd=ROOT))
    assert (result["model_version"], result["online"][0]["first"]) == (2, "2025-01-17")
