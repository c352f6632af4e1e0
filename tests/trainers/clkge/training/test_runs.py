"""Whole runs, with real DeepSpeed engines and without Ray."""

import numpy as np
import pytest
import torch

from cluster.storage.folder import Folder
from data_service.core.growth import Snapshot
from data_service.datasets.demo_graph import demo_snapshots
from tests.support import (
    Run,
    final_weights,
    fit_here,
    fit_on_ranks,
    losses_of,
    store_of,
)
from tests.trainers.clkge import EVERYTHING, graph_of, small, snapshots
from tests.trainers.clkge.helpers import GRAPH, fit
from trainers import clkge
from trainers.clkge.settings import CLKGESettings
from trainers.clkge.training.learner import CLKGELearner

pytestmark = pytest.mark.usefixtures("alone")


@pytest.mark.slow
def test_tables_grow_on_two_workers_under_every_zero_stage_as_on_one(tmp_path):
    store = store_of(GRAPH, tmp_path / "store")
    recipes = {f"zero-{n}": small(EVERYTHING, {"cluster.zero_stage": n}) for n in range(4)}
    recipes["accumulating"] = small({"train.accumulation": 2})
    recipes["paper"] = small({"cluster.zero_stage": 3}, config="paper")
    fit_on_ranks(
        2, [(CLKGELearner, s, store, tmp_path / name) for name, s in recipes.items()], tmp_path
    )
    references = {
        "zero": small(EVERYTHING),
        "accumulating": small(),
        "paper": small(config="paper"),
    }
    references = {name: fit(s, tmp_path / f"one-{name}") for name, s in references.items()}
    for name in recipes:
        run, reference = Run(Folder.at(tmp_path / name)), references[name.split("-")[0]]
        assert losses_of(run) == pytest.approx(losses_of(reference), rel=2e-3, abs=1e-4), name
        found, expected = (final_weights(r)["entities.rows"] for r in (run, reference))
        torch.testing.assert_close(found, expected, rtol=0, atol=2e-3)
        assert run.metrics()["test"]["queries"] == reference.metrics()["test"]["queries"]


@pytest.mark.parametrize("config", ["default", "paper"])
def test_a_run_killed_in_snapshot_3_resumes_there_and_ends_the_same(tmp_path, config):
    settings = small({"train.checkpoint_seconds": 0}, config=config)
    unbroken = fit(settings, tmp_path / "unbroken")
    for stop_at in ((1, 2), (3, 12)):
        broken = fit(settings, tmp_path / "broken", stop_at=stop_at)
    done = broken.history()
    resumed = fit(settings, tmp_path / "broken")
    assert resumed.history()[: len(done)] == done  # With their timings: they were not run again.
    torch.testing.assert_close(final_weights(resumed), final_weights(unbroken), rtol=0, atol=0)
    for key in ("test", "matrix", "forward_transfer"):
        assert resumed.metrics()[key] == unbroken.metrics()[key]


def test_the_default_never_reads_an_earlier_snapshots_training_facts(tmp_path):
    settings, graph = small({"train.epochs": 1}), graph_of(snapshots()[:2])

    class Forgetful(CLKGELearner):
        def build(self, stage, carried):
            self.facts = self.facts[(self.facts[:, 3] >= stage) | (self.facts[:, 4] != 0)]
            return super().build(stage, carried)

    forgetful = fit_here(
        Forgetful, settings, store_of(graph, tmp_path / "store"), tmp_path / "blind"
    )
    usual = fit(settings, tmp_path / "usual", graph)
    torch.testing.assert_close(final_weights(forgetful), final_weights(usual), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("config", "changes", "rows"),
    [
        ("snapshot_only", {"model.scorer": "rotate"}, "added"),
        ("retraining", {"model.scorer": "transe"}, "all"),
        ("fine_tuning", {"train.clip": 1}, "new"),
        ("replay", {"memory.replay": 15, "cluster.precision": "bf16"}, "replay"),
        ("paper", {"memory.train_later": False, "model.scorer": "complex"}, "first"),
        ("paper", {"transfer.network": False, "cluster.precision": "bf16"}, "new"),
    ],
    ids=str,
)
def test_each_way_of_learning_trains_on_the_rows_that_it_should(tmp_path, config, changes, rows):
    metrics = fit(small(changes, config=config), tmp_path).metrics()
    added, removed = (np.bincount(GRAPH.facts[GRAPH.facts[:, 4] == role, 3]) for role in (0, 3))
    expected = {
        "added": added,
        "new": added + removed,
        "all": (added - removed).cumsum(),
        "replay": added + removed + [0, 15, 15, 15],
        "first": added * [1, 0, 0, 0],
    }
    assert [s["training_rows"] for s in metrics["snapshots"]] == expected[rows].tolist()
    assert clkge.evaluate(tmp_path)["test"] == metrics["test"]


def test_on_the_demo_the_default_forgets_less_than_fine_tuning(tmp_path):
    graph, narrow = demo_snapshots(), {"model.width": 64}
    default, plain = (
        fit(CLKGESettings.load(name, narrow), tmp_path / name, graph).metrics()
        for name in ("default", "fine_tuning")
    )
    assert default["test_all_entities"]["mrr"] > plain["test_all_entities"]["mrr"] > 0.1
    assert default["backward_transfer"] > plain["backward_transfer"]


def test_a_graph_may_start_empty_and_have_nothing_held_out(tmp_path):
    graph = graph_of([Snapshot(), Snapshot([("a", "p", "b")])])
    metrics = fit(small(EVERYTHING, {"train.epochs": 20}), tmp_path, graph).metrics()
    assert (metrics["test"]["queries"], metrics["test"]["mrr"]) == (0, None)
    assert clkge.predict(tmp_path, head="a", relation="p")[0]["entity"] == "b"
