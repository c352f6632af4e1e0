"""Fitting a run to the cluster: how many workers, what each reserves, and whether it can start."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cluster.common.errors import InputError, RunError
from cluster.common.settings import ClusterSettings
from cluster.common.shell import say
from cluster.runtime import compat
from cluster.storage.folder import STORAGE_VARIABLE, Folder

NOTICE_SECONDS = 10  # Between two lines that say that a run is still waiting.
CPUS_PER_GPU = 4  # For its worker, the task that cuts its batches, and the compiler.
TRIAL_BYTES = 2.5e9  # The memory of a small trial, with its driver and its Ray Data task.


@dataclass(frozen=True)
class Node:
    """What one node of the cluster offers in all, whether or not it is in use."""

    cpus: int
    gpus: int = 0
    autoscaled: bool = False
    """Whether an autoscaler manages the node, and so may add others."""
    memory: float = math.inf


@dataclass(frozen=True)
class Workers:
    """How many workers a run has, and what each of them reserves."""

    count: int
    cpus: int
    """The CPUs that each worker reserves, and the most threads that it runs."""
    gpu: float
    """Each worker's share of a GPU, or 0 for a run on CPUs."""

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpu} if self.gpu else {"CPU": self.cpus}

    def __str__(self) -> str:
        resources = _counted(self.cpus, "CPU")
        if self.gpu:
            resources = f"{self.gpu:g} GPU and {resources}"
        each = " each" if self.count > 1 else ""
        return f"{_counted(self.count, 'worker')} with {resources}{each}"


@dataclass(frozen=True)
class Reservation:
    """The resources that a run's workers hold, by the id of their placement group."""

    placement_group: str

    def release(self) -> None:
        """Free what a killed run holds. Ray Train does so only on a cluster with a dashboard."""
        compat.remove_placement_group(self.placement_group)


def live_nodes() -> list[Node]:
    import ray

    return [
        Node(
            cpus=int(node["Resources"].get("CPU", 0)),
            gpus=int(node["Resources"].get("GPU", 0)),
            # KubeRay and Ray's VM launcher name a node's group; a bare `ray start` does not.
            autoscaled=bool(node["Labels"].get("ray.io/node-group")),
            memory=node["Resources"].get("memory", math.inf),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def size_workers(settings: ClusterSettings, nodes: list[Node]) -> Workers:
    """Fit the request to the nodes. One that a fixed cluster can never meet is refused."""
    usable_gpus = sum(min(node.gpus, node.cpus) for node in nodes)  # Each worker needs a CPU too.
    if settings.device == "gpu" or (settings.device == "auto" and usable_gpus > 0):
        return _size_gpu_workers(settings, nodes, usable_gpus)
    return _size_cpu_workers(settings, nodes)


def _size_gpu_workers(settings: ClusterSettings, nodes: list[Node], usable_gpus: int) -> Workers:
    shares_a_gpu = settings.gpu_share < 1
    count = settings.workers
    if count == "auto":
        count = 1 if shares_a_gpu else max(1, usable_gpus)
    if shares_a_gpu and count > 1:
        raise InputError("Two workers of one run cannot share a GPU. Set cluster.workers=1.")
    _require_capacity(nodes, count, usable_gpus, "GPU")

    cpus = settings.cpus
    if cpus == "auto":
        cores_per_gpu = min((node.cpus // node.gpus for node in nodes if node.gpus), default=1)
        cpus = max(1, int(cores_per_gpu * settings.gpu_share))
        if not settings.offload:  # Only an offloaded optimizer has a use for more cores.
            cpus = min(cpus, CPUS_PER_GPU)
    return Workers(count, cpus, settings.gpu_share)


def _size_cpu_workers(settings: ClusterSettings, nodes: list[Node]) -> Workers:
    count = settings.workers
    if count == "auto":
        count = max(1, sum(node.cpus > 0 for node in nodes))
    _require_capacity(nodes, count, sum(node.cpus for node in nodes), "CPU")

    cpu_limit = max(node.cpus for node in nodes) if settings.cpus == "auto" else settings.cpus
    return Workers(count, _most_cpus_each(nodes, count, cpu_limit, gpu=0), gpu=0)


def _require_capacity(
    nodes: list[Node], count: int, capacity: int, unit: Literal["CPU", "GPU"]
) -> None:
    if count <= capacity or _autoscales(nodes):
        return
    if capacity:
        advice = f"Set cluster.workers={capacity}, or add nodes."
    elif unit == "GPU":
        advice = "Set cluster.device=cpu, or add nodes."
    else:
        advice = "Add nodes."
    raise InputError(
        f"The run needs {_counted(count, unit)}, one for each worker, and this "
        f"cluster has {capacity} and does not autoscale. {advice}"
    )


def share_cluster(
    settings: ClusterSettings, nodes: list[Node], wanted: int | None, runs: int | None
) -> tuple[int, dict[str, int]]:
    """Return how many runs go at once, and the `cluster` settings that keep each to its share.

    `wanted` is how many the user wants at once, and `runs` how many there are, if these are known.
    Many small runs use a cluster better than few large ones, so `auto` means one worker each.
    A run without workers takes the share of one.
    """
    workers_per_run = 1 if settings.workers == "auto" else max(1, settings.workers)
    one_run = settings.model_copy(update={"workers": workers_per_run})
    least_cpus = 1 if settings.cpus == "auto" else settings.cpus
    smallest = size_workers(one_run.model_copy(update={"cpus": least_cpus}), nodes)

    runs_that_fit = _workers_that_fit(nodes, smallest.cpus, smallest.gpu) // workers_per_run
    if not wanted:
        workers_by_memory = sum(max(1, min(node.memory / TRIAL_BYTES, node.cpus)) for node in nodes)
        at_once = min(runs_that_fit, int(workers_by_memory) // workers_per_run)
    elif _autoscales(nodes):
        at_once = wanted
    else:
        at_once = min(wanted, runs_that_fit)
    if runs:
        at_once = min(at_once, runs)
    at_once = max(1, at_once)

    # Spare cores are divided between the workers. One on a GPU takes no more than it would alone.
    if smallest.gpu:
        cpu_limit = size_workers(one_run, nodes).cpus
    else:
        cpu_limit = max(node.cpus for node in nodes)
    cpus = _most_cpus_each(nodes, at_once * workers_per_run, cpu_limit, smallest.gpu)
    return at_once, {"workers": workers_per_run, "cpus": cpus}


def _most_cpus_each(nodes: list[Node], count: int, limit: int, gpu: float) -> int:
    """Return the most CPUs, from 1 to `limit`, with which `count` equal workers all fit."""
    fitting = [cpus for cpus in range(1, limit + 1) if _workers_that_fit(nodes, cpus, gpu) >= count]
    return max(fitting, default=1)


def _workers_that_fit(nodes: list[Node], cpus: int, gpu: float) -> int:
    """Count the workers of this size that the nodes hold. No worker spans two nodes or GPUs."""
    if not gpu:
        return sum(node.cpus // cpus for node in nodes)
    workers_per_gpu = int(1 / gpu)
    return sum(min(node.cpus // cpus, node.gpus * workers_per_gpu) for node in nodes)


def _autoscales(nodes: list[Node]) -> bool:
    return any(node.autoscaled for node in nodes)


def find_room(settings: ClusterSettings, lost: Workers | None = None) -> Workers:
    """Size the workers, and wait up to `cluster.wait_seconds` until their resources are free.

    Pass the `lost` workers when a run restarts. Requesting the resources is what makes an
    autoscaler add nodes. The request is withdrawn at the end, for Ray Train to make its own.
    """
    from ray.util import placement_group, remove_placement_group

    started = time.monotonic()
    while True:
        workers = _size_for_live_nodes(settings, lost)
        request = placement_group([workers.resources] * workers.count)
        try:
            # If nodes come or go, other workers may fit, and those need a new request.
            while _size_for_live_nodes(settings, lost) == workers:
                if request.wait(timeout_seconds=NOTICE_SECONDS):
                    return workers
                _report_waiting(workers, time.monotonic() - started, settings.wait_seconds)
        finally:
            remove_placement_group(request)


def _size_for_live_nodes(settings: ClusterSettings, lost: Workers | None) -> Workers:
    """Size the workers. Lost ones are replaced by as many or, failing that, as the settings say."""
    if lost is None:
        return size_workers(settings, live_nodes())
    for count in (lost.count, settings.workers):
        with suppress(InputError):
            return size_workers(settings.model_copy(update={"workers": count}), live_nodes())
    return lost  # Their node may come back.


def _report_waiting(workers: Workers, waited: float, limit: float) -> None:
    """Say how many seconds the run has waited, and end it if they have reached the limit."""
    say(f"Waiting for the cluster to make room for {workers}: {waited:.0f}/{limit:.0f} s")
    if waited >= limit:
        raise RunError(
            f"The cluster had no room for {workers} within {limit:.0f} s. "
            "Lower cluster.workers or cluster.cpus, or raise cluster.wait_seconds."
        )


def require_shared(folders: list[Folder]) -> None:
    """Refuse a path that some machine of the cluster cannot see."""
    import ray

    node_ids = {node["NodeManagerAddress"]: node["NodeID"] for node in ray.nodes() if node["Alive"]}
    if len(node_ids) == 1:
        return
    is_folder = ray.remote(num_cpus=0)(lambda path: Path(path).is_dir())
    local_folders = [folder for folder in folders if folder.is_local]
    for folder in local_folders:
        for address, node_id in node_ids.items():
            is_folder_on_node = is_folder.options(label_selector={"ray.io/node-id": node_id})
            if not ray.get(is_folder_on_node.remote(folder.url)):
                raise InputError(
                    f"{folder} is a path that the cluster's machine {address} cannot see. Use "
                    f"object storage or a shared disk for data, runs and {STORAGE_VARIABLE}."
                )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}s" if count > 1 else f"{count} {noun}"
