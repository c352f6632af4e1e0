"""What a training step asks of its device: operations, waits, shapes and graph breaks."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from cluster.training.engine import Engine
from cluster.training.ranks import Ranks
from data_service.batching.batches import Batch
from data_service.core.facts import Kind
from data_service.store.store import Store
from data_service.tensors.padding import Padding
from trainers.clkge.settings import CLKGESettings
from trainers.clkge.training.learner import CLKGELearner
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.training.learner import Learner
from trainers.training.stage import start_engine

LEARNERS: dict[str, tuple[Any, Any, Kind]] = {
    "diffutkg": (DiffuTKGLearner, DiffuTKGSettings, "events"),
    "clkge": (CLKGELearner, CLKGESettings, "snapshots"),
}
RECIPES = [(name, recipe) for recipe in ("default", "paper") for name in LEARNERS]


class StepCounts(NamedTuple):
    operations: int
    """That launch a kernel, in the longest step."""
    waits: int
    """Of the host for the device, in the worst step."""
    shapes: int
    """In an epoch. Two steps have one shape if one CUDA graph could replay the lookups of both."""
    graph_breaks: int


class Steps:
    """One epoch of a recipe on one rank. CLKGE is at its second snapshot, which has every loss."""

    def __init__(self, learner: Learner[Any, Any]) -> None:
        samplers = learner.samplers(learner.settings, learner.store)
        self.learner, self._stage = learner, min(1, len(samplers) - 1)
        self.model: nn.Module = learner.build(0, {})
        if self._stage:
            self.model = learner.build(1, self.model.state_dict())
        self.model.to(learner.ranks.device)
        sampler = samplers[self._stage]
        batches = sampler.batches_for_rank(learner.facts, 0, 1)
        self.batches = [
            next(batches) for _ in range(sampler.steps_per_epoch(sampler.select(learner.facts)))
        ]

    def inputs(self, batch: Batch) -> Any:
        return self.learner.inputs(self._stage, batch)

    @contextmanager
    def engine(self) -> Iterator[Engine]:
        """After its first step, which makes the optimizer's state."""
        engine = start_engine(self.learner, self.model)
        self.take(engine, self.batches[0])
        yield engine
        engine.close()

    def take(self, engine: Engine, batch: Batch) -> None:
        engine.step([self.inputs(batch)], self.learner.training.learning_rate)


def learner_on(
    device: torch.device, name: str, recipe: str, store: Store, changes: Any = ()
) -> Learner[Any, Any]:
    kind, settings, _ = LEARNERS[name]
    return kind(settings.load(recipe, changes), store, Ranks(device=device))


def graph_breaks(name: str, recipe: str, store: Store) -> int:
    """In the forward pass and losses. They are traced on the CPU, from a GPU's padded inputs."""
    learner = learner_on(torch.device("cpu"), name, recipe, store)
    learner.padding = Padding(fixed=True)
    steps = Steps(learner)
    return torch._dynamo.explain(steps.model)(steps.inputs(steps.batches[0])).graph_break_count


def count_on_pretend_gpu(name: str, recipe: str, store: Store) -> StepCounts:
    """The lookups of every step of an epoch, and a whole step for each shape that they have."""
    from benchmarks.gpu.pretend import DEVICE, PretendGpu

    breaks, operations, waits, shapes = graph_breaks(name, recipe, store), 0, 0, set()
    with PretendGpu() as gpu:
        steps = Steps(learner_on(DEVICE, name, recipe, store, {"cluster.precision": "bf16"}))
        with steps.engine() as engine:
            for batch in steps.batches:
                with gpu.recording() as record:
                    steps.inputs(batch)
                if (shape := tuple(record.operations)) not in shapes:
                    shapes.add(shape)
                    with gpu.recording() as record:
                        steps.take(engine, batch)
                operations = max(operations, len(record.operations))
                waits = max(waits, len(record.waits))
    return StepCounts(operations, waits, len(shapes), breaks)


def waits_on_cuda(steps: Steps, count: int = 20) -> list[str]:
    """Where CUDA itself reports that the host waits, in so many steps."""
    with steps.engine() as engine, warnings.catch_warnings(record=True, action="ignore") as waits:
        warnings.filterwarnings("always", "called a synchronizing")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            for batch in steps.batches[:count]:
                steps.take(engine, batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return [f"{wait.filename}:{wait.lineno}" for wait in waits]
