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
"""Does one task. Each result has a small summary for the driver, and rows for later tasks."""


@dataclass(frozen=True)
class Output(Generic[Summary]):
    """One result of a task. Its rows stay in the object store until a process asks for them."""

    summary: Summary
    _block: Any
    """The rows, or a reference to the Ray Data block that holds them at `_index`."""
    _index: int | None = None

    def rows(self) -> pa.Table:
        if self._index is None:
            return self._block
        import ray

        serialized = ray.get(self._block)["rows"][self._index].as_buffer()
        return pa.ipc.open_stream(serialized).read_all()


@dataclass(frozen=True)
class TaskRunner:
    """Runs a function on each of many tasks, with Ray Data or in this process."""

    on_cluster: bool

    def __call__(
        self, work: Work[Task, Summary], tasks: Sequence[Task], name: str
    ) -> Iterator[Output[Summary]]:
        """Yield the results in the order of the tasks. A task's TidegraphError is raised here."""
        if self.on_cluster and tasks:
            yield from _run_on_cluster(work, tasks, name)
            return
        for task in tasks:
            for summary, rows in work(task):
                yield Output(summary, rows)


@contextmanager
def task_runner(is_large: bool, is_worthwhile: bool) -> Iterator[tuple[TaskRunner, int]]:
    """Provide a runner, and the number of cores that it has.

    Large work goes to Ray Data even if a cluster must be started for it. Work that is only
    worthwhile goes there if a cluster is at hand, as it is in a job. All else stays here.
    """
    has_cluster = is_connected() or bool(os.environ.get("RAY_ADDRESS"))
    if is_large or (is_worthwhile and has_cluster):
        with ray_cluster():
            find_room(ClusterSettings(workers=1, cpus=1, device="cpu"))
            yield TaskRunner(on_cluster=True), sum(node.cpus for node in live_nodes())
    else:
        yield TaskRunner(on_cluster=False), 1


def configure_ray_data() -> None:
    """Make Ray Data quiet, and make it keep the order of blocks."""
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.execution_options.preserve_order = True


def _run_on_cluster(
    work: Work[Task, Summary], tasks: Sequence[Task], name: str
) -> Iterator[Output[Summary]]:
    import ray.data

    def run(batch: pa.Table, tasks: Sequence[Task]) -> Iterator[pa.Table]:
        reuse_freed_memory()
        for number in batch["id"].to_pylist():
            yield from _packed_results(work, tasks[number])

    run.__name__ = run.__qualname__ = name  # The dashboard shows it.
    configure_ray_data()
    task_numbers = ray.data.range(len(tasks), override_num_blocks=len(tasks))
    stage = task_numbers.map_batches(run, fn_args=(tasks,), batch_size=None, batch_format="pyarrow")
    stage.set_name(name)
    # A block's summaries are read where the block is, so that its rows never come to the driver.
    read_summaries = ray.remote(num_cpus=0)(_summaries)
    for block in compat.stream_block_refs(stage):
        for index, pickled in enumerate(ray.get(read_summaries.remote(block))):
            summary = pickle.loads(pickled)
            if isinstance(summary, TidegraphError):
                raise summary
            yield Output(summary, block, index)


def _packed_results(work: Work[Task, Summary], task: Task) -> Iterator[pa.Table]:
    """Do the task. Its error travels as a summary, because Ray Data would wrap it in a trace."""
    try:
        for summary, rows in work(task):
            yield _pack(summary, rows)
    except TidegraphError as error:
        yield _pack(error, None)


def _pack(summary: object, rows: pa.Table | None) -> pa.Table:
    """Serialize a result as a table of one row, so that results of any schema can share a block."""
    sink = pa.BufferOutputStream()
    if rows is not None:
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_table(rows)
    cells = {"summary": pickle.dumps(summary), "rows": memoryview(sink.getvalue())}
    return pa.table({name: pa.array([cell], pa.large_binary()) for name, cell in cells.items()})


def _summaries(block: pa.Table) -> list[bytes]:
    return block["summary"].to_pylist() if len(block) else []
