"""The loop with real DeepSpeed engines, in this process and on two joined by gloo."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from cluster.common.errors import RunError
from cluster.storage.folder import Folder
from cluster.training.ranks import Ranks
from data_service.core.graph import event_graph
from tests.support import (
    NO_DROPOUT,
    TINY,
    Run,
    final_weights,
    fit_here,
    fit_on_ranks,
    losses_of,
    sharded_store_of,
    small_events,
    store_of,
)
from trainers.diffutkg import evaluate
from trainers.diffutkg.results import sections
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.runs.checkpoints import load_checkpoint
from trainers.runs.report import write_report
from trainers.runs.saved_model import SavedModel

pytestmark = pytest.mark.usefixtures("alone")
EVERY_SYNC = {"train.checkpoint_seconds": 0, "train.batch_size": 5}  # 24 steps an epoch.
SAMPLING = {
    "rows": {},
    "tables": {"train.clip": 1e9},
    "sharded": {"train.clip": 1e9, "cluster.zero_stage": 3},
}
SAMPLING["rows-and-zero"] = {"cluster.zero_stage": 3}

JOINED = {  # By the steps that an epoch then has.
    12: {"train.joined_batches": 2},  # One for each worker.
    5: {"train.joined_batches": 5, "cluster.zero_stage": 2},  # All shared, and one filled in.
}


def tiny(*changes, config="default"):
    return DiffuTKGSettings.load(config, TINY | {k: v for c in changes for k, v in c.items()})


def assert_same_run(run, reference):
    assert losses_of(run) == pytest.approx(losses_of(reference), rel=1e-4)
    torch.testing.assert_close(final_weights(run), final_weights(reference), rtol=0, atol=2e-4)
    for split in ("valid", "test", "test_multi_step"):
        found, expected = run.metrics()[split], reference.metrics()[split]
        assert found["queries"] == expected["queries"]
        assert found["mrr"] == pytest.approx(expected["mrr"])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return store_of(small_events(), tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="module")
def one_worker(alone, store, tmp_path_factory):
    return fit_here(
        DiffuTKGLearner, tiny(NO_DROPOUT, EVERY_SYNC), store, tmp_path_factory.mktemp("1")
    )


@pytest.fixture(scope="module")
def two_workers(alone, store, tmp_path_factory):
    """Finds, by name, the runs that one pair of processes has made."""
    folder, jobs = tmp_path_factory.mktemp("2"), []
    for stage in range(4):
        settings = tiny(NO_DROPOUT, EVERY_SYNC, {"cluster.zero_stage": stage})
        fit_here(DiffuTKGLearner, settings, store, folder / f"grown-{stage}", stop_at=(0, 13))
        jobs += [
            (DiffuTKGLearner, settings, store, folder / f"zero-{stage}"),
            (DiffuTKGLearner, settings, store, folder / f"grown-{stage}"),
            (DiffuTKGLearner, settings, store, folder / f"shrunk-{stage}", (0, 37)),
        ]
    accumulating = tiny(NO_DROPOUT, EVERY_SYNC, {"train.accumulation": 2, "cluster.zero_stage": 2})
    jobs.append((DiffuTKGLearner, accumulating, store, folder / "accumulating"))
    for steps, changes in JOINED.items():
        job = DiffuTKGLearner, tiny(NO_DROPOUT, EVERY_SYNC, changes), store, folder / f"by-{steps}"
        fit_here(*job, stop_at=(0, steps + 1))
        jobs.append(job)
    sharded = sharded_store_of(small_events(), folder / "shards", shard_events=15)
    job = DiffuTKGLearner, tiny(NO_DROPOUT, EVERY_SYNC), sharded, folder / "sharded"
    fit_here(*job, stop_at=(0, 13))
    jobs.append(job)
    sparse = tiny(NO_DROPOUT, EVERY_SYNC, config="large")
    jobs.append((DiffuTKGLearner, sparse, store, folder / "sparse"))
    crowd = store_of(small_events(entities=300), folder / "crowd")
    for name, changes in SAMPLING.items():
        settings = tiny(
            NO_DROPOUT, {"loss.negatives": 2, "prior.prospects": 0}, changes, config="large"
        )
        jobs.append((DiffuTKGLearner, settings, crowd, folder / f"sampling-{name}"))
    # One training fact, and no history for it. Validation and test ask for it again.
    events = np.array([[0, 0, 1, day] for day in range(3)])
    graph = event_graph(events, [f"n{n}" for n in range(30)], ["meets"], 1, 2)
    settings = tiny(
        NO_DROPOUT,
        {"train.epochs": 40, "train.patience": 40, "train.learning_rate": 0.02},
        {"model.embedding_rate": 1},  # Without a history, the embeddings must do it all.
        {"train.accumulation": 2},  # Four micro-batches for two queries: half are padding.
    )
    jobs.append((DiffuTKGLearner, settings, store_of(graph, folder / "fact"), folder / "one-fact"))
    fit_on_ranks(2, jobs, folder)
    return lambda name: Run(Folder.at(folder / name))


@pytest.mark.parametrize("name", ["zero-0", "zero-1", "zero-2", "zero-3", "accumulating"])
def test_two_workers_train_and_evaluate_as_one_does(one_worker, two_workers, name):
    assert two_workers(name).metrics()["cluster"]["workers"] == 2
    assert_same_run(two_workers(name), one_worker)


@pytest.mark.parametrize("steps", JOINED)
def test_two_workers_go_on_from_joined_batches_as_one_does(two_workers, store, tmp_path, steps):
    settings = tiny(NO_DROPOUT, EVERY_SYNC, JOINED[steps])
    (sampler,) = DiffuTKGLearner.samplers(settings, store)
    assert sampler.steps_per_epoch(sampler.select(store.facts())) == steps
    alone = fit_here(DiffuTKGLearner, settings, store, tmp_path)
    assert_same_run(two_workers(f"by-{steps}"), alone)


def test_two_workers_go_on_within_a_shard_as_one_does(two_workers, tmp_path):
    store = sharded_store_of(small_events(), tmp_path / "store", shard_events=15)
    alone = fit_here(DiffuTKGLearner, tiny(NO_DROPOUT, EVERY_SYNC), store, tmp_path / "run")
    assert_same_run(two_workers("sharded"), alone)


def test_two_workers_that_own_rows_do_as_one_with_whole_tables(two_workers, store, tmp_path):
    dense = tiny(NO_DROPOUT, EVERY_SYNC, {"train.clip": 1e9}, config="large")
    assert not dense.sparse
    assert_same_run(two_workers("sparse"), fit_here(DiffuTKGLearner, dense, store, tmp_path))


def test_workers_that_score_different_candidates_agree_however_they_exchange(two_workers):
    rows, tables, sharded, rows_and_zero = (two_workers(f"sampling-{name}") for name in SAMPLING)
    saved = SavedModel.find(rows.model)
    settings = DiffuTKGSettings.of(saved.manifest.settings)
    learner = DiffuTKGLearner(settings, saved.store, Ranks())
    (sampler,) = learner.samplers(settings, saved.store)
    first, second = (
        learner.inputs(
            0, next(sampler.batches_for_rank(learner.facts, rank, 2))
        ).context.candidates.ids.tolist()
        for rank in range(2)
    )
    assert first != second
    assert_same_run(rows, tables)
    assert_same_run(sharded, tables)
    assert_same_run(rows_and_zero, tables)


@pytest.mark.parametrize("stage", range(4))
def test_a_run_resumes_on_another_number_of_workers(one_worker, two_workers, store, stage):
    assert_same_run(two_workers(f"grown-{stage}"), one_worker)
    settings = tiny(NO_DROPOUT, EVERY_SYNC, {"cluster.zero_stage": stage})
    shrunk = two_workers(f"shrunk-{stage}")
    assert load_checkpoint(shrunk.checkpoints)[0].step > 24
    assert_same_run(fit_here(DiffuTKGLearner, settings, store, shrunk.folder.url), one_worker)


def test_one_fact_on_two_workers_is_learned(two_workers):
    run = two_workers("one-fact")
    first, *_, last = (epoch["losses"]["reconstruction"] for epoch in run.history())
    assert last < first / 10
    # The first epoch that ranks the fact first is kept. On another day it may not be ahead yet.
    assert (run.metrics()["valid"]["mrr"], run.metrics()["valid"]["queries"]) == (1, 2)


def test_an_interrupted_run_ends_exactly_where_an_unbroken_one_does(store, tmp_path):
    settings = tiny(EVERY_SYNC, {"train.epochs": 3})  # With dropout.
    unbroken = fit_here(DiffuTKGLearner, settings, store, tmp_path / "unbroken")
    for step in (12, 24, 45, 60):
        fit_here(DiffuTKGLearner, settings, store, tmp_path / "broken", stop_at=(0, step))
    files = sorted((tmp_path / "broken/checkpoints").iterdir())
    assert len(files) == 2
    files[-1].write_bytes(files[-1].read_bytes()[:-100])  # The newest one is half written.
    resumed = fit_here(DiffuTKGLearner, settings, store, tmp_path / "broken")
    torch.testing.assert_close(final_weights(resumed), final_weights(unbroken), rtol=0, atol=0)
    assert losses_of(resumed) == losses_of(unbroken)
    assert resumed.metrics()["test"] == unbroken.metrics()["test"]


@pytest.mark.parametrize("stop_at", [None, (0, 60), (0, 85)])
def test_training_stops_early_and_keeps_the_best_epoch(store, tmp_path, stop_at):
    scripted, weights = iter([0.1, 0.3, 0.2, 0.3, 0.9]), []

    class Scripted(DiffuTKGLearner):
        def validate(self, stage, model):
            weights.append(model.entities.detach().clone())
            return next(scripted)

    settings = tiny(EVERY_SYNC, {"train.epochs": 9, "train.patience": 2})
    if stop_at:
        fit_here(Scripted, settings, store, tmp_path, stop_at)
    run = fit_here(Scripted, settings, store, tmp_path)
    assert [epoch["valid_mrr"] for epoch in run.history()] == [0.1, 0.3, 0.2, 0.3]
    assert torch.equal(final_weights(run)["entities"], weights[1])


@pytest.mark.parametrize("zero_stage", [0, 3])
def test_the_module_that_validates_has_no_weights_of_its_own(store, tmp_path, zero_stage):
    held_while_training, addresses = set(), set()

    class Watching(DiffuTKGLearner):
        def build(self, stage, carried):
            self.model = super().build(stage, carried)
            addresses.add(self.model.entities.data_ptr())
            return self.model

        def inputs(self, stage, batch):
            held_while_training.add(sum(weight.numel() for weight in self.model.parameters()))
            return super().inputs(stage, batch)

        def validate(self, stage, model):
            addresses.add(model.entities.data_ptr())
            return super().validate(stage, model)

    fit_here(Watching, tiny({"cluster.zero_stage": zero_stage}), store, tmp_path)
    assert held_while_training == {0}
    assert zero_stage == 3 or len(addresses) == 1  # ZeRO 3 has to gather them.


def test_a_longer_schedule_goes_on_and_publishes_another_version(store, tmp_path):
    short = fit_here(DiffuTKGLearner, tiny(), store, tmp_path).history()
    longer = tiny({"train.epochs": 3})
    run = Run(Folder.at(tmp_path))
    assert run.finished_model(tiny(), store)
    assert not run.finished_model(longer, store)
    run.pin(longer, "", store)
    run.check_can_take(tiny(), "", store)  # Thinking better of it leaves the first result.
    fit_here(DiffuTKGLearner, longer, store, tmp_path)
    assert run.history()[:-1] == short
    assert run.metrics()["model_version"] == 2


def test_a_diverging_run_says_so_and_publishes_nothing(store, tmp_path):
    with pytest.raises(RunError, match=r"train\.learning_rate"):
        fit_here(DiffuTKGLearner, tiny({"train.learning_rate": 1e30}), store, tmp_path)
    assert not (tmp_path / "model").exists()


def test_a_run_that_diverges_later_keeps_its_best_epoch(store, tmp_path):
    class Diverging(DiffuTKGLearner):
        poison = 1

        def validate(self, stage, model):
            self.poison = torch.nan
            return super().validate(stage, model)

        def inputs(self, stage, batch):
            return super().inputs(stage, replace(batch, weights=batch.weights * self.poison))

    with pytest.raises(RunError, match="The best epoch before that"):
        fit_here(Diverging, tiny(), store, tmp_path)
    run = Run(Folder.at(tmp_path))
    (first,) = run.history()
    assert SavedModel.find(run.model).metrics.valid.mrr == pytest.approx(first["valid_mrr"])
    assert not run.finished_model(tiny(), store)


def test_tensorboard_gets_every_epoch(one_worker):
    from tensorboardX.proto.event_pb2 import Event

    run, found = one_worker, {}
    for name in (folder := run.folder / "tensorboard").names():
        records = folder.read(name)
        while records:  # Each has its length and a checksum before it, and a checksum after it.
            end = 12 + int.from_bytes(records[:8], "little")
            event, records = Event.FromString(records[12:end]), records[end + 4 :]
            found |= {(event.step, value.tag): value.simple_value for value in event.summary.value}
    for number, epoch in enumerate(run.history(), 1):
        assert (found[number, "loss"], found[number, "valid_mrr"]) == pytest.approx(
            (epoch["loss"], epoch["valid_mrr"])
        )


@pytest.mark.parametrize(
    ("config", "changes"),
    [
        ("paper", {}),
        (
            "paper",
            {"cluster.zero_stage": 3, "inference.steps": 5, "diffusion.schedule": "equation_3"},
        ),
        ("paper", {"cluster.precision": "bf16"}),
        ("paper", {"loss.reconstruction": "mse"}),
        ("paper", {"loss.uncertainty": 0}),
        ("default", {"cluster.precision": "bf16", "cluster.zero_stage": 2}),
        ("default", {"loss.reconstruction": "mse"}),
        ("default", {"model.diffusion": False, "cluster.zero_stage": 1, "cluster.offload": True}),
        ("large", {"loss.negatives": 2}),
        (
            "default",
            {"model.relations": False, "model.intervals": False, "model.name_words": False},
        ),
    ],
    ids=str,
)
def test_recipes_and_ablations_learn_and_their_models_load(store, tmp_path, config, changes):
    settings = tiny(changes, {"train.epochs": 4, "train.learning_rate": 0.01}, config=config)
    run = fit_here(DiffuTKGLearner, settings, store, tmp_path)
    first, *_, last = (epoch["losses"]["reconstruction"] for epoch in run.history())
    assert last < first
    assert evaluate(tmp_path)["test"] == run.metrics()["test"]


def test_the_report_stands_alone_and_keeps_text_as_text(one_worker, store):
    one_worker.pin(tiny(), "<script>alert(1)</script>", store)
    saved = SavedModel.find(one_worker.model)
    write_report(one_worker, saved, sections(saved.metrics))
    page = Path(one_worker.folder.url, "report.html").read_text()
    assert f"{one_worker.metrics()['baseline']['test']['mrr']:.4f}" in page
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert page.count("src=") == page.count('src="data:') == 2
    assert "synthetic." not in page
