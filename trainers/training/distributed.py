"""Running the loop on a Ray cluster: a Ray Train run fed by Ray Data, and again if it is lost."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import ray.train
import ray.train.torch
import torch

from cluster.common.errors import RunError
from cluster.common.memory import CPU_ENVIRONMENT
from cluster.common.shell import say
from cluster.runtime.head import usable_cores
from cluster.runtime.sizing import Reservation, Workers, find_room, require_shared
from cluster.training.mailbox import Mailbox
from cluster.training.ranks import Ranks
from cluster.training.supervision import RESUME, Supervisor, WorkerLostError, supervised
from data_service.batching.shards import PlannedShards, read_store, worker_batches, worker_facts
from data_service.store.store import Store
from trainers.config.settings import RunSettings
from trainers.runs.run_folder import RunFolder
from trainers.training.gauges import gauges
from trainers.training.learner import Learner
from trainers.training.loop import Loop


@dataclass(frozen=True)
class Job:
    learner: type[Learner[Any, Any]]
    settings: RunSettings
    store: Store
    run: RunFolder
    launched: float

    def fit(self, watch: Callable[[Any], None]) -> None:
        """`watch` gets the workers' Reservation, Status and Milestone messages."""
        cluster, workers = self.settings.cluster, None
        require_shared([self.run.folder, self.store.folder])
        with gauges(self.run.folder.name, self.settings.learner, watch) as watch_and_export:
            for failures in count():
                # Sized again each time: a node may be gone for good.
                workers = find_room(cluster, workers)
                say(f"Starting {workers}, ZeRO stage {cluster.zero_stage}.")
                try:
                    self._attempt(workers, watch_and_export)
                    return
                except WorkerLostError as error:
                    if failures == cluster.retries:
                        tried = f"It was tried {failures + 1} times; cluster.retries allows more."
                        raise RunError(f"{error}\n{tried} {RESUME}") from error
                    say("A worker was lost. The run goes on from its last checkpoint.")

    def _attempt(self, workers: Workers, watch: Callable[[Any], None]) -> None:
        shards = PlannedShards(self.store, self.learner.samplers(self.settings, self.store))
        datasets = shards.datasets(read_store(self.store))
        supervisor = Supervisor(self.run.folder.name, self.settings.cluster.stall_seconds, watch)
        messages = supervisor.messages

        def train() -> None:
            with supervised(ray.train.get_context().get_world_rank(), messages):
                self._work(workers, messages)

        with tempfile.TemporaryDirectory() as scratch:
            trainer = ray.train.torch.TorchTrainer(
                train,
                datasets=datasets,
                dataset_config=shards,
                scaling_config=ray.train.ScalingConfig(
                    num_workers=workers.count,
                    use_gpu=bool(workers.gpu),
                    resources_per_worker=workers.resources,
                ),
                # Workers resume from the run folder, so Ray Train's own folder is not kept.
                run_config=ray.train.RunConfig(
                    name=self.run.folder.name,
                    storage_path=scratch,
                    failure_config=ray.train.FailureConfig(
                        # The room may go to another job meanwhile. Ray would then wait for ever.
                        controller_failure_limit=1,
                        # Workers of a drained node are lost like any others. If Ray restarted them
                        # itself, their silence until then would count as a stall.
                        max_preemption_failures=0,
                    ),
                    worker_runtime_env={"env_vars": {} if workers.gpu else CPU_ENVIRONMENT},
                ),
            )
            supervisor.fit(trainer)

    def _work(self, workers: Workers, messages: Mailbox) -> None:
        # A softmax's tail underflows, and CPUs multiply denormal numbers many times slower.
        torch.set_flush_denormal(True)
        context, device = ray.train.get_context(), ray.train.torch.get_device()
        ranks = Ranks(context.get_world_rank(), context.get_world_size(), device)
        # A node may offer Ray more CPUs than it has; threads beyond the cores only collide.
        cores = usable_cores() // context.get_local_world_size()
        torch.set_num_threads(max(1, min(workers.cpus, cores)))
        tell: Callable[[Any], None] = messages.put if ranks.is_main else lambda _: None
        for folder in (self.store.folder, self.run.folder):
            folder.expect_answers()
        tell(Reservation(ray.util.get_current_placement_group().id.hex()))
        learner = self.learner(self.settings, self.store, worker_facts(self.store), ranks)
        Loop(learner, self.run, worker_batches, tell, self.launched).fit()
