"""Running the loop on a Ray cluster: one Ray Train run, fed by Ray Data."""

import logging
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray.train
import ray.train.torch
import torch
from ray.util.queue import Queue

from cluster.errors import InputError, RunError
from cluster.head import usable_cores
from cluster.ranks import Ranks
from cluster.shell import say
from cluster.sizing import live_nodes, size_workers, wait_for_room
from cluster.storage import STORAGE_VARIABLE
from data_service.shards import PlannedShards, read_store, worker_batches, worker_facts
from data_service.store import Store
from trainers.learner import Learner
from trainers.loop import Loop
from trainers.run_folder import RunFolder
from trainers.settings import RunSettings


def fit_on_cluster(
    learner: type[Learner[Any, Any]],
    settings: RunSettings,
    store: Store,
    run: RunFolder,
    launched: float,
) -> None:
    workers = size_workers(settings.cluster, live_nodes())
    wait_for_room(workers, settings.cluster.wait_seconds)
    _require_shared_storage(store, run)
    say(f"Starting {workers}, ZeRO stage {settings.cluster.zero_stage}.")
    shards = PlannedShards(learner.feeds(settings, store))
    logging.getLogger("ray.train").setLevel(logging.ERROR)

    with _messages_to_driver() as messages, tempfile.TemporaryDirectory() as scratch:

        def work() -> None:
            context = ray.train.get_context()
            ranks = Ranks(
                context.get_world_rank(), context.get_world_size(), ray.train.torch.get_device()
            )
            # A node may offer Ray more CPUs than it has; threads beyond the cores only collide.
            cores = usable_cores() // context.get_local_world_size()
            torch.set_num_threads(max(1, min(workers.cpus, cores)))
            tell: Callable[[Any], None] = messages.put if ranks.leads else lambda _: None
            try:
                local = learner(settings, store, worker_facts(), ranks)
                Loop(local, run, worker_batches, tell, launched).fit()
            except RunError as error:
                tell(error)  # All ranks meet it together, and a restart would meet it again.

        trainer = ray.train.torch.TorchTrainer(
            work,
            datasets=shards.datasets(read_store(store)),
            dataset_config=shards,
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers.count,
                use_gpu=workers.gpu,
                resources_per_worker=workers.resources,
            ),
            # Restarted workers resume from the run folder, so Ray Train's own folder is not kept.
            run_config=ray.train.RunConfig(
                name=run.folder.name,
                storage_path=scratch,
                failure_config=ray.train.FailureConfig(max_failures=settings.cluster.retries),
                worker_runtime_env={"env_vars": _worker_environment(workers.gpu)},
            ),
        )
        try:
            trainer.fit()
        except ray.train.TrainingFailedError as error:
            raise RunError(
                f"{error}\nThe same command resumes from the last checkpoint."
            ) from error


def _worker_environment(gpu: bool) -> dict[str, str]:
    if gpu:
        return {}
    return {
        "DS_ACCELERATOR": "cpu",  # Or DeepSpeed takes any GPU that it finds on the node.
        # Idle threads soon sleep. Spinning on, they would starve each other on a busy machine.
        "GOMP_SPINCOUNT": "10000",
        # glibc keeps freed tensors for the next step, instead of faulting their pages in again.
        "MALLOC_MMAP_THRESHOLD_": str(2**28),
        "MALLOC_TRIM_THRESHOLD_": str(2**30),
    }


def _require_shared_storage(store: Store, run: RunFolder) -> None:
    machines = {node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}
    for folder in (run.folder, store.folder):
        if len(machines) > 1 and folder.is_local and not _seen_everywhere(folder.url):
            raise InputError(
                f"{folder} is a path that not all {len(machines)} machines of the cluster can see. "
                f"Use object storage or a shared disk for --data, --run and {STORAGE_VARIABLE}."
            )


def _seen_everywhere(path: str) -> bool:
    import os

    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    exists = ray.remote(num_cpus=0)(lambda: os.path.isdir(path))  # noqa: PTH112
    places = [NodeAffinitySchedulingStrategy(n["NodeID"], False) for n in ray.nodes() if n["Alive"]]
    return all(ray.get([exists.options(scheduling_strategy=place).remote() for place in places]))


@contextmanager
def _messages_to_driver() -> Iterator[Queue]:
    """A queue whose lines are printed here as they come, and whose error is raised here."""
    here = ray.get_runtime_context().get_node_id()
    messages = Queue(actor_options={"num_cpus": 0, "label_selector": {"ray.io/node-id": here}})
    errors = []

    def relay() -> None:
        for message in iter(messages.get, None):
            if isinstance(message, RunError):
                errors.append(message)
            else:
                say(message)

    relaying = threading.Thread(target=relay, name="progress", daemon=True)
    relaying.start()
    try:
        yield messages
    finally:
        messages.put(None)
        relaying.join()
        messages.shutdown(force=True)
    if errors:
        raise errors[0]
