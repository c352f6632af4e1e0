"""The last stage: the rows of a span get their ids, lose their repeats, and join its part."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cluster.storage.versions import Versions
from data_service.core.facts import COLUMNS, RELATION, TIME, Facts, checksum, time_keys
from data_service.ingestion.blocks import Block, has_rows_between, rows_between
from data_service.ingestion.spans import Histogram, Span, add_rows
from data_service.store.parquet import facts_table, read_parquet, to_facts, vocabulary_table


@dataclass(frozen=True)
class Numbering:
    """The store's entities, or its relations, after an append."""

    names: pa.Array
    files: list[str]
    ids_by_block: list[np.ndarray]
    """For each block, the store's id of each of the block's names."""


def number_names(
    versions: Versions, subfolder: str, files: list[str], names_by_block: list[pa.Array]
) -> Numbering:
    """Give the next ids to the names that `files` do not hold yet, and write those names.

    Ids follow the order of first use, so one ingest gives the same ids as many appends.
    """
    tables = [read_parquet(versions.folder, file) for file in files]
    known = [chunk for table in tables for chunk in table["name"].chunks]
    known_count = sum(map(len, known))
    encoded = pa.chunked_array(known + names_by_block, "str").combine_chunks().dictionary_encode()
    ends = np.cumsum([len(names) for names in names_by_block])
    ids_by_block = np.split(encoded.indices.to_numpy()[known_count:], ends[:-1])
    new = vocabulary_table(encoded.dictionary[known_count:], first_id=known_count)
    next_files = add_rows(versions, subfolder, files, tables, new)
    return Numbering(encoded.dictionary, next_files, ids_by_block)


@dataclass(frozen=True)
class NumberedBlock:
    """A block, with the store's id of each of its names."""

    block: Block
    entity_ids: np.ndarray
    relation_ids: np.ndarray

    def facts_in(self, span: Span) -> Facts:
        _, rows = rows_between(self.block, span.first, span.last)
        subjects = self.entity_ids[rows["subject"].to_numpy()]
        relations = self.relation_ids[rows["relation"].to_numpy()]
        objects = self.entity_ids[rows["object"].to_numpy()]
        return np.column_stack([subjects, relations, objects, rows["time"].to_numpy()])


@dataclass(frozen=True)
class Merged:
    """The result of merging one span."""

    files: list[str]
    """All fact files of the part. The other fields describe only its new facts."""
    histogram: Histogram
    counts_by_relation: np.ndarray
    checksum: int


def merge(
    versions: Versions, blocks: list[NumberedBlock], span: Span
) -> Iterator[tuple[Merged, None]]:
    """Write those of the blocks' facts in `span` that the store does not have yet."""
    old = span.read_old(versions, span.old.facts)
    arrived = [
        numbered.facts_in(span)
        for numbered in blocks
        if has_rows_between(numbered.block, span.first, span.last)
    ]
    no_facts = np.zeros((0, len(COLUMNS["events"])), np.int64)
    facts = np.concatenate([no_facts, *map(to_facts, old), *arrived])
    # The old facts come first, so a fact is new if its first occurrence lies after them.
    _, first_rows = np.unique(time_keys(facts), return_index=True)
    new = facts[first_rows[first_rows >= sum(map(len, old))]]
    files = span.write(versions, "facts", span.old.facts, old, facts_table("events", new))
    histogram = Histogram(*np.unique(new[:, TIME], return_counts=True))
    yield Merged(files, histogram, np.bincount(new[:, RELATION]), checksum(new)), None
