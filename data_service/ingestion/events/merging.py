"""The last stage: the rows of a span get their ids, lose their repeats, and join its part."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cluster.storage.versions import Versions
from data_service.core.facts import RELATION, TIME, Facts, are_among, checksum, no_events
from data_service.core.histogram import Histogram
from data_service.ingestion.blocks import Block, has_rows_between, rows_between
from data_service.ingestion.events.spans import Span, SpanFiles
from data_service.ingestion.intake import Sources
from data_service.provenance.reports import (
    UNTRACED,
    distinct,
    facts_of,
    no_reports,
    reports_table,
    tally,
)
from data_service.store.parquet import (
    add_rows,
    facts_table,
    read_parquet,
    to_facts,
    vocabulary_table,
)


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
    tables = {file: read_parquet(versions.folder, file) for file in files}
    known = [chunk for table in tables.values() for chunk in table["name"].chunks]
    known_count = sum(map(len, known))
    encoded = pa.chunked_array(known + names_by_block, "str").combine_chunks().dictionary_encode()
    ends = np.cumsum([len(names) for names in names_by_block])
    ids_by_block = np.split(encoded.indices.to_numpy()[known_count:], ends[:-1])
    new = vocabulary_table(encoded.dictionary[known_count:], first_id=known_count)
    next_files = add_rows(versions, subfolder, files, new, tables.__getitem__)
    return Numbering(encoded.dictionary, next_files, ids_by_block)


@dataclass(frozen=True)
class NumberedBlock:
    """A block, with the store's id of each of its names."""

    block: Block
    entity_ids: np.ndarray
    relation_ids: np.ndarray

    def reports_in(self, span: Span, sources: Sources) -> pa.Table:
        positions, rows = rows_between(self.block, span.first, span.last)
        subjects = self.entity_ids[rows["subject"].to_numpy()]
        relations = self.relation_ids[rows["relation"].to_numpy()]
        objects = self.entity_ids[rows["object"].to_numpy()]
        facts = np.column_stack([subjects, relations, objects, rows["time"].to_numpy()])
        summary = self.block.summary
        # A table that is not new has no number, and no rows left either.
        numbers = np.array([sources.numbers.get(table, UNTRACED) for table, _ in summary.tables])
        links = rows["link"].cast("str") if "link" in rows.column_names else None
        return reports_table(facts, numbers[summary.tables_at(positions)], 1, links)


@dataclass(frozen=True)
class Merged:
    """The result of merging one span."""

    fact_files: list[str]
    """All of the part's. The fields after the files describe only what has changed."""
    report_files: list[str]
    histogram: Histogram
    counts_by_relation: np.ndarray
    checksum: int
    lost: Counter[int]
    """How many facts each changed source no longer states, by its number."""


def merge(
    versions: Versions, blocks: list[NumberedBlock], sources: Sources, stored: Histogram, span: Span
) -> Iterator[tuple[Merged, None]]:
    """Write the blocks' reports in `span`, and those of their facts that the store lacks."""
    inside = [one for one in blocks if has_rows_between(one.block, span.first, span.last)]
    arrived = [numbered.reports_in(span, sources) for numbered in inside]
    reports = tally(pa.concat_tables([no_reports(), *arrived]))
    facts = distinct(facts_of(reports))
    old_facts = SpanFiles(versions, span, "facts", span.old.facts)
    new = facts[~are_among(facts, _at_times(old_facts, stored, np.unique(facts[:, TIME])))]

    old_reports = SpanFiles(versions, span, "reports", span.old.reports)
    lost: Counter[int] = Counter()
    if sources.changed:
        reports, lost = sources.beyond_earlier_versions(reports, old_reports.tables())
    if not span.old.reports:
        untraced = [reports_table(to_facts(table), UNTRACED) for table in old_facts.tables()]
        reports = pa.concat_tables([*untraced, reports])

    files = old_facts.add(facts_table("events", new)), old_reports.add(reports)
    by_relation = np.bincount(new[:, RELATION])
    yield Merged(*files, Histogram.of(new[:, TIME]), by_relation, checksum(new), lost), None


def _at_times(files: SpanFiles, stored: Histogram, times: np.ndarray) -> Facts:
    """Find the store's facts at these times. Those of a live feed are in the last small files."""
    found, tables = [no_events()], files.newest_first()
    lacking = int(stored.counts[np.isin(stored.times, times)].sum())
    while lacking > 0:
        table = next(tables)
        found.append(to_facts(table.filter(np.isin(table["time"], times))))
        lacking -= len(found[-1])
    return np.concatenate(found)
