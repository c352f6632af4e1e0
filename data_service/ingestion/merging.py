"""The last stage: the rows of a span get their ids, lose their repeats, and join its part."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cluster.storage.versions import Versions
from data_service.core.facts import RELATION, TIME, checksum, time_keys
from data_service.ingestion.blocks import Block, rows_between, touches
from data_service.ingestion.spans import Histogram, Span
from data_service.store.parquet import facts_table, to_facts


@dataclass(frozen=True)
class Numbering:
    """The store's names after an append, and the id of each name of each block."""

    names: pa.Array
    ids: list[np.ndarray]

    @classmethod
    def of(cls, known: pa.Array, by_block: list[pa.Array]) -> "Numbering":
        """New names follow the known ones in order of first use, as they would append by append."""
        merged = pa.chunked_array([known, *by_block], "str").combine_chunks().dictionary_encode()
        ends = np.cumsum([len(names) for names in (known, *by_block)])
        return cls(merged.dictionary, np.split(merged.indices.to_numpy(), ends)[1:-1])


@dataclass(frozen=True)
class Merged:
    """Of the facts that are new, but for `files`."""

    files: list[str]
    times: Histogram
    by_relation: np.ndarray
    checksum: int


def with_ids(rows: pa.Table, entities: np.ndarray, relations: np.ndarray) -> np.ndarray:
    subject, relation, target, time = (column.to_numpy() for column in rows.columns[:4])
    return np.column_stack([entities[subject], relations[relation], entities[target], time])


def merge(
    versions: Versions, blocks: list[tuple[Block, np.ndarray, np.ndarray]], span: Span
) -> Iterator[tuple[Merged, None]]:
    """Each block comes with the ids of its entities and of its relations."""
    old = span.old_tables(versions, span.old.facts)
    arrived = [
        with_ids(rows_between(block, span.first, span.last)[1], *ids)
        for block, *ids in blocks
        if touches(block, span.first, span.last)
    ]
    facts = np.concatenate([np.zeros((0, 4), np.int64), *map(to_facts, old), *arrived])
    firsts = np.unique(time_keys(facts), return_index=True)[1]
    new = facts[firsts[firsts >= sum(map(len, old))]]
    files = span.add(versions, "facts", span.old.facts, old, facts_table("events", new))
    times = np.unique(new[:, TIME], return_counts=True)
    yield Merged(files, times, np.bincount(new[:, RELATION]), checksum(new)), None
