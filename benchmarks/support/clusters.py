"""Short runs of both learners on one-core workers, for comparing numbers of workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from benchmarks.support.bare import stored
from cluster.runtime import connection
from cluster.storage.folder import Folder
from data_service.core.facts import TIME
from data_service.core.growth import ROLE, SNAPSHOT, TRAIN
from data_service.core.layouts import SnapshotSizes
from data_service.store.store import Store
from trainers.runs.saved_model import SavedModel

ONE_CORE = {"cluster.cpus": 1, "cluster.device": "cpu"}
HELD_OUT_SHARE = 0.01


@contextmanager
def cluster_of(cpus: int) -> Iterator[None]:
    """An embedded cluster that offers so many CPUs, whether or not the machine has them."""
    embedded = connection.environment({"RAY_ADDRESS": "local"})
    with embedded, patch.object(connection, "usable_cores", lambda: cpus), connection.ray_cluster():
        yield


def timed_events(data: str, scratch: str) -> Store:
    """All of training, and the first time step of validation and of test."""
    graph = stored(data, "events", scratch).graph()
    times, timeline = graph.facts[:, TIME], graph.timeline
    kept = (times <= timeline.valid_from) | (times == timeline.test_from)
    return Store.create(
        Folder.at(scratch) / "timed-events", replace(graph, facts=graph.facts[kept])
    )


def timed_snapshots(data: str, scratch: str) -> Store:
    """The training facts of two snapshots, since the second has every loss, and a few others."""
    graph = stored(data, "snapshots", scratch).graph()
    facts, sizes = graph.facts[graph.facts[:, SNAPSHOT] < 2], graph.snapshots
    is_drawn = np.random.default_rng(0).random(len(facts)) < HELD_OUT_SHARE
    graph = replace(
        graph,
        facts=facts[(facts[:, ROLE] == TRAIN) | is_drawn],
        entities=graph.entities[: sizes.entities[1]],
        relations=graph.relations[: sizes.relations[1]],
        layout=SnapshotSizes(entities=sizes.entities[:2], relations=sizes.relations[:2]),
    )
    return Store.create(Folder.at(scratch) / "timed-snapshots", graph)


def seconds_of(run: str, part: str) -> float:
    """Summed over the epochs of a finished run."""
    saved = SavedModel.find(Folder.at(run) / "model")
    assert saved
    return sum(epoch.seconds[part] for epoch in saved.manifest.history)
