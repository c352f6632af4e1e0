"""Whole runs, with real DeepSpeed engines and without Ray."""

from dataclasses import replace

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
    sharded_store_of,
    store_of,
)
from tests.trainers.clkge import EVERYTHING, graph_of, small, snapshots
from tests.trainers.clkge.helpers import GRAPH, fit
from trainers import clkge
from trainers.clkge.settings import CLKGESettings
from trainers.clkge.training.learner import CLKGELearner
from trainers.runs.saved_model import SavedModel

pytestmark = pytest.mark.usefixtures("alone")


SCALED = {"train.batch_scale": 3, "train.fewest_steps": 3, "train.checkpoint_seconds": 0}
NO_DENSE_WEIGHTS = {"model.self_bias": False, "cluster.zero_stage": 2}
ON_THREE_WORKERS = {
    **{f"zero-{n}": small(EVERYTHING, {"cluster.zero_stage": n}) for n in range(4)},
    "whole-tables": small(EVERYTHING, {"train.clip": 1e9, "cluster.zero_stage": 2}),
    "only-tables": small(NO_DENSE_WEIGHTS),
    "accumulating": small({"train.accumulation": 2}),
    "paper": small({"cluster.zero_stage": 3}, config="paper"),
    "fewer-rows-than-workers": small(EVERYTHING),
    "scaled": small(EVERYTHING, SCALED),
    "sharded": small(SCALED, {"memory.replay": 15}),
}


def assert_same_run(run, reference):
    assert losses_of(run) == pytest.approx(losses_of(reference), rel=2e-3, abs=1e-4)
    for key in ("entities.rows", "relations.rows", "entities.counts"):
        found, expected = (final_weights(one)[key] for one in (run, reference))
        torch.testing.assert_close(found, expected, rtol=0, atol=2e-3)
    sums = (
        SavedModel.find(one.model).optimizer().get("entities.rows/sum") for one in (run, reference)
    )
    torch.testing.assert_close(*sums, rtol=0.02, atol=1e-6)
    assert clkge.evaluate(run.folder.url)["test"] == pytest.approx(run.metrics()["test"])


@pytest.fixture(scope="module")
def three_workers(alone, tmp_path_factory):
    """The folder of the runs that one group of processes has made, and each one's store."""
    folder = tmp_path_factory.mktemp("3")
    stores = dict.fromkeys(ON_THREE_WORKERS, store_of(GRAPH, folder / "store"))
    stores["sharded"] = sharded_store_of(GRAPH, folder / "shards", shard_events=70)
    pair = [Snapshot([("a", "p", "b")]), Snapshot([("b", "p", "c")], test=[("a", "p", "c")])]
    stores["fewer-rows-than-workers"] = store_of(graph_of(pair), folder / "pair")
    jobs = [(CLKGELearner, s, stores[name], folder / name) for name, s in ON_THREE_WORKERS.items()]
    job = CLKGELearner, ON_THREE_WORKERS["scaled"], stores["scaled"]
    fit_here(*job, folder / "grown", stop_at=(3, 6))
    fit_on_ranks(3, [*jobs, (*job, folder / "grown"), (*job, folder / "shrunk", (3, 6))], folder)
    return folder, stores


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_THREE_WORKERS)
def test_three_workers_grow_train_and_rank_their_rows_as_one_does(three_workers, name, tmp_path):
    folder, stores = three_workers
    alone = ON_THREE_WORKERS["zero-0" if name == "whole-tables" else name]
    alone = alone.of(alone.flat() | {"cluster.zero_stage": 0, "train.accumulation": 1})
    reference = fit_here(CLKGELearner, alone, stores[name], tmp_path)
    assert_same_run(Run(Folder.at(folder / name)), reference)


@pytest.mark.slow
def test_divided_tables_resume_on_another_number_of_workers(three_workers):
    folder, stores = three_workers
    fit_here(CLKGELearner, ON_THREE_WORKERS["scaled"], stores["scaled"], folder / "shrunk")
    for name in ("grown", "shrunk"):
        assert_same_run(*(Run(Folder.at(folder / run)) for run in (name, "scaled")))


def test_a_scaled_step_gives_adagrad_the_sum_of_its_batches_gradients(tmp_path):
    """So the sums that one snapshot leaves mean the same to the next, whatever their scales."""
    still = {"train.learning_rate": 1e-9, "train.epochs": 1, "loss.n3": 0}
    pairs = [(f"head{n}", "p", f"tail{n}") for n in range(96)]  # No row is in two batches.
    totals = []
    for scale in (1, 3):
        settings = small(SCALED, still, {"train.batch_scale": scale, "loss.negatives": 1})
        run = fit(settings, tmp_path / str(scale), graph_of([Snapshot(pairs)]))
        totals.append(
            (SavedModel.find(run.model).optimizer()["entities.rows/sum"].sum().item(), run)
        )
    (plain, plain_run), (scaled, scaled_run) = totals
    assert scaled == pytest.approx(plain, rel=0.1)
    assert losses_of(scaled_run) == pytest.approx(losses_of(plain_run), rel=0.05)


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

    kept = graph.facts[(graph.facts[:, 3] == 1) | (graph.facts[:, 4] != 0)]
    without_the_first = store_of(replace(graph, facts=kept), tmp_path / "later")

    class Forgetful(CLKGELearner):
        @classmethod
        def streams(cls, settings, store):
            return [
                super().streams(settings, store)[0],
                super().streams(settings, without_the_first)[1],
            ]

        def build(self, stage, carried):
            self.store = without_the_first if stage else self.store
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
