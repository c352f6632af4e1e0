"""What Ray and DeepSpeed cost an epoch, and what a second worker gains.

python -m benchmarks.pipeline [DATA [key.path=value ...]]
"""

import sys
from dataclasses import replace
from itertools import product
from tempfile import TemporaryDirectory

from benchmarks.bare import BareLoop, alone, stored
from cluster.connection import ray_cluster
from cluster.storage import Folder
from data_service.graph import TIME
from data_service.store import Store
from trainers import diffutkg
from trainers.diffutkg.learner import DiffuTKGLearner
from trainers.diffutkg.settings import DiffuTKGSettings

ONE_CORE = ["cluster.cpus=1", "cluster.device=cpu"]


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


def main(scratch: str, data: str = "ICEWS14", *given: str) -> None:
    store = with_little_to_evaluate(stored(data, "events", scratch), f"{scratch}/timed")
    changes = ["train.epochs=1", *given]
    (bare, queries), gigabytes = alone(bare_epoch, store, changes)
    lines = [f"| bare loop | {bare:,.0f} | | | {gigabytes:.1f} |"]
    with ray_cluster():
        for joined, workers in product((1, 2), (1, 2)):
            own = [f"train.joined_batches={joined}", f"cluster.workers={workers}", *ONE_CORE]
            run = f"{scratch}/{joined}-{workers}"
            metrics = diffutkg.train(data=store.folder.url, run=run, overrides=changes + own)
            spent, peak = metrics["seconds"], metrics["cluster"]["worker_peak_bytes"]
            speed = queries / spent["train"]
            if workers == 1:
                against, one_worker = bare, speed
            else:
                against = one_worker
            lines.append(
                f"| {workers} × 1 core, joining {joined} | {speed:,.0f} | {speed / against:.2f} "
                f"| {spent['waiting_for_data'] / spent['train']:.1%} | {peak / 1e9:.1f} |"
            )
    print(
        "| | Queries/s | Ratio: one to bare, two to one | Waiting for data | A worker's peak, GB |"
    )
    print(*lines, sep="\n")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(temporary, *sys.argv[1:])
