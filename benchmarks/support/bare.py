"""A learner in a plain torch loop, without Ray or DeepSpeed, and a process to time it in."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import islice
from multiprocessing import get_context
from typing import Any, TypeVar

import torch
from torch import nn

from benchmarks.support.measuring import seconds
from cluster.common.memory import CPU_ENVIRONMENT, peak_bytes
from cluster.storage.folder import Folder
from cluster.training.ranks import Ranks, Tensors
from data_service.batching.batches import Batch
from data_service.core.facts import Kind
from data_service.datasets.sources import open_data
from data_service.store.store import Store
from trainers.ops.optimizers import make_optimizer
from trainers.training.learner import Learner

Result = TypeVar("Result")
ROUNDS = 3  # Sides take turns, so that a slow minute does not decide a ratio.


class BareLoop:
    def __init__(self, learner: Learner[Any, Any], model: nn.Module, stage: int = 0) -> None:
        self.learner, self.model, self._stage = learner, model, stage
        self.optimizer = make_optimizer(
            model.parameters(), learner.training, learner.settings.sparse
        )

    @classmethod
    def of(cls, kind: type[Learner[Any, Any]], settings: Any, store: Store) -> "BareLoop":
        torch.manual_seed(settings.seed)
        learner = kind(settings, store, Ranks())
        return cls(learner, learner.build(0, {}))

    def batches(self, most: int | None = None, ranks: int = 1, **changes: Any) -> list[Batch]:
        """The first rank's, from a feed with `changes`."""
        learner = self.learner
        sampler = replace(learner.samplers(learner.settings, learner.store)[self._stage], **changes)
        return list(islice(sampler.batches_for_rank(learner.facts, 0, ranks), most))

    def step(self, batch: Batch) -> None:
        self.optimizer.zero_grad()
        for part in batch.split(1):
            backward(self.model(self.learner.inputs(self._stage, part)))
        if clip := self.learner.training.clip:
            nn.utils.clip_grad_norm_(self.model.parameters(), clip)
        self.optimizer.step()

    def rate(self, batches: list[Batch]) -> float:
        """Queries a second."""
        return rate(self.step, batches) * self.learner.queries_per_row


def backward(losses: Tensors) -> None:
    torch.stack(list(losses.values())).sum().backward()


def rate(work: Callable[[Batch], object], batches: list[Batch]) -> float:
    """Rows a second. The largest batch goes first, untimed, so that its memory is there."""
    work(max(batches, key=lambda batch: len(batch.rows)))
    return rows_in(batches) / seconds(lambda: [work(batch) is None for batch in batches])


def rows_in(batches: Iterable[Batch]) -> int:
    return sum(len(batch.rows) for batch in batches)


def stored(data: str, kind: Kind, scratch: str) -> Store:
    found = open_data(data, kind)
    return found if isinstance(found, Store) else Store.create(Folder.at(scratch) / kind, found)


def alone(work: Callable[..., Result], *arguments: Any, threads: int = 1) -> tuple[Result, float]:
    """The result and peak gigabytes of `work`, in a new process that is set up like a worker."""
    os.environ.update(CPU_ENVIRONMENT)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measured, work, arguments, threads).result()


def _measured(work: Callable[..., Result], arguments: Any, threads: int) -> tuple[Result, float]:
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    return work(*arguments), peak_bytes() / 1e9
