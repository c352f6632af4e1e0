"""A GPU's padded step, run on the CPU: it equals the exact step, and it compiles."""

import os
import subprocess
import sys
from dataclasses import is_dataclass

import pytest
import torch

from cluster.training.ranks import Ranks
from data_service.tensors.padding import Padding
from tests.support import NO_DROPOUT, ROOT, TINY, fit_here, losses_of, small_events, store_of
from tests.trainers import clkge
from trainers.clkge.training.learner import CLKGELearner
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.runs.naming import digest_of

SAMPLING = {"loss.negatives": 5, "prior.prospects": 3, "prior.recent_events": 151}


def forecaster(config, changes=()):
    settings = DiffuTKGSettings.load(config, TINY | NO_DROPOUT | dict(changes))
    return DiffuTKGLearner, settings, small_events(entities=200, a_day=60)


def embeddings(config, changes=()):
    return (
        CLKGELearner,
        clkge.small(dict(changes), config=config),
        clkge.graph_of(clkge.snapshots()),
    )


CASES = {
    "diffutkg default": forecaster("default", SAMPLING),
    "diffutkg best": forecaster("best", SAMPLING | {"prior.path_events": 301, "model.members": 2}),
    "diffutkg large": forecaster("large", SAMPLING),
    "diffutkg wide": forecaster("wide", {"model.name_words": False}),
    "diffutkg paper": forecaster("paper"),
    "clkge default": embeddings("default"),
    "clkge paper": embeddings("paper"),
    "clkge energy of rows": embeddings("paper", {"retention.drift": False}),
}


def last_stage(name, folder, fixed):
    """Its model, and the inputs of some of its steps, from the earliest time step to the latest."""
    kind, settings, graph = CASES[name]
    learner = kind(settings, store_of(graph, folder), Ranks())
    learner.padding, samplers, weights = Padding(fixed), kind.samplers(settings, learner.store), {}
    torch.manual_seed(0)
    for stage in range(len(samplers)):
        model = learner.build(stage, weights)
        for parameter in model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        weights = model.state_dict()
    batches = sorted(
        samplers[-1].batches_for_rank(graph.facts, 0, 1), key=lambda batch: batch.rows[0, 3]
    )
    return model, [learner.inputs(stage, batch) for batch in batches[:: len(batches) // 4]]


def losses_and_gradients(model, inputs, bf16=False):
    model.zero_grad()
    with torch.autocast("cpu", enabled=bf16):
        losses = model(inputs)
    sum(losses.values()).backward()
    return losses, {name: p.grad.to_dense() for name, p in model.named_parameters()}


@pytest.mark.parametrize("name", CASES)
def test_padding_changes_no_loss_and_no_gradient(name, tmp_path, monkeypatch):
    monkeypatch.setattr("trainers.diffutkg.features.time_step.BUSIEST", 20)
    model, exact = last_stage(name, tmp_path / "exact", fixed=False)
    _, padded = last_stage(name, tmp_path / "padded", fixed=True)
    for steps in zip(exact, padded, strict=True):
        assert len(steps[0].weights) < len(steps[1].weights)
        torch.testing.assert_close(*(losses_and_gradients(model, inputs) for inputs in steps))


@pytest.mark.parametrize(
    ("name", "bf16"),
    [("diffutkg default", False), ("diffutkg default", True), ("clkge default", True)],
)
def test_one_graph_serves_all_steps_of_a_bucket(name, bf16, tmp_path):
    model, steps = last_stage(name, tmp_path, fixed=True)
    expected = [losses_and_gradients(model, inputs, bf16) for inputs in steps]
    torch.compiler.reset()
    model.compile(fullgraph=True, dynamic=False, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        found = [losses_and_gradients(model, inputs, bf16) for inputs in steps]
    torch.testing.assert_close(found, expected, **{"rtol": 0.02, "atol": 0.002} if bf16 else {})


@pytest.mark.parametrize("name", ["diffutkg large", "clkge default"])
def test_a_gradient_outlives_the_inputs_that_a_cuda_graph_overwrites(name, tmp_path):
    def overwrite(value):
        if isinstance(value, torch.Tensor):
            value.zero_()
        elif is_dataclass(value) or isinstance(value, tuple | list):
            for part in vars(value).values() if is_dataclass(value) else value:
                overwrite(part)

    model, (*_, inputs) = last_stage(name, tmp_path, fixed=True)
    _, expected = losses_and_gradients(model, inputs)
    assert any(parameter.grad.is_sparse for parameter in model.parameters())
    overwrite(inputs)
    found = {name: parameter.grad.to_dense() for name, parameter in model.named_parameters()}
    torch.testing.assert_close(found, expected)


@pytest.mark.slow
def test_a_compiled_run_equals_a_plain_one(alone, tmp_path):
    store = store_of(clkge.graph_of(clkge.snapshots()[:2]), tmp_path / "store")
    # The kernels of the energy and of g take minutes to build. A test above traces those parts.
    changes = clkge.EVERYTHING | {"retention.energy": 0, "transfer.network": False}
    torch._dynamo.utils.counters.clear()
    plain, compiled = (
        fit_here(
            CLKGELearner, clkge.small(changes, {"cluster.compile": on}), store, tmp_path / str(on)
        )
        for on in ("auto", True)
    )
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] >= 3  # The probe, two snapshots.
    assert losses_of(compiled) == pytest.approx(losses_of(plain), rel=1e-3)


@pytest.mark.slow
def test_a_machine_without_a_compiler_still_trains(tmp_path):
    script = (
        "import pathlib, sys, torch\n"
        "from benchmarks.support.bare import stored\n"
        "from benchmarks.gpu import host, steps\n"
        "from cluster.common.settings import ClusterSettings\n"
        "from cluster.training.alone import only_worker\n"
        "changes = {'cluster.compile': True, 'model.width': 8, 'train.epochs': 2}\n"
        "store = stored('demo', 'snapshots', sys.argv[1])\n"
        "learner = steps.learner_on(torch.device('cpu'), 'clkge', 'default', store, changes)\n"
        "with only_worker(ClusterSettings(device='cpu')):\n"
        "    print(host.trains(learner, pathlib.Path(sys.argv[1], 'run')))"
    )
    bare = {"CXX": "absent", "PATH": "", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    printed = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path], env=os.environ | bare, cwd=ROOT, text=True
    )
    assert "The step is not compiled: " in printed
    assert "No working C++ compiler" in printed
    assert (tmp_path / "run/model").is_dir()


def test_compiling_is_no_part_of_a_runs_name():
    graph = small_events()
    settings = (
        DiffuTKGSettings.load("default", [f"cluster.compile={on}"]) for on in ("auto", "true")
    )
    assert len({digest_of(one, graph) for one in settings}) == 1
