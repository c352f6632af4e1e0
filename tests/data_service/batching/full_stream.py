"""Leaves a worker's stream of batches full, and prints the scheduler's rounds per second."""

import sys
import time
from unittest.mock import patch

from ray.data._internal.execution.streaming_executor import StreamingExecutor

from cluster.runtime.connection import ray_cluster
from data_service.batching import ray_data
from data_service.batching.batches import BatchSampler
from data_service.batching.streams import WholeStream
from tests.support import small_events, store_of

if __name__ == "__main__":
    store = store_of(small_events(), sys.argv[1])
    step = StreamingExecutor._scheduling_loop_step
    sampler = BatchSampler(lambda facts: facts, (0,), 10**6, 64)
    planned = ray_data.PlannedBatches({0: (WholeStream(store, sampler), 0)})
    with (
        ray_cluster(),
        patch.object(ray_data, "BLOCK_BYTES", 2**16),
        patch.object(StreamingExecutor, step.__name__, autospec=True, side_effect=step) as rounds,
    ):
        (rank_shards,) = planned.configure(planned.datasets(), 1)
        stream = iter(rank_shards["stage-0"].iter_batches(batch_size=None, batch_format="pyarrow"))
        next(stream)
        before, started = rounds.call_count, time.monotonic()
        time.sleep(4)
        print((rounds.call_count - before) / (time.monotonic() - started))
        stream.close()
