"""Helpers that several test modules use."""

import json
import os
import pickle
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from cluster.storage.folder import Folder
from data_service.core.graph import CHUNK_FACTS, event_graph
from data_service.store.store import Store
from trainers.config.recipes import flatten
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel
from trainers.training.plan import Plan
from trainers.training.spec import LearnerSpec

ROOT = Path(__file__).parent.parent
TINY = {
    "model": {"width": 16, "heads": 2, "feed_forward": 32, "history_length": 6},
    "prior": {"width": 8, "partners": 4, "recent_events": 40, "half_lives": [2, 14, 100]},
    "train": {"epochs": 2, "batch_size": 16},
}
NO_DROPOUT = {"model.dropout": 0, "model.entity_dropout": 0}
_ports = count(21000)


def unavailable(reason):
    (pytest.fail if os.environ.get("TIDEGRAPH_TEST_NO_SKIPS") else pytest.skip)(reason)


def free_port():
    """Below the range that the system hands out, so that nothing takes it before it is used."""
    for port in _ports:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)):
                return port
    raise AssertionError


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


def command(module, *arguments, expect=0, **options):
    """Run `python -m module` as a user would."""
    done = subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=280,
        **options,
    )
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def as_arguments(overrides):
    return [f"{key}={value}" for key, value in flatten(overrides).items()]


def small_events(seed=0, entities=12, relations=3, days=10, a_day=9):
    """A graph whose last four days are validation and test, two each."""
    chance = np.random.default_rng(seed)
    size = days * a_day
    columns = [chance.integers(0, n, size) for n in (entities, relations, entities)]
    events = np.column_stack([*columns, np.repeat(np.arange(days), a_day)])
    names = [f"{('Police', 'Court', 'Army')[n % 3]} (Land{n // 3})" for n in range(entities)]
    return event_graph(events, names, [f"does {n}" for n in range(relations)], days - 4, days - 2)


def store_of(graph, folder):
    return Store.create(Folder.at(folder), graph)


def sharded_store_of(graph, folder, shard_events):
    with (
        patch("data_service.store.writing.SHARD_EVENTS", shard_events),
        patch(
            "data_service.store.writing.CHUNK_FACTS",
            max(shard_events // 2, 1) if graph.kind == "snapshots" else CHUNK_FACTS,
        ),
    ):
        return store_of(graph, folder)


def write_benchmark(graph, folder):
    """The graph in the benchmark layout."""
    folder.mkdir(parents=True, exist_ok=True)
    split = np.digitize(graph.facts[:, 3], [graph.timeline.valid_from, graph.timeline.test_from])
    for number, name in enumerate(("train", "valid", "test")):
        np.savetxt(folder / f"{name}.txt", graph.facts[split == number], fmt="%d", delimiter="\t")
    for name, names in (("entity2id", graph.entities), ("relation2id", graph.relations)):
        (folder / f"{name}.txt").write_text("".join(f"{n}\t{i}\n" for i, n in enumerate(names)))
    return folder


def write_snapshots(snapshots, folder):
    for number, snapshot in enumerate(snapshots):
        (folder / str(number)).mkdir(parents=True)
        for part, triples in vars(snapshot).items():
            if triples:
                text = "".join("\t".join(triple) + "\n" for triple in triples)
                (folder / str(number) / f"{part}.txt").write_text(text)
    return folder


def flip_bit(file, bit):
    """Damage one file, and none of the hard links to it."""
    content = bytearray(file.read_bytes())
    content[bit // 8] ^= 1 << bit % 8
    file.unlink()
    file.write_bytes(content)


def stored_bytes(folder):
    return {file: file.stat().st_size for file in folder.rglob("*") if file.is_file()}


class Run(RunFolder):
    """A run folder, read as a user's script would."""

    def metrics(self):
        return self.folder.read_json("metrics.json")

    def history(self):
        return [json.loads(line) for line in self.folder.read("history.jsonl").splitlines()]


class Interrupted(Exception):
    pass


def fit_here(learner_type, settings, store, folder, stop_at=None, device="cpu"):
    """A whole run with the product's loop and engine, on the current process group.

    `stop_at` is the (stage, step) at which to break off.
    """
    import torch.distributed as dist

    run = Run(folder.folder if isinstance(folder, RunFolder) else Folder.at(folder))
    if dist.get_rank() == 0:
        run.pin(settings, "a test", store)
    plan = Plan(LearnerSpec("", store.kind, type(settings)), settings, store, run)
    with suppress(Interrupted):
        saved = fit_plan(plan, stop_at, device, learner_type)
        if dist.get_rank() == 0:
            run.show(saved)
    dist.barrier()
    return run


def fit_plan(plan, stop_at=None, device="cpu", learner_type=None):
    """In place of `launch.fit`, without Ray. At `stop_at` it raises `Interrupted`."""
    import torch
    import torch.distributed as dist

    from cluster.training.ranks import Ranks
    from trainers.training.loop import Loop

    ranks = Ranks(dist.get_rank(), dist.get_world_size(), torch.device(device))
    learner_type = learner_type or plan.spec.learner_class()
    loop = Loop.without_ray(plan, learner_type(plan.settings, plan.store, ranks))

    def batches(stage):
        for batch in loop.batches(stage):
            if (stage, batch.step) == stop_at:
                raise Interrupted
            yield batch

    replace(loop, batches=batches).fit()
    assert not stop_at, "the run ended before it could be interrupted"
    ranks.barrier()
    return SavedModel.find(plan.run.model)


def fit_on_ranks(count, jobs, scratch):
    """`fit_here(*job)` for each job, in turn, on `count` processes joined by gloo."""
    (scratch / "jobs").write_bytes(pickle.dumps(jobs))
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.support", str(scratch)],
            cwd=ROOT,
            env={**os.environ, "RANK": str(r), "LOCAL_RANK": str(r), "WORLD_SIZE": str(count)},
        )
        for r in range(count)
    ]
    try:
        wait_until(
            lambda: any(p.poll() for p in processes) or all(p.poll() == 0 for p in processes), 280
        )
        assert [process.poll() for process in processes] == [0] * count
    finally:
        for process in processes:
            process.kill()


def final_weights(run):
    return SavedModel.find(run.model).weights()


def losses_of(run):
    return [value for epoch in run.history() for value in epoch["losses"].values()]


if __name__ == "__main__":
    import torch

    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo",
        init_method=f"file://{sys.argv[1]}/rendezvous",
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
    )
    for job in pickle.loads(Path(sys.argv[1], "jobs").read_bytes()):
        fit_here(*job)
    torch.distributed.destroy_process_group()
