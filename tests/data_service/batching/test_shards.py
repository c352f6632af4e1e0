import numpy as np
import pyarrow as pa

from data_service.batching import shards
from data_service.batching.batches import BatchSampler
from data_service.core.facts import COLUMNS
from tests.support import small_events


def test_batches_arrive_through_tables_as_the_sampler_made_them(monkeypatch):
    facts = small_events().facts
    sampler = BatchSampler(np.asarray, (0,), 2, 2, by_time=True, add_inverses=True, joined=2)
    table = pa.table(dict(zip(COLUMNS["events"], facts.T, strict=True)))
    tables = list(shards.batch_tables(table, sampler, rank=1, ranks=3))
    assert [len(table) for table in tables] == [64, 26]

    monkeypatch.setattr(shards, "_tables", {"stage-4": tables}.get)
    expected = sampler.batches_for_rank(facts, rank=1, ranks=3)
    for found, batch in zip(shards.worker_batches(stage=4), expected, strict=True):
        np.testing.assert_equal(vars(found), vars(batch))
