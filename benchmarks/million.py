"""Memory while each learner runs on a million entities: alone, and on four workers under ZeRO 3.

The tables and the ranking decide that, so there are few facts and one epoch.

    python -m benchmarks.million [LEARNER ...]
"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.support.clusters import ONE_CORE, cluster_of
from benchmarks.support.generated import event_store
from benchmarks.support.measuring import measured
from trainers.training.launch import execute
from trainers.training.plan import plan_run
from trainers.training.spec import LearnerSpec

ENTITIES, HELD_OUT = 1_000_000, 32


def write_snapshot(folder: Path, number: int) -> None:
    """In the first, every entity is in one training fact. The second carries that model on."""
    chance = np.random.default_rng(number)
    ends = chance.permutation(ENTITIES).reshape(2, -1)[:, : 10_000 if number else None]
    folder /= str(number)
    held_out = chance.integers(ENTITIES, size=(2, 2, HELD_OUT))
    folder.mkdir(parents=True)
    for name, (heads, tails) in zip(("train", "valid", "test"), (ends, *held_out), strict=True):
        facts = np.column_stack([heads, chance.integers(100, size=len(heads)), tails])
        np.savetxt(folder / f"{name}.txt", facts, fmt="e%d\tr%d\te%d")


def train(learner: str, data: str, workers: int) -> None:
    changes = ONE_CORE | {"train.epochs": 1, "cluster.workers": workers}
    changes["cluster.zero_stage"] = 3 if workers > 1 else 0
    with cluster_of(workers):
        plan = plan_run(LearnerSpec.find(learner), "large", changes, data, f"{data}-{workers}")
        print(json.dumps(execute(replace(plan, with_companion=False))))


def main(scratch: Path, learners: list[str]) -> None:
    event_store(scratch / "diffutkg", ENTITIES, [250] * 40 + [HELD_OUT] * 2)
    for number in range(2):
        write_snapshot(scratch / "clkge", number)
    for learner in learners:
        peaks = []
        for workers in (1, 4):
            arguments = learner, str(scratch / learner), workers
            call = f"from benchmarks.million import train; train{arguments!r}"
            metrics = measured(f"{learner}, cluster.workers={workers}", "-c", call)
            peaks.append(metrics["cluster"]["worker_peak_bytes"] / 1e9)
        lone, busiest = peaks
        print(f"  The largest worker: {lone:.2f} and {busiest:.2f} GB, {busiest / lone:.0%}")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary), sys.argv[1:] or ["diffutkg", "clkge"])
