"""What `cluster.compile` does: it compiles the model, and on a GPU it replays CUDA graphs."""

import gc
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from cluster.common.settings import ClusterSettings

Result = TypeVar("Result")
MAX_COMPILED_SHAPES = 16


def wants_compiling(settings: ClusterSettings) -> bool:
    """Tell whether to compile. `auto` does not: no measurement in docs/results.md shows a gain."""
    return settings.compile is True


def compile_obstacle(settings: ClusterSettings, device: torch.device) -> str | None:
    """Return the reason why the step cannot be compiled here, or None if it can."""
    if settings.zero_stage == 3:
        return "ZeRO 3 gathers parameters in the middle of the forward pass."
    return _compiler_failure(device)


def compile_model(model: Any, device: torch.device, micro_batches: int) -> None:
    """Compile `model.losses`: for each padded size on a GPU, and once for all sizes on a CPU.

    That is all of `forward` but reading the tables' rows, whose gradients may be sparse. Torch
    traces those, but generates no code for them. A model without `losses` is compiled whole.
    """
    torch.compiler.reset()  # An earlier stage's programs would count against the limit.
    torch._dynamo.config.recompile_limit = MAX_COMPILED_SHAPES
    # A CUDA graph's next replay overwrites its gradients, so they could not be accumulated.
    uses_cuda_graphs = device.type == "cuda" and micro_batches == 1
    mode = "reduce-overhead" if uses_cuda_graphs else "default"
    method = "losses" if hasattr(model, "losses") else "forward"
    compiled = torch.compile(getattr(model, method), dynamic=device.type == "cpu", mode=mode)
    setattr(model, method, compiled)


@dataclass(frozen=True)
class _CapturedCall:
    """A CUDA graph. Each replay reads the tensors in `arguments` and writes those in `result`."""

    graph: torch.cuda.CUDAGraph
    arguments: list[Any]
    result: Any


class LookupGraphs:
    """Runs a step's lookups, as CUDA graphs where those are wanted.

    The lookups are the part of a step that turns a batch into model inputs.
    There is one graph for each combination of the tensors' shapes and the other arguments' values.
    Lookups are a thousand small kernels. Capturing them takes no time, unlike compiling them.
    """

    def __init__(self, settings: ClusterSettings, device: torch.device) -> None:
        self._is_on = wants_compiling(settings) and device.type == "cuda"
        self._graphs: dict[Any, _CapturedCall] = {}
        self._pool = torch.cuda.graph_pool_handle() if self._is_on else None

    def __call__(self, lookups: Callable[..., Result], *arguments: Any) -> Result:
        """Return `lookups(*arguments)`, in tensors that the next call may overwrite.

        Every call must pass the same function.
        """
        if not self._is_on:
            return lookups(*arguments)
        key = tuple(value.shape if isinstance(value, Tensor) else value for value in arguments)
        if key not in self._graphs:
            self._graphs[key] = self._capture(lookups, arguments)
        captured = self._graphs[key]
        for static, given in zip(captured.arguments, arguments, strict=True):
            if isinstance(given, Tensor):
                static.copy_(given)
        captured.graph.replay()
        return captured.result

    def _capture(self, lookups: Callable[..., Any], arguments: tuple[Any, ...]) -> _CapturedCall:
        graph = torch.cuda.CUDAGraph()
        static = [value.clone() if isinstance(value, Tensor) else value for value in arguments]
        lookups(*static)  # Kernels are loaded on first use, which a capture forbids.
        gc.collect()  # A capture also fails if an earlier stage's graph is freed during it.
        # NCCL's watchdog is another thread, and goes on calling CUDA meanwhile.
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            return _CapturedCall(graph, static, lookups(*static))


@cache
def _compiler_failure(device: torch.device) -> str | None:
    """Compile a tiny function, and return the first line of the error if that fails.

    Torch needs a C++ compiler for a CPU, and Triton with a C compiler for a GPU.
    """
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.zeros(8, device=device))
    except torch._dynamo.exc.TorchDynamoException as error:
        return str(error).strip().splitlines()[0]
    return None
