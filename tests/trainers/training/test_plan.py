"""From a request to a plan, and from a plan to a run folder, with the workers in this process."""

import os
from dataclasses import replace

import pytest
import torch

from cluster.common.errors import InputError, RunError
from cluster.training.engine import Engine
from data_service import ingest
from tests.data_service.feeds import write
from tests.examples.popularity import SPEC
from trainers.training.launch import FEW_FACTS, execute, without_cluster_if_small
from trainers.training.plan import plan_run


@pytest.fixture
def add_days(tmp_path):
    def add(days):
        rows = [[f"e{day % 3}", "meets", f"e{day % 4}", f"2025-01-{day:02d}"] for day in days]
        header = ["subject", "relation", "object", "time"]
        ingest(write(tmp_path / f"{days[0]}.tsv", [header, *rows]), tmp_path / "store")

    add(range(1, 21))
    return add


@pytest.fixture
def plan(add_days, tmp_path):
    def planned(run, **changes):
        changes = {"cluster": {"workers": 0}} | changes
        return plan_run(SPEC, "default", changes, tmp_path / "store", run)

    return planned


def test_a_run_stays_with_the_version_of_the_store_that_it_began_on(plan, add_days, tmp_path):
    first = execute(plan(tmp_path / "run"))
    add_days(range(21, 31))
    assert plan(tmp_path / "run").origin.version == 1
    assert execute(plan(tmp_path / "run")) == first
    assert plan(tmp_path / "other").origin.version == 2


def test_the_default_folder_follows_what_decides_the_result(plan, add_days):
    usual = plan(None).run
    assert plan(None, cluster={"workers": 3}).run == usual
    assert plan(None, seed=1).run != usual
    add_days([21])
    assert plan(None).run != usual


def test_a_views_facts_are_written_once(plan, tmp_path):
    execute(plan(tmp_path / "run"))
    (file,) = (tmp_path / "run/data/facts").iterdir()
    assert file.samefile(tmp_path / "run/model/facts" / file.name)


def test_a_plan_can_leave_the_test_set_alone(plan, tmp_path):
    assert execute(plan(tmp_path / "tested"))["test"]["queries"] == 2
    assert execute(replace(plan(tmp_path / "trial"), skip_test=True))["test"] is None


def test_each_step_takes_the_schedules_rate_at_its_middle(plan, tmp_path, monkeypatch):
    rates, step = [], Engine.step

    def recording(engine, inputs, rate):
        rates.append(rate)
        return step(engine, inputs, rate)

    monkeypatch.setattr(Engine, "step", recording)
    train = {"epochs": 5, "patience": 5, "learning_rate": 0.6, "schedule": "hold_then_fall"}
    execute(plan(tmp_path / "run", train=train))
    assert rates == pytest.approx([0.6, 0.6, 0.5, 0.3, 0.1])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda *_: 1 / 0, r"Training failed in <lambda> \(test_plan.py:\d+\) with ZeroDivision"),
        (lambda *_: torch.zeros(2**55), "Training ran out of memory .* train.accumulation"),
    ],
)
def test_a_failure_without_workers_is_one_message(plan, tmp_path, monkeypatch, fault, message):
    with monkeypatch.context() as patch, pytest.raises(RunError, match=message):
        patch.setattr(Engine, "step", fault)
        execute(plan(tmp_path / "run"))
    assert execute(plan(tmp_path / "run"))["model_version"] == 1


def test_training_without_workers_leaves_the_process_as_it_was(plan, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    monkeypatch.delenv("DS_ACCELERATOR")
    random_state, threads = torch.get_rng_state(), torch.get_num_threads()
    execute(plan(tmp_path / "run", cluster={"workers": 0, "cpus": threads % 2 + 1}))
    assert not {"LOCAL_RANK", "DS_ACCELERATOR"} & os.environ.keys()
    assert torch.equal(torch.get_rng_state(), random_state)
    assert (torch.get_num_threads(), capsys.readouterr().out) == (threads, "")


@pytest.mark.skipif(torch.cuda.is_available(), reason="This machine has a GPU.")
def test_a_gpu_never_falls_back_without_workers(plan, tmp_path):
    with pytest.raises(InputError, match="no GPU"):
        execute(plan(tmp_path / "run", cluster={"workers": 0, "device": "gpu"}))


def test_only_few_facts_without_a_cluster_or_a_wish_go_without_workers(plan, monkeypatch):
    def workers(wish, facts):
        placed = without_cluster_if_small(plan(None, cluster={"workers": wish}), facts)
        return placed.settings.cluster.workers

    assert workers("auto", FEW_FACTS) == 0
    assert (workers("auto", FEW_FACTS + 1), workers(1, 5)) == ("auto", 1)
    monkeypatch.setenv("RAY_ADDRESS", "local")
    assert workers("auto", 5) == "auto"
