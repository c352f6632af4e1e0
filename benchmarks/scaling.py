"""The bytes that a step exchanges and, as an estimate, where more workers stop paying.

A worker's time is measured here, on its part of the global batch. The exchange is computed from
the gradients' size: a ring all-reduce of dense ones, and an all-gather of sparse ones.
The gains are in rows a second. With a batch for each worker, they come with fewer steps.

    python -m benchmarks.scaling [EVENTS SNAPSHOTS]
"""

import sys
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.support.bare import BareLoop, alone, rate, rows_in, stored
from data_service.store.store import Store
from trainers.clkge.settings import CLKGESettings
from trainers.clkge.training.learner import CLKGELearner
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.training.learner import Learner

WORKERS, STEPS = (1, 2, 4, 8, 16, 32), 20
BYTES_A_SECOND = 10e9 / 8
WORTH_IT = 1.2  # The least gain for which to double the workers.


def step_costs(
    kind: type[Learner[Any, Any]], settings: Any, store: Store, joining: bool
) -> tuple[dict[int, tuple[float, float]], int, float]:
    """A step's rows and seconds, by the number of workers; its dense and its sparse bytes."""
    loop, times, sparse = BareLoop.of(kind, settings, store), {}, []
    for workers in WORKERS:
        # Of joined batches, the first rank has the largest.
        batches = loop.batches(STEPS, workers, joined=workers if joining else 1)
        seconds = rows_in(batches) / rate(loop.step, batches) / len(batches)
        times[workers] = mean(len(batch.whole) for batch in batches), seconds
    for batch in loop.batches(STEPS):
        loop.step(batch)
        gradients = [p.grad for p in loop.model.parameters() if p.grad is not None]
        rows = [gradient.coalesce() for gradient in gradients if gradient.is_sparse]
        sparse.append(sum(some.values().nbytes + some.indices().nbytes for some in rows))
    return times, sum(g.nbytes for g in gradients if not g.is_sparse), mean(sparse)


def main(scratch: str, events: str = "ICEWS14", snapshots: str = "FACT") -> None:
    print(f"| | Dense MB | Sparse MB | Throughput on {WORKERS[1:]} workers | Stops at |")
    forecaster = DiffuTKGLearner, DiffuTKGSettings.load(), stored(events, "events", scratch)
    continual = CLKGELearner, CLKGESettings.load(), stored(snapshots, "snapshots", scratch)
    for name, case in {
        "DiffuTKG": (*forecaster, False),
        "… a batch for each worker": (*forecaster, True),
        "CLKGE": (*continual, False),
    }.items():
        (times, dense, sparse), _ = alone(step_costs, *case)
        steps = {  # Seconds a row.
            n: (seconds + (n - 1) * (2 * dense / n + sparse) / BYTES_A_SECOND) / rows
            for n, (rows, seconds) in times.items()
        }
        gains = ", ".join(f"{steps[1] / steps[n]:.1f}" for n in WORKERS[1:])
        last = next((n for n in WORKERS[:-1] if steps[n] < WORTH_IT * steps[2 * n]), WORKERS[-1])
        print(f"| {name} | {dense / 1e6:.1f} | {sparse / 1e6:.1f} | {gains} | {last} |")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(temporary, *sys.argv[1:])
