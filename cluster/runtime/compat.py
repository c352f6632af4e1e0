"""Every use of a private or undocumented part of Ray or DeepSpeed, and the reason for it.

Any release of either library may change these parts, so pyproject.toml pins their minor versions,
and tests/cluster/runtime/test_compat.py checks each part against the installed library.
Both libraries take seconds to import, so each function imports what it needs.
"""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import ray.data
    import ray.train.torch
    from deepspeed import DeepSpeedEngine
    from torch.optim import Optimizer

# Starting and finding a Ray node

RAY_COMMAND = (sys.executable, "-m", "ray.scripts.scripts")
"""The `ray` command of this interpreter. Ray has no `__main__`, and PATH may hold another Ray."""

NODE_STARTED_LINE = "Ray runtime started"
"""What `ray start --block` prints when it is ready. It gives no other signal."""

NODES_ROUTE = "/api/v0/nodes"
"""The dashboard's list of nodes. Its public client, `ray.util.state`, would import Ray."""

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Gives a node the address 127.0.0.1, on Linux too. Otherwise Ray replaces a loopback address
that it is given with the machine's own. It reads this variable when it is imported."""

NO_USAGE_REPORT = {"RAY_USAGE_STATS_REPORT_URL": "disabled"}
"""With only the public switch for usage statistics off, `ray start` reports that it is off."""


def disable_cloud_probe(home: Path) -> None:
    """Keep a node whose HOME is `home` from asking the cloud metadata addresses where it runs.

    Ray asks even with usage statistics off, unless it finds the VM launcher's configuration file.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")


def last_started_address() -> str:
    """Return the address that `ray start` last left on this machine, or an empty string.

    `ray.init("auto")` reads the same file, but retries a dead address for minutes. The caller also
    needs the address before it imports Ray, to decide on `LOOPBACK_ONLY`.
    """
    temporary = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    file = Path(temporary, "ray", "ray_current_cluster")
    return file.read_text().strip() if file.exists() else ""


# Ray Core, Ray Train and Ray Data


def remove_placement_group(hex_id: str) -> None:
    """Free a placement group by its id. Ray's public lookup needs a name, and Train gives none."""
    import ray
    from ray.util.placement_group import PlacementGroup

    group = PlacementGroup(ray.PlacementGroupID(bytes.fromhex(hex_id)))
    ray.util.remove_placement_group(group)


def take_over_interrupts(trainer: "ray.train.torch.TorchTrainer") -> list[Any]:
    """Let Ctrl-C raise KeyboardInterrupt in `trainer.fit()`, and leave the clean-up to the caller.

    The returned list receives the run's controller actor when `fit` starts it in the main thread.
    Ray's own handler trains on for many seconds and is never removed, and no option turns it off.
    """
    controllers: list[Any] = []
    trainer._register_sigint_handler = controllers.append
    return controllers


def stream_block_refs(dataset: "ray.data.Dataset") -> Iterator["ray.ObjectRef"]:
    """Run `dataset`, and yield a reference to each block as soon as the block is ready.

    The public iterators copy the blocks to the caller, and `to_arrow_refs` waits for all of them.
    """
    for bundle in dataset.iter_internal_ref_bundles():
        yield from bundle.block_refs


def throttle_scheduler(context: "ray.data.DataContext", pause_seconds: float) -> None:
    """Make the scheduler of the dataset that has this `context` sleep after each of its rounds.

    The scheduler is a thread of the process that reads the dataset. It spins while a memory limit
    holds a task back, which takes half of the interpreter's time. No setting slows it down.
    """
    from ray.data._internal.execution.execution_callback import ExecutionCallback

    class Pause(ExecutionCallback):
        def on_execution_step(self, executor: Any) -> None:
            time.sleep(pause_seconds)

    context.custom_execution_callback_classes = [Pause]


# DeepSpeed


def disable_shared_memory_collective() -> None:
    """Keep the first CPU engine from compiling this extension for minutes. No setting does so."""
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


def disable_gradient_exchange(engine: "DeepSpeedEngine") -> None:
    """Leave it to the caller to average the gradients over the ranks, under ZeRO stage 0.

    The public `engine.no_sync()` is meant for accumulation, and forbids `engine.step()` inside it.
    """
    engine.enable_backward_allreduce = False


def torch_optimizer(engine: "DeepSpeedEngine") -> "Optimizer":
    """Return the optimizer that takes the engine's steps. DeepSpeed has no accessor for it.

    It may not be the one that was passed in: ZeRO wraps that and, if it is Adagrad, makes another.
    """
    return engine.optimizer.optimizer if engine.zero_optimization() else engine.optimizer
