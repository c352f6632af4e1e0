"""What a step costs each of 1, 2, 4 and 8 workers, and from that an estimate for many GPUs.

The workers really run, on Ray. A machine with fewer cores cannot time them, so this counts the
busiest one's CPU seconds, and the bytes that go over the loopback interface. Run it where nothing
else uses that interface, such as in a network namespace.

    python -m benchmarks.scaling [EVENTS SNAPSHOTS]
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import psutil

from benchmarks.support.clusters import (
    ONE_CORE,
    cluster_of,
    seconds_of,
    timed_events,
    timed_snapshots,
)
from benchmarks.support.generated import ACTORS, event_store
from benchmarks.support.measuring import seconds
from cluster.training.ranks import Ranks
from data_service.batching.batches import Batch
from data_service.store.store import Store
from data_service.store.writing import SHARD_EVENTS
from trainers.clkge.training.learner import CLKGELearner
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.training.launch import execute
from trainers.training.learner import Learner
from trainers.training.plan import plan_run
from trainers.training.spec import LearnerSpec

WORKERS = (1, 2, 4, 8)

# The estimate's assumptions.
GPUS = (1, 8, 32, 128)
ARCHIVE_EVENTS = 1e9
BYTES_A_SECOND = 100e9 / 8
SECONDS_AN_OPERATION = 10e-6  # A step is bound by its launches, which `benchmarks.gpu` counts.
OPERATIONS = {"diffutkg": 1737, "clkge": 313}
EVENTS_A_BATCH = 256


class _CountingBytes(Learner[Any, Any]):
    """Adds to the metrics the bytes that a worker sends in a typical step of the last stage."""

    def build(self, stage: int, carried: Any) -> Any:
        self._sent: dict[int, int] = {}
        return super().build(stage, carried)  # type: ignore[safe-super]

    def inputs(self, stage: int, batch: Batch) -> Any:
        if self.ranks.is_main and batch.step % 4 == 0:
            self._sent[batch.step] = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        return super().inputs(stage, batch)  # type: ignore[safe-super]

    def metrics(self, results: Any) -> Any:
        by_step = np.diff(list(self._sent.values()) or [0, 0]) / 4 / self.ranks.count
        metrics = super().metrics(results)
        return metrics.model_validate(metrics.as_json() | {"step_bytes": float(np.median(by_step))})


class CountingDiffuTKG(_CountingBytes, DiffuTKGLearner):
    pass


class CountingCLKGE(_CountingBytes, CLKGELearner):
    pass


class Cost(NamedTuple):
    cpu_seconds: float
    """Of the busiest worker, for an epoch."""
    step_bytes: float


def measure(name: str, store: Store, epochs: int, workers: int, scratch: str) -> Cost:
    counting = {"diffutkg": "CountingDiffuTKG", "clkge": "CountingCLKGE"}[name]
    spec = replace(LearnerSpec.find(name), learner=f"benchmarks.scaling:{counting}")
    changes = ONE_CORE | {"cluster.workers": workers, "train.epochs": epochs}
    run = f"{scratch}/{name}-{workers}"
    plan = plan_run(spec, "default", changes, store.folder.url, run)
    metrics = execute(replace(plan, with_companion=False))
    stages = store.snapshots.count if store.kind == "snapshots" else 1
    return Cost(seconds_of(run, "train_cpu") / epochs / stages, metrics["step_bytes"])


def seconds_to_open_a_shard(scratch: str) -> float:
    """One core's time to read and index the last full shard of five million generated events."""
    store = event_store(Path(scratch, "shards"), ACTORS, [100_000] * 50)
    histories = DiffuTKGLearner(DiffuTKGSettings.load(), store, Ranks()).histories
    histories.shards.build()
    return seconds(lambda: histories.at(store.parts[-2].first))


def archive_hours(name: str, costs: dict[int, Cost], gpus: int, shard_seconds: float) -> float:
    """An epoch's time. All workers visit the same shard, so opening it does not get faster."""
    workers = min(gpus, max(WORKERS))
    overhead = workers * costs[workers].cpu_seconds / costs[1].cpu_seconds
    # A worker sends (N - 1) / N of what it would with infinitely many.
    sent = costs[workers].step_bytes * (1 - 1 / gpus) / (1 - 1 / workers) if gpus > 1 else 0
    step = overhead * OPERATIONS[name] * SECONDS_AN_OPERATION + sent / BYTES_A_SECOND
    steps = ARCHIVE_EVENTS / EVENTS_A_BATCH / gpus
    return (steps * step + ARCHIVE_EVENTS / SHARD_EVENTS * shard_seconds) / 3600


def main(scratch: str, events: str = "ICEWS14", snapshots: str = "FACT") -> None:
    cases = {
        "diffutkg": (timed_events(events, scratch), 1),
        "clkge": (timed_snapshots(snapshots, scratch), 2),
    }
    costs: dict[str, dict[int, Cost]] = {name: {} for name in cases}
    print(
        "| | Workers | CPU seconds of an epoch | Times 1 ÷ N of one worker's | MB sent in a step |"
    )
    with cluster_of(max(WORKERS)):
        for name, (store, epochs) in cases.items():
            for workers in WORKERS:
                cost = costs[name][workers] = measure(name, store, epochs, workers, scratch)
                ratio = workers * cost.cpu_seconds / costs[name][1].cpu_seconds
                figures = f"{cost.cpu_seconds:.2f} | {ratio:.2f} | {cost.step_bytes / 1e6:.1f}"
                print(f"| {name} | {workers} | {figures} |", flush=True)

    opening = seconds_to_open_a_shard(scratch)
    print(f"Opening a shard of events takes {opening:.1f} s.")
    print(f"| Estimated hours for an epoch of {ARCHIVE_EVENTS:,.0f} events | On {GPUS} GPUs |")
    for name, shard_seconds in (("diffutkg", opening), ("diffutkg", 0), ("clkge", 0)):
        hours = (archive_hours(name, costs[name], gpus, shard_seconds) for gpus in GPUS)
        label = f"{name}, {'with' if shard_seconds else 'without'} opening shards"
        print(f"| {label} | {' | '.join(f'{value:.2f}' for value in hours)} |")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(temporary, *sys.argv[1:])
