"""The calling process as a run's only worker: `cluster.workers=0`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from cluster.common.errors import InputError
from cluster.common.memory import reuse_freed_memory
from cluster.common.settings import ClusterSettings
from cluster.training.ranks import Ranks


@contextmanager
def only_worker(settings: ClusterSettings) -> Iterator[Ranks]:
    """Set this process up as Ray Train sets up a worker, and put torch's state back afterwards."""
    device, threads = _device(settings), torch.get_num_threads()
    join_group_of_one(device)
    reuse_freed_memory()
    if settings.cpus != "auto":
        torch.set_num_threads(settings.cpus)
    torch.set_flush_denormal(True)
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield Ranks(device=device)
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


def join_group_of_one(device: torch.device) -> None:
    """DeepSpeed needs a process group even alone, and keeps it for the life of the process."""
    os.environ.setdefault("LOCAL_RANK", "0")
    if device.type == "cpu":
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    if not dist.is_initialized():
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)


def _device(settings: ClusterSettings) -> torch.device:
    if settings.device != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", 0)
    if settings.device == "gpu":
        raise InputError("This machine has no GPU. Set cluster.device=cpu, or use a cluster.")
    return torch.device("cpu")
