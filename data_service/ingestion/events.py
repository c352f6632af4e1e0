"""The next version of a store of events. The driver sees names and counts, and never the rows."""

import hashlib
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
from data_service.ingestion.blocks import Block, Rows, touches, without_rows
from data_service.ingestion.ledger import RowOutcomes, outcomes_of
from data_service.ingestion.merging import Merged, Numbering, merge
from data_service.ingestion.parsing import KEPT, Report
from data_service.ingestion.revisions import Revisions, find_revisions
from data_service.ingestion.spans import Span, add_rows, add_up, plan_spans
from data_service.readers.feeds.codebooks import root_of
from data_service.store.manifest import Part, StoreCounts, StoreManifest
from data_service.store.parquet import parquet_bytes, read_parquet, vocabulary_table
from data_service.store.store import Store


@dataclass(frozen=True)
class EventAppend:
    versions: Versions
    store: Store | None
    run_tasks: TaskRunner

    def write(
        self, blocks: list[Block], reports: list[Report], known: set[str]
    ) -> tuple[StoreManifest, RowOutcomes]:
        """Write the files of the next version. The rows of the `known` tables are passed over."""
        before = self.store.manifest if self.store else None
        old_times = self.store.times() if self.store else add_up([])
        new_times = add_up((block.summary.times, block.summary.counts) for block in blocks)
        spans = plan_spans(self.store.parts if self.store else [], old_times, new_times)
        busy = [s for s in spans if s.is_cut or any(touches(b, s.first, s.last) for b in blocks)]

        blocks, revisions = self._without_revisions(blocks, busy, known)
        entities, entity_files = self._number(
            "entities", before.entity_files if before else [], [b.summary.entities for b in blocks]
        )
        relations, relation_files = self._number(
            "relations",
            before.relation_files if before else [],
            [b.summary.relations for b in blocks],
        )
        if any(block.summary.feed == "table" for block in blocks):
            warn_of_lookalikes(entities.names.to_pylist(), relations.names.to_pylist())
        with_ids = list(zip(blocks, entities.ids, relations.ids, strict=True))
        outputs = self.run_tasks(partial(merge, self.versions, with_ids), busy, "merge")
        merged = {span.first: out.summary for span, out in zip(busy, list(outputs), strict=True)}

        times, counts = add_up([old_times, *(result.times for result in merged.values())])
        parts = [_part(span, times, merged, revisions) for span in spans]
        total = (self._checksum() + sum(result.checksum for result in merged.values())) % 2**64
        ends = [r.covered_until for r in reports] + [before.covered_until if before else None]
        feeds_file, entities_by_feed = self._feeds(blocks, entities)
        manifest = StoreManifest(
            kind="events",
            fingerprint=_fingerprint(total, entities.names, relations.names),
            synthetic=False,
            checksum=total,
            layout=before.layout if before else Undivided(),
            covered_until=max((end for end in ends if end is not None), default=None),
            parts=[part for part in parts if part.facts],
            fact_files=[file for part in parts for file in part.facts],
            entity_files=entity_files,
            relation_files=relation_files,
            times_file=self._add("times", {"time": times, "facts": counts}),
            feeds_file=feeds_file,
            entities_by_feed=entities_by_feed,
            # The ledger adds the rows that were dropped.
            counts=StoreCounts(
                rows_read=int(counts.sum()),
                facts=int(counts.sum()),
                dropped={},
                entities=len(entities.names),
                relations=len(relations.names),
            ),
        )
        return manifest, _fates(reports, list(merged.values()), revisions, relations.names)

    def _without_revisions(
        self, blocks: list[Block], spans: list[Span], known: set[str]
    ) -> tuple[list[Block], dict[int, Revisions]]:
        """The blocks with only the rows that may become facts, and each span's revisions."""
        dropped: dict[int, Rows] = {
            number: block.summary.rows_of(known)
            for number, block in enumerate(blocks)
            if any(table in known for table, _ in block.summary.tables)
        }
        if not any(block.summary.has_keys for block in blocks):
            spans = [span for span in spans if span.is_cut and span.old.issues]
        work = partial(find_revisions, self.versions, blocks, dict(dropped))
        outputs = list(self.run_tasks(work, spans, "revisions"))
        for output in outputs:
            for number, rows in output.summary.rows.items():
                dropped[number] = np.union1d(dropped.get(number, rows), rows)
        tasks = [(blocks[number], rows) for number, rows in dropped.items()]
        smaller = dict(zip(dropped, list(self.run_tasks(without_rows, tasks, "drop")), strict=True))
        revisions = {span.first: out.summary for span, out in zip(spans, outputs, strict=True)}
        return [smaller.get(number, block) for number, block in enumerate(blocks)], revisions

    def _number(
        self, folder: str, files: list[str], by_block: list[pa.Array]
    ) -> tuple[Numbering, list[str]]:
        tables = [read_parquet(self.versions.folder, file) for file in files]
        known = pa.chunked_array([c for table in tables for c in table["name"].chunks], "str")
        numbering = Numbering.of(known.combine_chunks(), by_block)
        new = vocabulary_table(numbering.names[len(known) :], first_id=len(known))
        return numbering, add_rows(self.versions, folder, files, tables, new)

    def _feeds(self, blocks: list[Block], entities: Numbering) -> tuple[str | None, dict[str, int]]:
        """Which feeds have named each entity."""
        feeds = {block.summary.feed for block in blocks if len(block.summary.entities)}
        named = {feed: np.zeros(len(entities.names), bool) for feed in feeds}
        if self.store and (file := self.store.manifest.feeds_file):
            old = read_parquet(self.store.folder, file)
            for feed in old.column_names:
                named[feed] = np.pad(old[feed], (0, len(entities.names) - len(old)))
        for block, ids in zip(blocks, entities.ids, strict=True):
            if len(ids):
                named[block.summary.feed][ids] = True
        sizes: dict[str, int] = {feed: int(mask.sum()) for feed, mask in sorted(named.items())}
        if len(named) > 1:
            sizes["shared"] = int((np.sum(list(named.values()), 0) > 1).sum())
        file = self._add("feeds", dict(sorted(named.items()))) if named else None
        return file, sizes

    def _checksum(self) -> int:
        if self.store is None:
            return 0
        kept = self.store.manifest.checksum
        return checksum(self.store.facts()) if kept is None else kept

    def _add(self, kind: str, columns: dict[str, Any]) -> str:
        return self.versions.add_file(kind, ".parquet", parquet_bytes(pa.table(columns)))


def _part(
    span: Span, times: np.ndarray, merged: dict[int, Merged], revisions: dict[int, Revisions]
) -> Part:
    held = times[slice(*np.searchsorted(times, [span.first, span.last + 1]))].tolist() or [0]
    facts, issues = span.old.facts, span.old.issues
    if span.first in merged:
        facts = tuple(merged[span.first].files)
    if span.first in revisions:
        issues = tuple(revisions[span.first].files)
    return Part(first=held[0], last=held[-1], facts=facts, issues=issues)


def _fates(
    reports: list[Report], merged: list[Merged], revisions: dict[int, Revisions], names: pa.Array
) -> RowOutcomes:
    """Of the rows that parsing kept, those that are neither new nor revised are repeats."""
    fates = outcomes_of(reports)
    roots = [root_of(name) for name in names.to_pylist()]
    moved = [(root, "revised", n) for r in revisions.values() for root, n in r.by_root.items()]
    for result in merged:
        sizes = result.by_relation.tolist()
        moved += [(root, KEPT, size) for root, size in zip(roots, sizes, strict=False) if size]
    for root, fate, count in moved:
        fates[root, "repeat"] -= count
        fates[root, fate] += count
    return fates


def _fingerprint(facts: int, *vocabularies: pa.Array) -> str:
    digest = hashlib.sha256(str(facts).encode())
    for names in vocabularies:
        digest.update("\n".join([*names.to_pylist(), ""]).encode() + b"\0")
    return digest.hexdigest()[:16]
