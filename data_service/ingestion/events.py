"""The next version of a store of events. The driver sees names and counts, and never the rows."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from cluster.runtime.tasks import TaskRunner
from cluster.storage.versions import Versions
from data_service.core.facts import checksum
from data_service.core.layouts import Undivided
from data_service.datasets.snapshots import warn_of_lookalikes
from data_service.ingestion.blocks import Block, Positions, has_rows_between, without_rows
from data_service.ingestion.merging import Merged, NumberedBlock, Numbering, merge, number_names
from data_service.ingestion.outcomes import KEPT, REVISED, RowOutcomes, before_merging, reclassify
from data_service.ingestion.parsing import Report
from data_service.ingestion.revisions import Revisions, find_revisions
from data_service.ingestion.spans import Histogram, Span, add_up, plan_spans
from data_service.readers.feeds.codebooks import root_of
from data_service.store.manifest import Part, StoreCounts, StoreManifest
from data_service.store.parquet import parquet_bytes, read_parquet
from data_service.store.store import Store


@dataclass(frozen=True)
class _Changes:
    """What the stages of an append have written. The dictionaries go by a span's first time."""

    spans: list[Span]
    revisions: dict[int, Revisions]
    merged: dict[int, Merged]
    entities: Numbering
    relations: Numbering

    def parts(self, histogram: Histogram) -> list[Part]:
        """List the next version's parts, each narrowed to the times at which it has facts."""
        parts = []
        for span in self.spans:
            merged, revisions = self.merged.get(span.first), self.revisions.get(span.first)
            facts = tuple(merged.files) if merged else span.old.facts
            issues = tuple(revisions.files) if revisions else span.old.issues
            if facts:
                times = histogram.between(span.first, span.last).times.tolist()
                parts.append(Part(first=times[0], last=times[-1], facts=facts, issues=issues))
        return parts

    def outcomes(self, reports: list[Report]) -> RowOutcomes:
        outcomes = before_merging(report.rows for report in reports)
        for revisions in self.revisions.values():
            for root, count in revisions.counts_by_root.items():
                reclassify(outcomes, root, REVISED, count)
        roots = [root_of(name) for name in self.relations.names.to_pylist()]
        for merged in self.merged.values():
            for relation, count in enumerate(merged.counts_by_relation.tolist()):
                reclassify(outcomes, roots[relation], KEPT, count)
        return outcomes


@dataclass(frozen=True)
class EventAppend:
    """Adds parsed blocks to `store`, or makes the first version if that is None."""

    versions: Versions
    store: Store | None
    run_tasks: TaskRunner

    def write(
        self, blocks: list[Block], reports: list[Report], ignored_tables: set[str]
    ) -> tuple[StoreManifest, RowOutcomes]:
        """Write the files of the next version, without the blocks' rows from `ignored_tables`."""
        stored = Histogram(*self.store.times()) if self.store else add_up([])
        arrived = add_up((block.summary.times, block.summary.counts) for block in blocks)
        spans = plan_spans(self.store.parts if self.store else [], stored, arrived)
        changing = [span for span in spans if _may_change(span, blocks)]

        ignored = _rows_of(ignored_tables, blocks)
        revisions = self._find_revisions(blocks, ignored, changing)
        blocks = self._drop_rows(blocks, ignored, revisions.values())
        entities, relations = self._number_names(blocks)
        merged = self._merge(blocks, entities, relations, changing)

        changes = _Changes(spans, revisions, merged, entities, relations)
        return self._manifest(changes, stored, blocks, reports), changes.outcomes(reports)

    def _find_revisions(
        self, blocks: list[Block], ignored: dict[int, Positions], spans: list[Span]
    ) -> dict[int, Revisions]:
        if not any(block.summary.has_keys for block in blocks):
            # No row can be a revision, but a part that is cut must have its issues cut too.
            spans = [span for span in spans if span.is_cut and span.old.issues]
        work = partial(find_revisions, self.versions, blocks, ignored)
        outputs = self.run_tasks(work, spans, "revisions")
        return {span.first: output.summary for span, output in zip(spans, outputs, strict=True)}

    def _drop_rows(
        self, blocks: list[Block], ignored: dict[int, Positions], revisions: Iterable[Revisions]
    ) -> list[Block]:
        """Leave in the blocks only the rows that may become facts."""
        dropped = dict(ignored)
        for found in revisions:
            for number, rows in found.rows_by_block.items():
                dropped[number] = np.union1d(dropped.get(number, rows), rows)
        tasks = [(blocks[number], rows) for number, rows in dropped.items()]
        smaller = dict(zip(dropped, self.run_tasks(without_rows, tasks, "drop"), strict=True))
        return [smaller.get(number, block) for number, block in enumerate(blocks)]

    def _number_names(self, blocks: list[Block]) -> tuple[Numbering, Numbering]:
        entities = number_names(
            self.versions,
            "entities",
            self.store.manifest.entity_files if self.store else [],
            [block.summary.entities for block in blocks],
        )
        relations = number_names(
            self.versions,
            "relations",
            self.store.manifest.relation_files if self.store else [],
            [block.summary.relations for block in blocks],
        )
        if any(block.summary.feed == "table" for block in blocks):
            warn_of_lookalikes(entities.names.to_pylist(), relations.names.to_pylist())
        return entities, relations

    def _merge(
        self, blocks: list[Block], entities: Numbering, relations: Numbering, spans: list[Span]
    ) -> dict[int, Merged]:
        numbered = [
            NumberedBlock(block, entities.ids_by_block[number], relations.ids_by_block[number])
            for number, block in enumerate(blocks)
        ]
        outputs = self.run_tasks(partial(merge, self.versions, numbered), spans, "merge")
        return {span.first: output.summary for span, output in zip(spans, outputs, strict=True)}

    def _manifest(
        self, changes: _Changes, stored: Histogram, blocks: list[Block], reports: list[Report]
    ) -> StoreManifest:
        entities, relations = changes.entities, changes.relations
        histogram = add_up([stored, *(merged.histogram for merged in changes.merged.values())])
        fact_count = int(histogram.counts.sum())
        parts = changes.parts(histogram)
        facts_checksum = self._checksum(changes.merged.values())
        feeds_file, entities_by_feed = self._write_feeds(blocks, entities)
        return StoreManifest(
            kind="events",
            fingerprint=_fingerprint(facts_checksum, entities.names, relations.names),
            synthetic=False,
            checksum=facts_checksum,
            layout=self.store.layout if self.store else Undivided(),
            covered_until=self._covered_until(reports),
            parts=parts,
            fact_files=[file for part in parts for file in part.facts],
            entity_files=entities.files,
            relation_files=relations.files,
            times_file=self._write("times", {"time": histogram.times, "facts": histogram.counts}),
            feeds_file=feeds_file,
            entities_by_feed=entities_by_feed,
            # The ledger adds the rows that were dropped.
            counts=StoreCounts(
                rows_read=fact_count,
                facts=fact_count,
                dropped={},
                entities=len(entities.names),
                relations=len(relations.names),
            ),
        )

    def _write_feeds(
        self, blocks: list[Block], entities: Numbering
    ) -> tuple[str | None, dict[str, int]]:
        """Record which feeds have named each entity. Return the file, and each feed's count."""
        entity_count = len(entities.names)
        is_named_by: dict[str, np.ndarray] = {}
        if self.store and self.store.manifest.feeds_file:
            old = read_parquet(self.store.folder, self.store.manifest.feeds_file)
            for feed in old.column_names:
                is_named_by[feed] = np.pad(old[feed], (0, entity_count - len(old)))
        for number, block in enumerate(blocks):
            ids = entities.ids_by_block[number]
            if len(ids):
                is_named = is_named_by.setdefault(block.summary.feed, np.zeros(entity_count, bool))
                is_named[ids] = True
        if not is_named_by:
            return None, {}

        columns = dict(sorted(is_named_by.items()))
        counts = {feed: int(column.sum()) for feed, column in columns.items()}
        if len(columns) > 1:
            feeds_per_entity = np.sum(list(columns.values()), axis=0)
            counts["shared"] = int((feeds_per_entity > 1).sum())
        return self._write("feeds", columns), counts

    def _checksum(self, merged: Iterable[Merged]) -> int:
        """Add the new facts' checksums to the store's, so that its facts need not be read."""
        if self.store is None:
            old = 0
        elif self.store.manifest.checksum is None:  # The store was made from a benchmark.
            old = checksum(self.store.facts())
        else:
            old = self.store.manifest.checksum
        return (old + sum(result.checksum for result in merged)) % 2**64

    def _covered_until(self, reports: list[Report]) -> int | None:
        ends = [report.covered_until for report in reports]
        if self.store:
            ends.append(self.store.manifest.covered_until)
        return max((end for end in ends if end is not None), default=None)

    def _write(self, subfolder: str, columns: dict[str, Any]) -> str:
        return self.versions.add_file(subfolder, ".parquet", parquet_bytes(pa.table(columns)))


def _may_change(span: Span, blocks: list[Block]) -> bool:
    return span.is_cut or any(has_rows_between(block, span.first, span.last) for block in blocks)


def _rows_of(tables: set[str], blocks: list[Block]) -> dict[int, Positions]:
    """Find the tables' rows, by the number of their block."""
    return {
        number: block.summary.rows_of(tables)
        for number, block in enumerate(blocks)
        if any(table in tables for table, _ in block.summary.tables)
    }


def _fingerprint(facts_checksum: int, entities: pa.Array, relations: pa.Array) -> str:
    digest = hashlib.sha256(str(facts_checksum).encode())
    for names in (entities, relations):
        digest.update("\n".join([*names.to_pylist(), ""]).encode() + b"\0")
    return digest.hexdigest()[:16]
