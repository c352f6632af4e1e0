"""The Ray Data side of training: for each rank, a dataset that streams its shards and batches.

Ray Train's own equal split drops the remainder and differs from run to run. Here a Ray Data task
for each visit reads the store, cuts the rank's part of the planned batches, and runs ahead of it.
"""

import pickle
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import ray.data
import ray.train

from cluster.common.errors import TidegraphError
from cluster.common.memory import release_freed_memory
from cluster.runtime import compat
from cluster.runtime.tasks import configure_ray_data
from data_service.batching.batches import Batch
from data_service.batching.streams import BatchStream, Item, Visit, with_shards

BLOCK_BYTES = 8 * 2**20  # Small, so that the first step need not wait for many epochs' batches.
BLOCKS_AHEAD = 8
STEPS_PER_TABLE = 64
SCHEDULER_PAUSE_SECONDS = 0.1


class PlannedBatches(ray.train.DataConfig):
    """Gives each rank a dataset for each stage."""

    def __init__(self, stages: Mapping[int, tuple[BatchStream, int]]) -> None:
        """`stages` has the stream of each stage that is left, and how many steps it has done."""
        super().__init__(datasets_to_split=[])
        self._stages = {_stage_name(stage): work for stage, work in stages.items()}

    def datasets(self) -> dict[str, ray.data.Dataset]:
        """Return the datasets to give Ray Train: for each stage, a row for each of its visits."""
        configure_ray_data()
        datasets = {}
        for name, (stream, steps_done) in self._stages.items():
            # A finished stage is still evaluated, but reads nothing. Ray needs a row all the same.
            visits = stream.visits(steps_done) or stream.visits()[-1:] or [Visit()]
            datasets[name] = ray.data.from_arrow([row_of(visit) for visit in visits])
        return datasets

    def configure(
        self, datasets: dict[str, ray.data.Dataset], world_size: int, *_: Any, **__: Any
    ) -> list[dict[str, ray.data.DataIterator]]:
        """Return each rank's iterators by name. Ray Train calls this when it starts workers."""
        return [
            {name: self._iterator(name, rows, rank, world_size) for name, rows in datasets.items()}
            for rank in range(world_size)
        ]

    def _iterator(
        self, name: str, visits: ray.data.Dataset, rank: int, ranks: int
    ) -> ray.data.DataIterator:
        stream, _ = self._stages[name]
        dataset = visits.map_batches(
            read_shards,
            fn_args=(stream, rank, ranks),
            batch_size=None,
            batch_format="pyarrow",
            num_cpus=0,  # The workers hold every CPU. A task that asked for one would never run.
            compute=ray.data.TaskPoolStrategy(size=1),  # Each task holds a shard's events.
        )
        dataset.context.target_max_block_size = BLOCK_BYTES
        # Or the task would fill the object store with the batches of hours to come.
        bytes_ahead = BLOCKS_AHEAD * BLOCK_BYTES
        limits = ray.data.ExecutionResources.for_limits(object_store_memory=bytes_ahead)
        dataset.context.execution_options.resource_limits = limits
        compat.throttle_scheduler(dataset.context, SCHEDULER_PAUSE_SECONDS)
        dataset.set_name(f"{name}-rank-{rank}")
        return dataset.iterator()


def row_of(visit: Visit) -> pa.Table:
    return pa.Table.from_pylist([vars(visit)])


def read_shards(visits: pa.Table, stream: BatchStream, rank: int, ranks: int) -> Iterator[pa.Table]:
    """Yield one rank's items, pickled, a few to a table. The dashboard shows this name."""
    items: list[Item | TidegraphError] = []
    try:
        for visit in visits.to_pylist():
            for item in stream.read(Visit(**visit), rank, ranks):
                items.append(item)
                if len(items) == STEPS_PER_TABLE or not isinstance(item, Batch):
                    yield _packed(items)
                    items = []
                    release_freed_memory()  # Merging and planning leave large temporary arrays.
    except TidegraphError as error:  # It travels as an item, or Ray Data would wrap it in a trace.
        items.append(error)
    yield _packed(items)


def worker_batches(stage: int) -> Iterator[Batch]:
    """Yield this rank's remaining batches of a stage, inside a Ray Train worker."""
    dataset = ray.train.get_dataset_shard(_stage_name(stage))
    return with_shards(_unpacked(dataset.iter_batches(batch_size=None, batch_format="pyarrow")))


def _packed(items: list[Item | TidegraphError]) -> pa.Table:
    return pa.table({"items": pa.array([pickle.dumps(items)], pa.large_binary())})


def _unpacked(tables: Iterator[pa.Table]) -> Iterator[Item]:
    for table in tables:
        for cell in table["items"]:
            for item in pickle.loads(cell.as_buffer()):
                if isinstance(item, TidegraphError):
                    raise item
                yield item


def _stage_name(stage: int) -> str:
    return f"stage-{stage}"
