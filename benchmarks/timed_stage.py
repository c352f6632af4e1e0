"""Prints how fast the product's own loop trains and ranks. against_release.py runs it."""

import json
import sys

from cluster.common.settings import ClusterSettings
from cluster.storage.folder import Folder
from cluster.training.alone import only_worker
from cluster.training.ranks import Ranks
from data_service.batching.streams import StageSize
from data_service.store.store import Store
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.runs.checkpoints import Checkpoint
from trainers.training.progress import Progress
from trainers.training.stage import Stage

STEPS = 80  # Of each of two short epochs. The first only warms up.


def main(url: str, *changes: str) -> None:
    settings, store = DiffuTKGSettings.load("default", changes), Store.find(Folder.at(url))
    assert store
    learner = DiffuTKGLearner(settings, store, Ranks())
    stream = learner.samplers(settings, store)[0].batches_for_rank(learner.facts, 0, 1)
    batches = [next(stream) for _ in range(2 * STEPS)]

    size = StageSize(sum(len(batch.rows) for batch in batches[STEPS:]), STEPS, epochs=2)
    stage = Stage(learner, Checkpoint(), size, Progress(lambda _: None, 0), lambda _: None)
    stage.train(learner.build(0, {}).eval(), lambda: iter(batches))
    first, last = stage.state.history
    ranked = 2 * len(learner.timeline.split(learner.facts, "valid"))
    speeds = {"training": last.queries_per_second, "ranking": ranked / last.seconds["valid"]}
    warming = first.seconds["train"] - last.seconds["train"]
    print(json.dumps({**speeds, "warming": warming}))


if __name__ == "__main__":
    url, threads, *changes = sys.argv[1:]
    with only_worker(ClusterSettings(device="cpu", cpus=int(threads))):
        main(url, *changes)
