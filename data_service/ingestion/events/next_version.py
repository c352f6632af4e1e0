"""The next version of a store of events. The driver sees names and counts, and never the rows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cluster.runtime.tasks import TaskRunner
from cluster.storage.versions import Versions
from data_service.core.graph import ingested_fingerprint
from data_service.core.histogram import add_up
from data_service.core.layouts import Undivided
from data_service.corrections.events import narrowed
from data_service.datasets.snapshots import warn_of_lookalikes
from data_service.ingestion.blocks import Block, Positions, has_rows_between, without_rows
from data_service.ingestion.events.merging import (
    Merged,
    NumberedBlock,
    Numbering,
    merge,
    number_names,
)
from data_service.ingestion.events.revisions import Revisions, find_revisions
from data_service.ingestion.events.spans import Span, plan_spans
from data_service.ingestion.intake import Appended, Sources
from data_service.ingestion.parsing.report import Report
from data_service.provenance.accounts import REVISED, before_merging, count_roots, reclassify
from data_service.provenance.feeds import NamedBy, read_feeds, with_feeds
from data_service.store.manifest import Part, StoreCounts, StoreManifest
from data_service.store.parquet import add_rows, times_table
from data_service.store.store import Store


@dataclass(frozen=True)
class _Changes:
    """What the stages of an append have written. The dictionaries go by a span's first time."""

    spans: list[Span]
    revisions: dict[int, Revisions]
    merged: dict[int, Merged]
    entities: Numbering
    relations: Numbering

    def part_of(self, span: Span) -> Part:
        part = span.old.replace(first=span.first, last=span.last)
        if merged := self.merged.get(span.first):
            part = part.replace(facts=merged.fact_files, reports=merged.report_files)
        if revisions := self.revisions.get(span.first):
            part = part.replace(issues=revisions.files)
        return part

    def appended(self, manifest: StoreManifest, reports: list[Report]) -> Appended:
        by_table = {report.name: before_merging([report.rows]) for report in reports}
        for revisions in self.revisions.values():
            for (table, root), count in revisions.counts.items():
                reclassify(by_table[table], root, REVISED, count)
        relations = self.relations.names.to_pylist()
        new_facts: Counter[str] = Counter()
        lost: Counter[int] = Counter()
        for merged in self.merged.values():
            new_facts += count_roots(merged.counts_by_relation, relations)
            lost += merged.lost
        return Appended(manifest, by_table, new_facts, lost)


@dataclass(frozen=True)
class EventAppend:
    """Adds parsed blocks to `store`, or makes the first version if that is None."""

    versions: Versions
    store: Store | None
    run_tasks: TaskRunner

    def write(self, blocks: list[Block], reports: list[Report], sources: Sources) -> Appended:
        """Write the files of the next version. Only the rows of these reports' tables count."""
        stored = self.store.times() if self.store else add_up([])
        arrived = add_up(report.times for report in reports)
        spans = plan_spans(self.store.parts if self.store else [], stored, arrived)
        changing = [span for span in spans if _may_change(span, blocks, sources)]

        ignored = _rows_of_other_tables({report.name for report in reports}, blocks)
        revisions = self._find_revisions(blocks, ignored, changing)
        blocks = self._drop_rows(blocks, ignored, revisions.values())
        entities, relations = self._number_names(blocks)
        numbered = [
            NumberedBlock(block, entities.ids_by_block[number], relations.ids_by_block[number])
            for number, block in enumerate(blocks)
        ]
        work = partial(merge, self.versions, numbered, sources, stored)
        outputs = self.run_tasks(work, changing, "merge")
        merged = {span.first: out.summary for span, out in zip(changing, outputs, strict=True)}

        changes = _Changes(spans, revisions, merged, entities, relations)
        manifest = self._manifest(changes, reports)
        manifest = with_feeds(self.versions, manifest, self._named_by(numbered))
        return changes.appended(manifest, reports)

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

    def _manifest(self, changes: _Changes, reports: list[Report]) -> StoreManifest:
        store, entities, relations = self.store, changes.entities, changes.relations
        added = add_up(merged.histogram for merged in changes.merged.values())
        if store:
            histogram = add_up([store.times(), added])
            times_files = store.add_times(self.versions, added)
        else:
            histogram = added
            times_files = add_rows(self.versions, "times", [], times_table(added))
        parts = narrowed([changes.part_of(span) for span in changes.spans], histogram)
        # Checksums add up, so the store's own facts need not be read.
        checksum = sum(merged.checksum for merged in changes.merged.values())
        checksum = (checksum + (store.checksum if store else 0)) % 2**64
        names = entities.names.to_pylist(), relations.names.to_pylist()
        ends = [store and store.manifest.covered_until, *(r.covered_until for r in reports)]
        fact_count = int(histogram.counts.sum())
        return StoreManifest(
            kind="events",
            fingerprint=ingested_fingerprint(checksum, *names),
            synthetic=False,
            checksum=checksum,
            layout=store.layout if store else Undivided(),
            covered_until=max((end for end in ends if isinstance(end, int)), default=None),
            parts=parts,
            fact_files=[file for part in parts for file in part.facts],
            entity_files=entities.files,
            relation_files=relations.files,
            times_files=times_files,
            # The rows that were dropped are added with the ledger.
            counts=StoreCounts(
                rows_read=fact_count,
                facts=fact_count,
                dropped={},
                entities=len(entities.names),
                relations=len(relations.names),
            ),
        )

    def _named_by(self, blocks: list[NumberedBlock]) -> NamedBy:
        lists = {feed: [ids] for feed, ids in read_feeds(self.store).items()}
        for numbered in blocks:
            lists.setdefault(numbered.block.summary.feed, []).append(numbered.entity_ids)
        return {feed: np.concatenate(ids) for feed, ids in lists.items()}


def _may_change(span: Span, blocks: list[Block], sources: Sources) -> bool:
    """A changed file's earlier times are visited too, to see whether it has lost rows there."""
    had_rows = any(a <= span.last and b >= span.first for a, b in sources.changed.values())
    has_rows = any(has_rows_between(block, span.first, span.last) for block in blocks)
    return span.is_cut or had_rows or has_rows


def _rows_of_other_tables(tables: set[str], blocks: list[Block]) -> dict[int, Positions]:
    """Find them by the number of their block."""
    others = [{table for table, _ in block.summary.tables} - tables for block in blocks]
    return {at: blocks[at].summary.rows_of(names) for at, names in enumerate(others) if names}
