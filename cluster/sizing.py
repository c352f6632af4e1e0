"""Fitting a run to the cluster: how many workers, what each reserves, and whether it can start."""

import time
from dataclasses import dataclass
from pathlib import Path

from cluster.errors import InputError, RunError
from cluster.settings import ClusterSettings
from cluster.shell import say
from cluster.storage import STORAGE_VARIABLE, Folder

NOTICE_SECONDS = 10


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int = 0
    autoscaled: bool = False


@dataclass(frozen=True)
class Workers:
    count: int
    cpus: int
    """Reserved by each worker, and the most threads that it runs."""
    gpu: bool

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": 1} if self.gpu else {"CPU": self.cpus}

    def __str__(self) -> str:
        each = "1 GPU" if self.gpu else f"{self.cpus} CPU{'s' * (self.cpus > 1)}"
        return (
            f"{self.count} worker{'s' * (self.count > 1)} with {each}{' each' * (self.count > 1)}"
        )


def live_nodes() -> list[Node]:
    import ray

    return [
        Node(
            cpus=int(node["Resources"].get("CPU", 0)),
            gpus=int(node["Resources"].get("GPU", 0)),
            # KubeRay and Ray's VM launcher name a node's group; a bare `ray start` does not.
            autoscaled=bool(node["Labels"].get("ray.io/node-group")),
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

    if count > capacity and not any(node.autoscaled for node in nodes):
        unit = "GPU" if gpu else "CPU"
        remedy = f"cluster.workers={capacity}" if capacity else "cluster.device=cpu"
        advice = f"Set {remedy}, or add nodes." if capacity or gpu else "Add nodes."
        raise InputError(
            f"The run needs {count} {unit}{'s' * (count > 1)}, one for each worker, and this "
            f"cluster has {capacity} and does not autoscale. {advice}"
        )
    if gpu:
        return Workers(count, cpus=1, gpu=True)
    # The widest equal workers that fit, so that all cores work.
    widths = range(1, max(node.cpus for node in nodes) + 1)
    fitting = [width for width in widths if sum(node.cpus // width for node in nodes) >= count]
    return Workers(count, cpus=max(fitting, default=1), gpu=False)


def wait_for_room(workers: Workers, seconds: float) -> None:
    """Wait, visibly and not for ever, until the workers fit. Asking is what wakes an autoscaler."""
    from ray.util import placement_group, remove_placement_group

    request = placement_group([workers.resources] * workers.count)
    started = time.monotonic()
    try:
        while not request.wait(timeout_seconds=NOTICE_SECONDS):
            waited = time.monotonic() - started
            say(f"Waiting for the cluster to make room for {workers}: {waited:.0f}/{seconds:.0f} s")
            if waited >= seconds:
                raise RunError(
                    f"The cluster had no room for {workers} within {seconds:.0f} s. "
                    "Lower cluster.workers, or raise cluster.wait_seconds."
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
