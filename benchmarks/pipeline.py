"""What Ray and DeepSpeed cost, and what a second worker gains. Medians of three rounds.

One worker is compared with the bare loop, and two workers with one. Each has one core. Two bare
loops at once, which exchange nothing, show the most that the machine's second core can add.

    python -m benchmarks.pipeline [EVENTS SNAPSHOTS]
"""

import math
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.support.bare import ROUNDS, BareLoop, alone, rows_in
from benchmarks.support.clusters import ONE_CORE, cluster_of, timed_events, timed_snapshots
from data_service.store.store import Store
from trainers.training.launch import execute
from trainers.training.plan import plan_run
from trainers.training.spec import LearnerSpec

BARE_STEPS = 160  # Of a stage, spread over its epoch.


class Timing(NamedTuple):
    speed: float
    waiting: float
    gigabytes: float


def bare_speed(name: str, store: Store) -> tuple[float, int]:
    """Queries a second in an epoch of each stage, and how many queries that is."""
    spec = LearnerSpec.find(name)
    loop = BareLoop.of(
        spec.learner_class(), spec.settings.load("default", ["train.epochs=1"]), store
    )
    learner, queries, seconds = loop.learner, 0, 0.0
    for stage in range(len(learner.samplers(learner.settings, store))):
        if stage:
            loop = BareLoop(learner, learner.build(stage, loop.model.state_dict()), stage)
        batches = loop.batches()
        timed = batches[:: math.ceil(len(batches) / BARE_STEPS)]
        count = rows_in(batches) * learner.queries_per_row
        queries, seconds = queries + count, seconds + count / loop.rate(timed)
    return queries / seconds, queries


def one_round(name: str, store: Store, epochs: int, runs: str) -> Iterator[Timing]:
    (speed, queries), gigabytes = alone(bare_speed, name, store)
    yield Timing(speed, 0, gigabytes)
    with ThreadPoolExecutor(2) as pool:
        both = [pool.submit(alone, bare_speed, name, store) for _ in range(2)]
    yield Timing(sum(loop.result()[0][0] for loop in both), 0, gigabytes)
    with cluster_of(2):
        for workers in (1, 2):
            changes = ONE_CORE | {"cluster.workers": workers, "train.epochs": epochs}
            places = store.folder.url, f"{runs}/{name}-{workers}"
            plan = plan_run(LearnerSpec.find(name), "default", changes, *places)
            metrics = execute(replace(plan, with_companion=False))
            spent, peak = metrics["seconds"], metrics["cluster"]["worker_peak_bytes"]
            waiting = spent["waiting_for_data"] / spent["train"]
            yield Timing(epochs * queries / spent["train"], waiting, peak / 1e9)


def typical(timings: Sequence[Timing]) -> Timing:
    return Timing(*map(median, zip(*timings, strict=True)))


def row(name: str, timings: Sequence[Timing], against: Sequence[Timing]) -> str:
    speed, waiting, gigabytes = typical(timings)
    each = ", ".join(f"{timing.speed:.0f}" for timing in timings)
    ratio = speed / typical(against).speed
    return f"| {name} | {speed:,.0f} | {each} | {ratio:.2f} | {waiting:.1%} | {gigabytes:.1f} |"


def main(scratch: str, events: str = "ICEWS14", snapshots: str = "FACT") -> None:
    cases = {
        "diffutkg": (timed_events(events, scratch), 1),
        "clkge": (timed_snapshots(snapshots, scratch), 3),
    }
    print("| | Queries/s | In each round | Ratio | Waiting for data | Peak GB |")
    for name, case in cases.items():
        rounds = [list(one_round(name, *case, f"{scratch}/{turn}")) for turn in range(ROUNDS)]
        bare, two_bare, one, two = zip(*rounds, strict=True)
        print(row(f"{name}, bare loop", bare, bare))
        print(row("two bare loops", two_bare, bare))
        print(row("one worker", one, bare))
        print(row("two workers", two, one), flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(temporary, *sys.argv[1:])
