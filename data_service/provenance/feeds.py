"""Which feeds have named each entity, which tells how far two feeds share their actors."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cluster.storage.versions import Versions
from data_service.store.manifest import StoreManifest
from data_service.store.parquet import add_table, read_parquet
from data_service.store.store import Store

NamedBy = dict[str, NDArray[np.int64]]
"""The ids of the entities that each feed has named, with or without repeats."""


def read_feeds(store: Store | None) -> NamedBy:
    if not (store and store.manifest.feeds_file):
        return {}
    table = read_parquet(store.folder, store.manifest.feeds_file)
    return {feed: np.flatnonzero(table[feed]) for feed in table.column_names}


def with_feeds(versions: Versions, manifest: StoreManifest, named_by: NamedBy) -> StoreManifest:
    size = manifest.counts.entities
    columns = {
        feed: np.bincount(ids, minlength=size) > 0
        for feed, ids in sorted(named_by.items())
        if len(ids)
    }
    counts = {feed: int(column.sum()) for feed, column in columns.items()}
    if len(columns) > 1:
        feeds_per_entity = np.sum(list(columns.values()), axis=0)
        counts["shared"] = int((feeds_per_entity > 1).sum())
    file = add_table(versions, "feeds", pa.table(columns)) if columns else None
    return manifest.replace(feeds_file=file, entities_by_feed=counts)
