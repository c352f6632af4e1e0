"""What Ray and DeepSpeed cost an epoch, and what a second worker gains.

python -m benchmarks.pipeline [DATA [key.path=value ...]]
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from tempfile import TemporaryDirectory

from benchmarks.bare import BareLoop, alone, stored
from cluster.connection import ray_cluster
from cluster.storage import Folder
from data_service.graph import TIME
from data_service.store import Store
from trainers import diffutkg
from trainers.diffutkg.learner import DiffuTKGLearner
from trainers.diffutkg.settings import DiffuTKGSettings


def bare_epoch(store: Store, changes: list[str]) -> tuple[float, int]:
    loop = BareLoop.of(DiffuTKGLearner, DiffuTKGSettings.load("default", changes), store)
    batches = loop.batches()
    return loop.rate(batches), sum(len(batch.rows) for batch in batches)


def with_little_to_evaluate(store: Store, folder: str) -> Store:
    """All of training, and the first time step of validation and of test."""
    graph = store.graph()
    times, layout = graph.facts[:, TIME], graph.layout
    kept = (times <= layout["valid_from"]) | (times == layout["test_from"])
    return Store.create(Folder.at(folder), replace(graph, facts=graph.facts[kept]))


def compare(store: Store, changes: list[str], runs: str) -> Iterator[str]:
    (before, queries), gigabytes = alone(bare_epoch, store, changes)
    yield f"| bare loop, {changes[-1]} | {before:,.0f} | | | {gigabytes:.1f} |"
    with ray_cluster():
        for workers in (1, 2):
            place = [f"cluster.workers={workers}", "cluster.cpus=1", "cluster.device=cpu"]
            run = f"{runs}/{workers}"
            metrics = diffutkg.train(data=store.folder.url, run=run, overrides=changes + place)
            spent, peak = metrics["seconds"], metrics["cluster"]["worker_peak_bytes"]
            speed = queries / spent["train"]
            yield (
                f"| {workers} × 1 core | {speed:,.0f} | {speed / before:.2f} "
                f"| {spent['waiting_for_data'] / spent['train']:.1%} | {peak / 1e9:.1f} |"
            )
            before = speed


def main(scratch: str, data: str = "ICEWS14", *given: str) -> None:
    store = with_little_to_evaluate(stored(data, "events", scratch), f"{scratch}/timed")
    changes = ["train.epochs=1", *given]
    lines = ["| | Queries/s | Ratio to the row above | Waiting for data | A worker's peak, GB |"]
    for joined in (1, 2):
        lines += compare(store, [*changes, f"train.joined_batches={joined}"], f"{scratch}/{joined}")
    print(*lines, sep="\n")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(temporary, *sys.argv[1:])
