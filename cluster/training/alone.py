"""The calling process as a run's only worker: `cluster.workers=0`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import torch
import torch.distributed as dist

from cluster.common.errors import InputError, TidegraphError
from cluster.common.memory import reuse_freed_memory
from cluster.common.settings import ClusterSettings
from cluster.runtime.connection import environment
from cluster.runtime.environment import LOOPBACK_INTERFACE
from cluster.runtime.head import usable_cores
from cluster.training.failures import lack_of_memory, unexpected
from cluster.training.ranks import Ranks

TRACE = "Called from Python, the error has the whole trace as its cause."


@contextmanager
def only_worker(settings: ClusterSettings) -> Iterator[Ranks]:
    """Set this process up as Ray Train sets up a worker, and put its state back afterwards."""
    device, threads = _device(settings), torch.get_num_threads()
    # These must not last: the workers of a cluster that this process starts later inherit them.
    variables = {
        "LOCAL_RANK": "0",
        "DS_ACCELERATOR": device.type,
        "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,  # Gloo listens even if there can be no peer.
    }
    reuse_freed_memory()
    if settings.cpus != "auto":
        torch.set_num_threads(min(settings.cpus, usable_cores()))
    torch.set_flush_denormal(True)
    try:
        with environment(variables), torch.random.fork_rng([0] if device.type == "cuda" else []):
            _join_group_of_one(device)
            yield Ranks(device=device)
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


@contextmanager
def like_a_supervised_worker() -> Iterator[None]:
    """Turn any failure into one message, and keep DeepSpeed's log off standard output."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except TidegraphError:
        raise
    except Exception as error:
        raise lack_of_memory("Training", error) or unexpected("Training", error, TRACE) from error


def _join_group_of_one(device: torch.device) -> None:
    """DeepSpeed needs a process group even alone, and keeps it for the life of the process."""
    if not dist.is_initialized():
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    elif dist.get_world_size() > 1:
        raise InputError("cluster.workers=0 trains alone, and this process is one of a group.")


def _device(settings: ClusterSettings) -> torch.device:
    if settings.device != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", 0)
    if settings.device == "gpu":
        raise InputError("This machine has no GPU. Set cluster.device=cpu, or use a cluster.")
    return torch.device("cpu")
