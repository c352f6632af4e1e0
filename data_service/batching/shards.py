"""The Ray Data side of training: the store's Parquet in, one stream of batches for each rank out.

Ray Train's own equal split drops the remainder and differs from run to run. Here each rank's
shard is its part of the planned batches, cut by a Ray Data task that runs ahead of the worker.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
import ray.train

from cluster.common.memory import release_freed_memory
from cluster.runtime import compat
from cluster.runtime.tasks import configure_ray_data
from cluster.storage.folder import StorageError
from data_service.batching.batches import Batch, BatchSampler
from data_service.core.facts import Facts
from data_service.store.parquet import read_parquet, to_facts
from data_service.store.store import Store

FACTS_DATASET = "facts"
BLOCK_BYTES = 8 * 2**20  # Small, so that the first step need not wait for many epochs' batches.
BLOCKS_AHEAD = 8
STEPS_PER_TABLE = 64
SCHEDULER_PAUSE_SECONDS = 0.1
# The fields of a `Batch` that travel flattened, each in a column of lists.
ARRAY_FIELDS = ("rows", "positions", "weights", "whole", "sizes")


def read_store(store: Store) -> ray.data.Dataset:
    """Read the store's facts, in their order, into the cluster's memory, once for the whole run."""
    configure_ray_data()
    folder = store.folder

    def read_facts(files: pa.Table) -> pa.Table:
        folder.mark_reachable()
        return read_parquet(folder, files["file"][0].as_py())

    try:
        # Ray's own Parquet reader takes many seconds to start, and does not wait out an outage.
        files = ray.data.from_arrow([pa.table({"file": [file]}) for file in store.fact_files])
        facts = files.map_batches(
            read_facts,
            batch_size=None,
            batch_format="pyarrow",
            num_cpus=0,  # Or it would wait, unseen, for another job to end.
        )
        facts.set_name("store")
        return facts.materialize()
    except Exception as error:  # Ray, Arrow and each file system have their own error types.
        cause = str(error).strip().splitlines()[-1]
        raise StorageError(
            f"The cluster cannot read the store {store.folder}: {cause}\n"
            "Its tasks have the credentials that the cluster was started with."
        ) from error


class PlannedShards(ray.train.DataConfig):
    """The data of each rank: all facts, for history and filters, and its batches of each stage."""

    def __init__(self, store: Store, samplers: list[BatchSampler], first_stage: int = 0) -> None:
        super().__init__(datasets_to_split=[])
        self._fact_count = store.manifest.counts.facts
        self._samplers = {
            _stage_name(stage): sampler
            for stage, sampler in enumerate(samplers)
            if stage >= first_stage
        }

    def datasets(self, facts: ray.data.Dataset) -> dict[str, ray.data.Dataset]:
        """Return the datasets to give Ray Train. Each is the facts, until `configure` cuts it."""
        return dict.fromkeys([FACTS_DATASET, *self._samplers], facts)

    def configure(
        self, datasets: dict[str, ray.data.Dataset], world_size: int, *_: Any, **__: Any
    ) -> list[dict[str, ray.data.DataIterator]]:
        """Return each rank's iterators by name. Ray Train calls this when it starts workers."""
        return [
            {name: self._shard(name, facts, rank, world_size) for name, facts in datasets.items()}
            for rank in range(world_size)
        ]

    def _shard(
        self, name: str, facts: ray.data.Dataset, rank: int, ranks: int
    ) -> ray.data.DataIterator:
        if name == FACTS_DATASET:
            return facts.iterator()
        shard = facts.map_batches(
            batch_tables,
            fn_args=(self._samplers[name], rank, ranks),
            batch_size=self._fact_count,  # A plan needs all rows, however many blocks hold them.
            batch_format="pyarrow",
            num_cpus=0,  # The workers hold every CPU. A task that asked for one would never run.
        )
        shard.context.target_max_block_size = BLOCK_BYTES
        # Or the task would fill the object store with the batches of hours to come.
        bytes_ahead = BLOCKS_AHEAD * BLOCK_BYTES
        limits = ray.data.ExecutionResources.for_limits(object_store_memory=bytes_ahead)
        shard.context.execution_options.resource_limits = limits
        compat.throttle_scheduler(shard.context, SCHEDULER_PAUSE_SECONDS)
        shard.set_name(f"{name}-rank-{rank}")
        return shard.iterator()


def batch_tables(
    facts: pa.Table, sampler: BatchSampler, rank: int, ranks: int
) -> Iterator[pa.Table]:
    """Yield one rank's batches, as tables with a row for each step."""
    # The array gets no name here, so that the sampler can free it once it has selected its rows.
    batches = sampler.batches_for_rank(to_facts(facts, prefer_int32=sampler.by_time), rank, ranks)
    while group := list(islice(batches, STEPS_PER_TABLE)):
        if group[0].step == 0:
            release_freed_memory()  # Selecting and planning have left large temporary arrays.
        columns: dict[str, list[Any]] = {"step": [batch.step for batch in group]}
        for field in ARRAY_FIELDS:
            columns[field] = [getattr(batch, field).ravel() for batch in group]
        yield pa.table(columns)


def worker_facts(store: Store) -> Facts:
    """Return all facts of the store, inside a Ray Train worker."""
    return to_facts(pa.concat_tables(_tables(FACTS_DATASET)), prefer_int32=store.kind == "events")


def worker_batches(stage: int) -> Iterator[Batch]:
    """Yield this rank's batches of a stage from its first step, inside a Ray Train worker."""
    for table in _tables(_stage_name(stage)):
        for index, step in enumerate(table["step"].to_pylist()):
            arrays = {field: np.array(table[field][index].values) for field in ARRAY_FIELDS}
            column_count = len(arrays["rows"]) // len(arrays["positions"])
            for field in ("rows", "whole"):
                arrays[field] = arrays[field].reshape(-1, column_count)
            yield Batch(step, **arrays)


def _tables(name: str) -> Iterator[pa.Table]:
    shard = ray.train.get_dataset_shard(name)
    return iter(shard.iter_batches(batch_size=None, batch_format="pyarrow"))


def _stage_name(stage: int) -> str:
    return f"stage-{stage}"
