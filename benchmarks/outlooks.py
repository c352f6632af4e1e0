"""How fast a run's outlook answers; or how good and how costly one is, without a forecaster.

python -m benchmarks.outlooks speed RUN
python -m benchmarks.outlooks alone DATA [KEY.PATH=VALUE ...]
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

from cluster.common.settings import ClusterSettings
from cluster.training.alone import only_worker
from data_service.store.store import Store
from trainers import diffutkg
from trainers.diffutkg.metrics import OutlookMetrics
from trainers.diffutkg.outlooks.learner import OutlookLearner
from trainers.diffutkg.outlooks.record import prepare_outlook
from trainers.diffutkg.results import outlook_sections
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.spec import SPEC
from trainers.output.terminal import print_sections
from trainers.training.companion import train_companion
from trainers.training.plan import plan_run

QUESTIONS, FILE_QUERIES = 50, 10_000


def print_times(name: str, calls: list[Callable[[], object]]) -> None:
    times = []
    for call in calls:
        wall, cpu = time.perf_counter(), time.process_time()
        call()
        times.append([time.perf_counter() - wall, time.process_time() - cpu])
    (wall, cpu), (_, worst) = 1000 * np.median(times, axis=0), 1000 * np.max(times, axis=0)
    print(f"{name:<34}{wall:8.1f} ms, CPU {cpu:8.1f} ms, at worst {worst:8.1f} ms")


def speed(run: str) -> None:
    model = diffutkg.load(run)
    graph = model.graph
    latest = graph.store.events_of(graph.store.parts[-1])[-FILE_QUERIES:]
    asked = [
        {"subject": graph.entities[s], "relation": graph.relations[r], "object": graph.entities[o]}
        for s, r, o, _ in np.random.default_rng(0).permutation(latest)
    ]

    def questions(*roles: str) -> list[Callable[[], object]]:
        chosen = ({role: one[role] for role in roles} for one in asked[:QUESTIONS])
        return [partial(model.outlook, **question) for question in chosen]

    print_times("the first answer", questions("subject", "object")[:1])
    print_times("a triple", questions("subject", "relation", "object"))
    print_times("a pair and its relations", questions("subject", "object"))
    print_times("a subject's objects", questions("subject"))
    print_times("… in one relation", questions("subject", "relation"))
    print_times("the watch list", [model.outlook] * 3)
    print_times("the watch list, just loaded", [diffutkg.load(run).outlook])
    print_times(f"a file of {len(asked):,} triples", [partial(model.outlook_many, asked)])


def alone(data: str, *changes: str) -> None:
    with TemporaryDirectory() as scratch, only_worker(ClusterSettings(device="cpu")) as ranks:
        plan = plan_run(SPEC, "default", changes, data, scratch)
        settings, folder = DiffuTKGSettings.of(plan.settings.flat()), plan.run.model
        store = Store.create(plan.run.own_store, plan.data)
        prepared = prepare_outlook(settings, store, folder, plan.origin, None)
        assert prepared, "The settings must enable the outlook."
        learner = OutlookLearner(settings, store, ranks, prepared, folder)
        import deepspeed  # noqa: F401 (a run has imported it by now, so that is not timed)

        record = train_companion(learner, folder, lambda _: None)
    scores = OutlookMetrics.model_validate(record.metrics["outlook"])
    print_sections(outlook_sections(scores), store.synthetic)
    print(f"{record.seconds['total']:.0f} s, CPU {record.seconds['cpu']:.0f} s")


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {"speed": speed, "alone": alone}
    commands[sys.argv[1]](*sys.argv[2:])
