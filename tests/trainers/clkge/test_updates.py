"""Adding a snapshot to a published model."""

import shutil
from dataclasses import replace

import pytest
import torch

from cluster.common.errors import InputError
from data_service.core.growth import Snapshot
from tests.support import (
    Interrupted,
    final_weights,
    fit_plan,
    losses_of,
    write_snapshots,
)
from tests.trainers.clkge import graph_of, small, snapshots
from tests.trainers.clkge.helpers import GRAPH, fit
from tests.trainers.spies import record_steps
from trainers import clkge
from trainers.clkge.training.learner import CLKGELearner
from trainers.training.stage import STEPS_BETWEEN_SYNCS

pytestmark = pytest.mark.usefixtures("alone")


@pytest.fixture
def update_here(monkeypatch):
    """Runs an update's stage on this process's engine. Returns the arguments to break it with."""
    options = {}

    monkeypatch.setattr("trainers.clkge.updates.fit", lambda plan: fit_plan(plan, **options))
    return options


def test_updates_end_where_one_run_does_and_never_lose_the_last_model(
    finished, update_here, tmp_path, monkeypatch
):
    parts, folder = snapshots(), tmp_path / "run"
    run = fit(
        small({"train.checkpoint_seconds": 0}), folder, graph_of([parts[0], parts[1], Snapshot()])
    )
    for leftover in ("data", "checkpoints"):  # An update needs the model alone.
        (run.folder / leftover).remove_all()
    new = write_snapshots([parts[3]], tmp_path / "new") / "0"
    before = clkge.predict(folder, head="e1", relation="r0")

    update_here["stop_at"] = (3, 12)
    with pytest.raises(Interrupted):
        clkge.update(folder, new, overrides=["train.checkpoint_seconds=0"])
    assert clkge.predict(folder, head="e1", relation="r0") == before
    update_here.clear()
    steps = record_steps(monkeypatch, CLKGELearner)
    result = clkge.update(folder, new)
    assert min(steps) == STEPS_BETWEEN_SYNCS  # That is where the last checkpoint was taken.

    assert (result["model_version"], result["facts_changed"]) == (2, (GRAPH.facts[:, 3] == 3).sum())
    torch.testing.assert_close(final_weights(run), final_weights(finished), rtol=0, atol=0)
    assert result["matrix"] == finished.metrics()["matrix"]
    assert losses_of(run) == losses_of(finished)
    assert run.checkpoints.names() == []

    again = clkge.update(folder, new)
    assert again == result | {"facts_changed": 0}
    with pytest.raises(InputError, match="has been updated"):
        run.check_can_take(small({"train.epochs": 9}), "", graph_of([*parts[:2], Snapshot()]))


def test_a_plain_file_adds_a_newcomer_and_a_removal_lowers_a_score(update_here, tmp_path):
    folder, lasting = tmp_path / "run", {"train.epochs": 10, "train.patience": 10}
    first = replace(snapshots()[0], valid=[])
    run = fit(small(lasting), folder, graph_of([first]))
    (tmp_path / "new.csv").write_text("head,relation,tail\n007,r0,e3\n")
    clkge.update(folder, tmp_path / "new.csv", overrides=["train.epochs=12"])
    assert clkge.predict(folder, head="007", relation="r0")[0]["entity"] == "e3"

    head, relation, tail = first.train[0]

    def answer():
        answers = clkge.predict(folder, head=head, relation=relation, top=99)
        return next(answer for answer in answers if answer["entity"] == tail)

    before = answer()
    clkge.update(
        folder, write_snapshots([Snapshot(removed=[first.train[0]])], tmp_path / "less") / "0"
    )
    assert (before["known"], answer()["known"]) == (True, False)
    assert answer()["score"] < before["score"]
    assert [epoch["stage"] for epoch in run.history()] == [0] * 10 + [1] * 12 + [2] * 10


def test_a_copy_of_the_model_alone_can_be_updated(finished, update_here, tmp_path):
    shutil.copytree(finished.model.url, tmp_path / "copy/model")
    (tmp_path / "new.tsv").write_text("e1\tr9\te2\n")
    assert clkge.update(tmp_path / "copy", tmp_path / "new.tsv")["model_version"] == 2
    assert "model version 2" in (tmp_path / "copy/report.html").read_text()


@pytest.mark.parametrize(
    ("data", "overrides", "message"),
    [
        ("absent", [], "neither a file of triples nor a folder"),
        ("all", [], "Give one at a time"),
        ("all/1", ["model.width=8"], "model.width was fixed by training"),
    ],
)
def test_a_bad_update_is_refused(finished, tmp_path, data, overrides, message):
    write_snapshots(snapshots(), tmp_path / "all")
    with pytest.raises(InputError, match=message):
        clkge.update(finished.folder.url, tmp_path / data, overrides=overrides)


def test_a_small_update_starts_no_cluster(finished, tmp_path, monkeypatch):
    run = shutil.copytree(finished.folder.url, tmp_path / "run")
    new = write_snapshots([Snapshot(train=[("e1", "r0", "newcomer")])], tmp_path / "new") / "0"
    monkeypatch.delattr("trainers.training.launch.ray_cluster")
    assert clkge.update(run, new)["model_version"] == 2
    assert len(clkge.predict(run, head="newcomer", relation="r0"))
