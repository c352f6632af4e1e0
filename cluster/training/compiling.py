"""What `cluster.compile` does: it compiles the model, and on a GPU it replays CUDA graphs."""

import gc
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from cluster.common.settings import ClusterSettings

Result = TypeVar("Result")
MOST_SHAPES = 16


def wants_compiling(settings: ClusterSettings) -> bool:
    """`auto` is off: docs/results.md has the measurements, and none shows a gain."""
    return settings.compile is True


def compile_obstacle(settings: ClusterSettings, device: torch.device) -> str | None:
    """Why the step cannot be compiled here, if it cannot."""
    if settings.zero_stage == 3:
        return "ZeRO 3 gathers parameters in the middle of the forward pass."
    return _compiler_failure(device)


def compile_model(model: Any, device: torch.device, micro_batches: int) -> None:
    """Compile `model.losses`: for each bucket on a GPU, and once for all sizes on a CPU.

    That is all of `forward` but reading the tables' rows, whose gradients may be sparse. Torch
    traces those, but generates no code for them.
    """
    torch.compiler.reset()  # An earlier stage's programs would count against the limit.
    torch._dynamo.config.recompile_limit = MOST_SHAPES
    # A CUDA graph's next replay overwrites its gradients, so they could not be accumulated.
    graphs = device.type == "cuda" and micro_batches == 1
    mode = "reduce-overhead" if graphs else "default"
    model.losses = torch.compile(model.losses, dynamic=device.type == "cpu", mode=mode)


class LookupGraphs:
    """Runs a step's lookups, as CUDA graphs where those are wanted.

    There is one graph for each combination of the tensors' shapes and the other arguments' values.
    Lookups are a thousand small kernels. Capturing them takes no time, unlike compiling them.
    """

    def __init__(self, settings: ClusterSettings, device: torch.device) -> None:
        self._is_on = wants_compiling(settings) and device.type == "cuda"
        self._graphs: dict[Any, tuple[torch.cuda.CUDAGraph, list[Any], Any]] = {}
        self._pool = torch.cuda.graph_pool_handle() if self._is_on else None

    def __call__(self, lookups: Callable[..., Result], *arguments: Any) -> Result:
        """`lookups(*arguments)`, always of the same function. The next call overwrites it."""
        if not self._is_on:
            return lookups(*arguments)
        key = tuple(value.shape if isinstance(value, Tensor) else value for value in arguments)
        if key not in self._graphs:
            self._graphs[key] = self._capture(lookups, arguments)
        graph, held, result = self._graphs[key]
        for old, new in zip(held, arguments, strict=True):
            if isinstance(new, Tensor):
                old.copy_(new)
        graph.replay()
        return result

    def _capture(
        self, lookups: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> tuple[torch.cuda.CUDAGraph, list[Any], Any]:
        graph = torch.cuda.CUDAGraph()
        held = [value.clone() if isinstance(value, Tensor) else value for value in arguments]
        lookups(*held)  # Kernels are loaded on first use, which a capture forbids.
        gc.collect()  # A capture also fails if an earlier stage's graph is freed during it.
        # NCCL's watchdog is another thread, and goes on calling CUDA meanwhile.
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            return graph, held, lookups(*held)


@cache
def _compiler_failure(device: torch.device) -> str | None:
    """Torch needs a C++ compiler for a CPU, and Triton with a C compiler for a GPU."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.zeros(8, device=device))
    except torch._dynamo.exc.TorchDynamoException as error:
        return str(error).strip().splitlines()[0]
    return None
