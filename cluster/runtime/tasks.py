"""One function over many tasks: as a stage of Ray Data or, for little work, in this process."""

import logging
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import pyarrow as pa

from cluster.common.errors import TidegraphError
from cluster.common.memory import reuse_freed_memory
from cluster.common.settings import ClusterSettings
from cluster.runtime import compat
from cluster.runtime.connection import is_connected, ray_cluster
from cluster.runtime.sizing import find_room, live_nodes

Task = TypeVar("Task")
Summary = TypeVar("Summary")
Work = Callable[[Task], Iterable[tuple[Summary, pa.Table | None]]]
"""Yields results in two parts: a small summary for the driver, and rows for later tasks."""


@dataclass(frozen=True)
class Output(Generic[Summary]):
    summary: Summary
    _block: Any
    """The rows, or a reference to the Ray Data block that holds them at `_index`."""
    _index: int | None = None

    def rows(self) -> pa.Table:
        if self._index is None:
            return self._block
        import ray

        return pa.ipc.open_stream(ray.get(self._block)["rows"][self._index].as_buffer()).read_all()


@dataclass(frozen=True)
class TaskRunner:
    on_cluster: bool

    def __call__(
        self, work: Work[Task, Summary], tasks: Sequence[Task], name: str
    ) -> Iterator[Output[Summary]]:
        """The results in the order of the tasks. A task's TidegraphError is raised here."""
        if not self.on_cluster or not tasks:
            yield from (Output(*result) for task in tasks for result in work(task))
            return
        import ray.data

        def run(batch: pa.Table, tasks: Sequence[Task]) -> Iterator[pa.Table]:
            reuse_freed_memory()
            for number in batch["id"].to_pylist():
                yield from _packed(work, tasks[number])

        run.__name__ = run.__qualname__ = name  # The dashboard shows it.
        configure_ray_data()
        stage = ray.data.range(len(tasks), override_num_blocks=len(tasks)).map_batches(
            run, fn_args=(tasks,), batch_size=None, batch_format="pyarrow"
        )
        stage.set_name(name)
        # Read where the block lies, so that its rows never come to the driver.
        summaries = ray.remote(num_cpus=0)(_summaries)
        for block in compat.stream_block_refs(stage):
            for index, pickled in enumerate(ray.get(summaries.remote(block))):
                if isinstance(summary := pickle.loads(pickled), TidegraphError):
                    raise summary
                yield Output(summary, block, index)


@contextmanager
def task_runner(is_large: bool, is_worthwhile: bool) -> Iterator[tuple[TaskRunner, int]]:
    """Ray Data and its cores: for large work, and in a job for all that is worth it."""
    if not (is_large or (is_worthwhile and (is_connected() or os.environ.get("RAY_ADDRESS")))):
        yield TaskRunner(on_cluster=False), 1
        return
    with ray_cluster():
        find_room(ClusterSettings(workers=1, cpus=1, device="cpu"))
        yield TaskRunner(on_cluster=True), sum(node.cpus for node in live_nodes())


def configure_ray_data() -> None:
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.execution_options.preserve_order = True


def _packed(work: Work[Task, Summary], task: Task) -> Iterator[pa.Table]:
    def row(summary: object, rows: pa.Table | None) -> pa.Table:
        sink = pa.BufferOutputStream()
        if rows is not None:
            with pa.ipc.new_stream(sink, rows.schema) as writer:
                writer.write_table(rows)
        cells = {"summary": pickle.dumps(summary), "rows": memoryview(sink.getvalue())}
        return pa.table({name: pa.array([cell], pa.large_binary()) for name, cell in cells.items()})

    try:
        yield from (row(*result) for result in work(task))
    except TidegraphError as error:
        yield row(error, None)


def _summaries(block: pa.Table) -> list[bytes]:
    return block["summary"].to_pylist() if len(block) else []
