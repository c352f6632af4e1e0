"""Fitting a run to the cluster: how many workers, what each reserves, and whether it can start."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cluster.common.errors import InputError, RunError
from cluster.common.settings import ClusterSettings
from cluster.common.shell import say
from cluster.runtime import compat
from cluster.storage.folder import STORAGE_VARIABLE, Folder

NOTICE_SECONDS = 10
CPUS_OF_A_GPU = 4  # For its worker, the task that deals its batches, and the compiler.
TRIAL_BYTES = 2.5e9  # A small trial, with its driver and its Ray Data task.


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int = 0
    autoscaled: bool = False
    memory: float = math.inf


@dataclass(frozen=True)
class Workers:
    count: int
    cpus: int
    """Reserved by each worker, and the most threads that it runs."""
    gpu: float
    """Each one's share of a GPU; 0 on CPUs."""

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpu} if self.gpu else {"CPU": self.cpus}

    def __str__(self) -> str:
        each = f"{self.gpu:g} GPU and " * bool(self.gpu) + f"{self.cpus} CPU{'s' * (self.cpus > 1)}"
        return (
            f"{self.count} worker{'s' * (self.count > 1)} with {each}{' each' * (self.count > 1)}"
        )


@dataclass(frozen=True)
class Reservation:
    """The room that a run's workers hold."""

    placement_group: str

    def release(self) -> None:
        """For a run that was killed: Ray Train frees it only on a cluster that has a dashboard."""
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
    gpus = sum(min(node.gpus, node.cpus) for node in nodes)
    gpu = settings.device == "gpu" or (settings.device == "auto" and gpus > 0)
    capacity = gpus if gpu else sum(node.cpus for node in nodes)
    count = settings.workers
    if count == "auto":
        count = max(1, gpus if gpu else sum(node.cpus > 0 for node in nodes))
        count = 1 if gpu and settings.gpu_share < 1 else count
    if gpu and settings.gpu_share < 1 < count:
        raise InputError("Two workers of one run cannot share a GPU. Set cluster.workers=1.")

    if count > capacity and not any(node.autoscaled for node in nodes):
        unit = "GPU" if gpu else "CPU"
        remedy = f"cluster.workers={capacity}" if capacity else "cluster.device=cpu"
        advice = f"Set {remedy}, or add nodes." if capacity or gpu else "Add nodes."
        raise InputError(
            f"The run needs {count} {unit}{'s' * (count > 1)}, one for each worker, and this "
            f"cluster has {capacity} and does not autoscale. {advice}"
        )
    if gpu:
        # An offloaded optimizer can use all of a GPU's part of its node's cores.
        part = min((node.cpus // node.gpus for node in nodes if node.gpus), default=1)
        part = max(1, int(part * settings.gpu_share))
        cpus = part if settings.offload else min(part, CPUS_OF_A_GPU)
        return Workers(
            count, cpus if settings.cpus == "auto" else settings.cpus, settings.gpu_share
        )
    # The widest equal workers that fit, so that all cores work.
    widest = max(node.cpus for node in nodes) if settings.cpus == "auto" else settings.cpus
    widths = range(1, widest + 1)
    fitting = [width for width in widths if sum(node.cpus // width for node in nodes) >= count]
    return Workers(count, cpus=max(fitting, default=1), gpu=0)


def share_cluster(
    settings: ClusterSettings, nodes: list[Node], wanted: int | None, runs: int | None
) -> tuple[int, dict[str, int]]:
    """How many of so many `runs` go at once, and the settings that keep each within its part.

    Many narrow runs use a cluster better than few wide ones, so `auto` means one worker each.
    """
    count = 1 if settings.workers == "auto" else settings.workers
    cpus = 1 if settings.cpus == "auto" else settings.cpus
    each = size_workers(settings.model_copy(update={"workers": count, "cpus": cpus}), nodes)

    def room(node: Node, cpus: int) -> int:
        by_gpu = node.gpus * int(1 / each.gpu) if each.gpu else math.inf
        return int(min(node.cpus // cpus, by_gpu))

    fitting = sum(room(node, each.cpus) for node in nodes) // count
    if not wanted:
        by_memory = sum(max(1, min(node.memory / TRIAL_BYTES, node.cpus)) for node in nodes)
        wanted = min(fitting, int(by_memory) // count)
    elif not any(node.autoscaled for node in nodes):
        wanted = min(wanted, fitting)
    at_once = max(1, min(wanted, runs or wanted))
    whole = size_workers(settings.model_copy(update={"workers": count}), nodes)
    widths = range(1, (whole.cpus if each.gpu else max(node.cpus for node in nodes)) + 1)
    wider = [w for w in widths if sum(room(node, w) for node in nodes) >= at_once * count]
    return at_once, {"workers": count, "cpus": max(wider, default=1)}


def find_room(settings: ClusterSettings, lost: Workers | None = None) -> Workers:
    """Wait, visibly and not for ever, until the workers fit. Asking is what wakes an autoscaler.

    In place of `lost` workers come as many, if they can; else, with `auto`, as many as fit.
    """
    from ray.util import placement_group, remove_placement_group

    def sized() -> Workers:
        if lost is None:
            return size_workers(settings, live_nodes())
        for count in (lost.count, settings.workers):
            with suppress(InputError):
                return size_workers(settings.model_copy(update={"workers": count}), live_nodes())
        return lost  # Their node may come back.

    started = time.monotonic()
    while True:
        workers = sized()
        request = placement_group([workers.resources] * workers.count)
        try:
            while sized() == workers:
                if request.wait(timeout_seconds=NOTICE_SECONDS):
                    return workers
                waited, most = time.monotonic() - started, settings.wait_seconds
                say(
                    f"Waiting for the cluster to make room for {workers}: {waited:.0f}/{most:.0f} s"
                )
                if waited >= most:
                    raise RunError(
                        f"The cluster had no room for {workers} within {most:.0f} s. "
                        "Lower cluster.workers or cluster.cpus, or raise cluster.wait_seconds."
                    )
        finally:
            remove_placement_group(request)


def require_shared(folders: list[Folder]) -> None:
    """Refuse a path that some machine of the cluster cannot see."""
    import ray

    machines = {node["NodeManagerAddress"]: node["NodeID"] for node in ray.nodes() if node["Alive"]}
    if len(machines) == 1:
        return
    is_folder = ray.remote(num_cpus=0)(lambda path: Path(path).is_dir())
    for folder in (folder for folder in folders if folder.is_local):
        for address, node in machines.items():
            there = is_folder.options(label_selector={"ray.io/node-id": node})
            if not ray.get(there.remote(folder.url)):
                raise InputError(
                    f"{folder} is a path that the cluster's machine {address} cannot see. Use "
                    f"object storage or a shared disk for data, runs and {STORAGE_VARIABLE}."
                )
