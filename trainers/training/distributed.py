"""The loop on a Ray cluster: a Ray Train run fed by Ray Data, started again if a worker is lost."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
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
from cluster.runtime.tasks import task_runner
from cluster.training.mailbox import Mailbox
from cluster.training.ranks import Ranks
from cluster.training.supervision import RESUME, Supervisor, WorkerLostError, supervised
from data_service.batching.ray_data import PlannedBatches, worker_batches
from data_service.batching.streams import BatchStream
from trainers.runs.checkpoints import load_checkpoint
from trainers.runs.records import EpochRecord
from trainers.training.gauges import exporting_gauges
from trainers.training.loop import Loop
from trainers.training.plan import Plan
from trainers.training.scaling import describe_scale, with_scale_for

REPORT_SECONDS = 5


class _EpochReporter:
    """Passes epochs to `ray.train.report`, which Ray's own Train panels show.

    Ray Train collects one report every two seconds, and holds up a worker that sends more. So
    epochs that follow each other faster than REPORT_SECONDS are left out.
    """

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._reported_at = -math.inf

    def __call__(self, epoch: EpochRecord) -> None:
        is_due = self._ranks.to_device(float(time.monotonic() - self._reported_at > REPORT_SECONDS))
        if self._ranks.all_reduce_sum(is_due).item():  # All ranks must report, or none.
            ray.train.report(epoch.as_json())
            self._reported_at = time.monotonic()


def fit_on_cluster(plan: Plan, watch: Callable[[Any], None]) -> None:
    """Train, and start again from the last checkpoint whenever a worker is lost.

    Ray Train's own restarts are off. docs/cluster.md says why.
    """
    cluster, learner_class = plan.settings.cluster, plan.spec.learner_class()
    require_shared([plan.run.folder, plan.store.folder])
    for stream in learner_class.streams(plan.settings, plan.store)[plan.first_stage :]:
        stream.prepare(_run_tasks)
    workers = find_room(cluster)
    plan = with_scale_for(plan, workers.count)
    streams, train = (
        learner_class.streams(plan.settings, plan.store),
        learner_class.training_of(plan.settings),
    )
    if steps := describe_scale(train, streams[plan.first_stage :], workers.count):
        say(steps)
    with exporting_gauges(plan.run.folder.name, plan.settings.learner, watch) as watch_and_export:
        for failures in count():
            say(f"Starting {workers}, ZeRO stage {cluster.zero_stage}.")
            try:
                _attempt(plan, streams, workers, watch_and_export)
                return
            except WorkerLostError as error:
                if failures == cluster.retries:
                    tried = f"It was tried {failures + 1} times; cluster.retries allows more."
                    raise RunError(f"{error}\n{tried} {RESUME}") from error
                say("A worker was lost. The run goes on from its last checkpoint.")
                workers = find_room(cluster, lost=workers)  # A node may be gone for good.


def _run_tasks(work: Any, tasks: list[Any], name: str) -> Iterator[Any]:
    """Run them on Ray Data, after a visible wait for a free core if there is none."""
    with task_runner(is_large=True, is_worthwhile=True) as (run_tasks, _):
        yield from run_tasks(work, tasks, name)


def _batches_left(plan: Plan, streams: Sequence[BatchStream]) -> PlannedBatches:
    """So that a run that resumes does not read the shards that it is done with."""
    checkpoint, _ = load_checkpoint(plan.checkpoints, with_tensors=False)
    stage, steps_done = max(checkpoint.stage, plan.first_stage), checkpoint.step
    left = range(stage, len(streams))
    return PlannedBatches({n: (streams[n], steps_done if n == stage else 0) for n in left})


def _attempt(
    plan: Plan, streams: Sequence[BatchStream], workers: Workers, watch: Callable[[Any], None]
) -> None:
    learner_class, batches = plan.spec.learner_class(), _batches_left(plan, streams)
    supervisor = Supervisor(plan.run.folder.name, plan.settings.cluster.stall_seconds, watch)
    messages = supervisor.messages

    def train() -> None:
        with supervised(ray.train.get_context().get_world_rank(), messages):
            ranks, tell = _set_up_worker(plan, workers, messages)
            learner = learner_class(plan.settings, plan.store, ranks)
            Loop(plan, learner, worker_batches, tell, _EpochReporter(ranks)).fit()

    with tempfile.TemporaryDirectory() as scratch:
        trainer = ray.train.torch.TorchTrainer(
            train,
            datasets=batches.datasets(),
            dataset_config=batches,
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers.count,
                use_gpu=bool(workers.gpu),
                resources_per_worker=workers.resources,
            ),
            # Workers resume from the run folder, so Ray Train's own folder is not kept.
            run_config=ray.train.RunConfig(
                name=plan.run.folder.name,
                storage_path=scratch,
                failure_config=ray.train.FailureConfig(
                    # Another job may take the resources first. Ray would then wait for ever.
                    controller_failure_limit=1,
                    # Workers of a drained node are lost like any others. If Ray restarted them
                    # itself, their silence until then would count as a stall.
                    max_preemption_failures=0,
                ),
                worker_runtime_env={"env_vars": {} if workers.gpu else CPU_ENVIRONMENT},
            ),
        )
        supervisor.fit(trainer)


def _set_up_worker(
    plan: Plan, workers: Workers, messages: Mailbox
) -> tuple[Ranks, Callable[[Any], None]]:
    """This worker's rank, and its way to send a message to the driver. Only rank 0's arrive."""
    # A softmax's tail underflows, and CPUs multiply denormal numbers many times slower.
    torch.set_flush_denormal(True)
    context, device = ray.train.get_context(), ray.train.torch.get_device()
    ranks = Ranks(context.get_world_rank(), context.get_world_size(), device)
    # A node may offer Ray more CPUs than it has. Threads beyond its cores only slow each other.
    cores = usable_cores() // context.get_local_world_size()
    torch.set_num_threads(max(1, min(workers.cpus, cores)))
    for folder in (plan.store.folder, plan.run.folder):
        folder.mark_reachable()

    tell: Callable[[Any], None] = messages.put if ranks.is_main else lambda _: None
    tell(Reservation(ray.util.get_current_placement_group().id.hex()))
    return ranks, tell
