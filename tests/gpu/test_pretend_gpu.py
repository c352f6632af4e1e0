"""The whole loop, with real DeepSpeed engines, on a device that has a GPU's rules."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest

from cluster.storage.folder import Folder
from tests.gpu.lifecycle import Case
from tests.support import ROOT, command, wait_until
from trainers.runs.saved_model import SavedModel

pytestmark = pytest.mark.timeout(900)
WITH_OUTLOOK = {"outlook.enabled": True, "outlook.epochs": 1}
CASES = {  # By the number of ranks.
    1: [
        Case("diffutkg", "default", "fp32", changes=WITH_OUTLOOK),
        Case("diffutkg", "default", "bf16"),
        Case(
            "diffutkg", "default", "bf16", 2, offload=True, changes={"loss.reconstruction": "mse"}
        ),
        Case("diffutkg", "paper", "bf16", 1, changes={"inference.steps": 2}),
        Case("diffutkg", "wide", "fp32", 3),
        Case("diffutkg", "best", "bf16", changes={"prior.path_events": 80, "model.members": 2}),
        Case("diffutkg", "default", "fp32", 1, shard_events=12),
        Case("diffutkg", "large", "fp32", changes={"train.accumulation": 2}),
        Case("clkge", "default", "fp32"),
        Case("clkge", "default", "bf16"),
        Case("clkge", "default", "bf16", 3, offload=True),
        Case("clkge", "paper", "bf16"),
        Case("clkge", "replay", "fp32", 2, changes={"model.scorer": "rotate"}),
    ],
    2: [
        Case("diffutkg", "default", "fp32", changes=WITH_OUTLOOK),
        Case("diffutkg", "paper", "fp32", 2),
        Case("diffutkg", "paper", "bf16", 3),
        Case("diffutkg", "large", "fp32"),
        Case("clkge", "default", "fp32"),
        Case("clkge", "default", "bf16"),
        Case("clkge", "paper", "fp32", 1, offload=True),
    ],
}
EVERY_CASE = [
    pytest.param(ranks, case, id=f"{ranks}-{case}") for ranks in CASES for case in CASES[ranks]
]


@pytest.fixture(scope="module")
def pretended(tmp_path_factory):
    """By the number of ranks: the folder of the runs, and what the first rank has recorded."""
    folders, processes = {ranks: tmp_path_factory.mktemp("ranks") for ranks in CASES}, []
    for ranks, folder in folders.items():
        (folder / "cases").write_bytes(pickle.dumps(CASES[ranks]))
        for rank in range(ranks):
            arguments = "-m", "tests.gpu.pretend_rank", folder, str(rank), str(ranks)
            processes.append(subprocess.Popen([sys.executable, *arguments], cwd=ROOT))
    try:
        wait_until(
            lambda: any(p.poll() for p in processes) or all(p.poll() == 0 for p in processes), 840
        )
        assert [process.poll() for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
    return {
        n: (folder, json.loads((folder / "0.json").read_text())) for n, folder in folders.items()
    }


def losses_until_updated(folder, left_out):
    saved = SavedModel.find(Folder.at(folder / "run/model"))
    assert (saved.version, len(saved.manifest.results)) == (2, 2)
    return [epoch.loss - epoch.losses.get(left_out, 0) for epoch in saved.manifest.history]


@pytest.mark.parametrize(("ranks", "case"), EVERY_CASE)
def test_a_run_is_trained_resumed_and_updated_as_on_a_cpu(alone, pretended, tmp_path, ranks, case):
    folder, recorded = pretended[ranks]
    assert isinstance(recorded[str(case)], list), recorded[str(case)]
    replace(case, precision="fp32", zero_stage=0, offload=False).live(tmp_path, "cpu")
    is_bf16 = case.precision == "bf16"
    # The energy model plays against the rows, which magnifies bf16's rounding in its own loss.
    left_out = "energy_model" if is_bf16 else None
    found, expected = (losses_until_updated(at, left_out) for at in (folder / str(case), tmp_path))
    assert found == pytest.approx(expected, rel=5e-2 if is_bf16 else 1e-3)
    assert not is_bf16 or found != pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("ranks", "case"), [p for p in EVERY_CASE if not p.values[1].zero_stage])
def test_a_step_waits_only_to_exchange_sparse_rows(pretended, ranks, case):
    waits = pretended[ranks][1][str(case)]
    is_sparse = case.recipe == {"diffutkg": "large", "clkge": "default"}[case.learner]
    assert len(waits) > 6
    assert {len(step) for step in waits} == {int(ranks > 1 and is_sparse)}, waits


def test_planted_faults_are_caught(pretended):
    found = pretended[1][1]["planted"]
    assert found.pop("none") == []
    expected = {
        "cpu tensor": "tensors of the CPU and the GPU meet",
        "another device": "is not this worker's device",
        "cpu generator": "a CPU's generator",
        "cpu collective": "NCCL takes no CPU tensor",
        "item": "_local_scalar_dense",
        "mask": "indexing by a mask",
        "copy": "a blocking copy",
    }
    for fault, cause in expected.items():
        assert cause in str(found[fault])
        assert "at pretend_rank.py:" in str(found[fault])


def test_no_lookup_depends_on_the_order_in_which_a_gpu_adds(pretended):
    plain_sum_changes, lookups_change = pretended[1][1]["order"]
    assert (plain_sum_changes, lookups_change) == (True, False)


@pytest.mark.slow
def test_the_command_counts_no_wait_no_graph_break_and_few_shapes():
    done = command("benchmarks.gpu", "--device", "pretend", "--json", cwd=ROOT)
    steps = json.loads(done.stdout)["steps"]
    assert steps.keys() == {f"{a} {b}" for a in ("diffutkg", "clkge") for b in ("default", "paper")}
    for counts in steps.values():
        assert (counts["waits"], counts["graph_breaks"]) == (0, 0)
        assert 1 <= counts["shapes"] <= 8 < counts["operations"]
