"""What Ray and DeepSpeed cost an epoch, and what a second worker gains. Medians of three rounds.

One worker is compared with the bare loop, and two workers with one.

python -m benchmarks.pipeline [DATA [key.path=value ...]]
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.support.bare import ROUNDS, BareLoop, alone, stored
from cluster.runtime.connection import ray_cluster
from cluster.storage.folder import Folder
from data_service.core.facts import TIME
from data_service.store.store import Store
from trainers import diffutkg
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner

CASES = [(1, 1), (2, 1), (1, 2), (2, 2)]  # Workers, and joined batches.


class Epoch(NamedTuple):
    speed: float
    waiting: float
    gigabytes: float


def bare_epoch(store: Store, changes: list[str]) -> tuple[float, int]:
    loop = BareLoop.of(DiffuTKGLearner, DiffuTKGSettings.load("default", changes), store)
    batches = loop.batches()
    return loop.rate(batches), sum(len(batch.rows) for batch in batches)


def with_little_to_evaluate(store: Store, folder: str) -> Store:
    """All of training, and the first time step of validation and of test."""
    graph = store.graph()
    times, timeline = graph.facts[:, TIME], graph.timeline
    kept = (times <= timeline.valid_from) | (times == timeline.test_from)
    return Store.create(Folder.at(folder), replace(graph, facts=graph.facts[kept]))


def one_round(store: Store, changes: list[str], runs: str) -> Iterator[Epoch]:
    (speed, queries), gigabytes = alone(bare_epoch, store, changes)
    yield Epoch(speed, 0, gigabytes)
    with ray_cluster():
        for workers, joined in CASES:
            case = [*changes, f"cluster.workers={workers}", f"train.joined_batches={joined}"]
            run = f"{runs}/{workers}-{joined}"
            metrics = diffutkg.train(data=store.folder.url, run=run, overrides=case)
            spent, peak = metrics["seconds"], metrics["cluster"]["worker_peak_bytes"]
            waiting = spent["waiting_for_data"] / spent["train"]
            yield Epoch(queries / spent["train"], waiting, peak / 1e9)


def typical(epochs: Sequence[Epoch]) -> Epoch:
    return Epoch(*map(median, zip(*epochs, strict=True)))


def row(name: str, epochs: Sequence[Epoch], against: Sequence[Epoch]) -> str:
    speed, waiting, gigabytes = typical(epochs)
    each = ", ".join(f"{epoch.speed:.0f}" for epoch in epochs)
    ratio = speed / typical(against).speed
    return f"| {name} | {speed:,.0f} | {each} | {ratio:.2f} | {waiting:.1%} | {gigabytes:.1f} |"


def main(scratch: str, data: str = "ICEWS14", *given: str) -> None:
    store = with_little_to_evaluate(stored(data, "events", scratch), f"{scratch}/timed")
    changes = ["train.epochs=1", *given, "cluster.cpus=1", "cluster.device=cpu"]
    rounds = [list(one_round(store, changes, f"{scratch}/{turn}")) for turn in range(ROUNDS)]
    bare, *on_ray = zip(*rounds, strict=True)
    found = dict(zip(CASES, on_ray, strict=True))
    print("| | Queries/s | In each round | Ratio | Waiting for data | Peak GB |")
    print(row("bare loop", bare, bare))
    for (workers, joined), epochs in found.items():
        against = found[1, joined] if workers > 1 else bare
        print(row(f"{workers} × 1 core, {joined} joined", epochs, against))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(temporary, *sys.argv[1:])
