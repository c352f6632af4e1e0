"""What Ray and DeepSpeed cost an epoch, and what a second worker gains.

python -m benchmarks.pipeline [DATA [key.path=value ...]]
"""

import sys
from tempfile import TemporaryDirectory

from benchmarks.bare import BareLoop, alone, stored
from cluster.connection import ray_cluster
from data_service.store import Store
from trainers import diffutkg
from trainers.diffutkg.learner import DiffuTKGLearner
from trainers.diffutkg.settings import DiffuTKGSettings


def bare_epoch(store: Store, changes: list[str]) -> tuple[float, int]:
    loop = BareLoop.of(DiffuTKGLearner, DiffuTKGSettings.load("default", changes), store)
    batches = loop.batches()
    return loop.rate(batches), sum(len(batch.rows) for batch in batches)


def main(scratch: str, data: str = "ICEWS14", *given: str) -> None:
    store, changes = stored(data, "events", scratch), ["train.epochs=1", *given]
    (bare, queries), gigabytes = alone(bare_epoch, store, changes)
    lines = [f"| bare loop | {bare:,.0f} | | | {gigabytes:.1f} |"]
    with ray_cluster():
        before = bare
        for workers in (1, 2):
            place = [f"cluster.workers={workers}", "cluster.cpus=1", "cluster.device=cpu"]
            run = f"{scratch}/{workers}"
            metrics = diffutkg.train(data=store.folder.url, run=run, overrides=changes + place)
            spent, peak = metrics["seconds"], metrics["cluster"]["worker_peak_bytes"]
            speed = queries / spent["train"]
            lines.append(
                f"| {workers} × 1 core | {speed:,.0f} | {speed / before:.2f} "
                f"| {spent['waiting_for_data'] / spent['train']:.1%} | {peak / 1e9:.1f} |"
            )
            before = speed
    print("| | Queries/s | Ratio to the row above | Waiting for data | A worker's peak, GB |")
    print(*lines, sep="\n")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(temporary, *sys.argv[1:])
