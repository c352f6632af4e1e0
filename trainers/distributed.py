"""Running the loop on a Ray cluster: one Ray Train run, fed by Ray Data."""

import tempfile
from collections.abc import Callable
from typing import Any

import ray.train
import ray.train.torch
import torch

from cluster.errors import RunError
from cluster.head import usable_cores
from cluster.ranks import Ranks
from cluster.shell import say
from cluster.sizing import live_nodes, require_shared, size_workers, wait_for_room
from cluster.supervision import STARTED, failure_config, fit_to_end, messages_to_driver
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
    require_shared([run.folder, store.folder])
    say(f"Starting {workers}, ZeRO stage {settings.cluster.zero_stage}.")
    shards = PlannedShards(store, learner.feeds(settings, store))

    with messages_to_driver() as messages, tempfile.TemporaryDirectory() as scratch:

        def work() -> None:
            # A softmax's tail underflows, and CPUs multiply denormal numbers many times slower.
            torch.set_flush_denormal(True)
            context = ray.train.get_context()
            ranks = Ranks(
                context.get_world_rank(), context.get_world_size(), ray.train.torch.get_device()
            )
            # A node may offer Ray more CPUs than it has; threads beyond the cores only collide.
            cores = usable_cores() // context.get_local_world_size()
            torch.set_num_threads(max(1, min(workers.cpus, cores)))
            tell: Callable[[Any], None] = messages.put if ranks.leads else lambda _: None
            tell(STARTED)
            try:
                local = learner(settings, store, worker_facts(store), ranks)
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
                failure_config=failure_config(settings.cluster),
                worker_runtime_env={"env_vars": _worker_environment(workers.gpu)},
            ),
        )
        fit_to_end(trainer)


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
