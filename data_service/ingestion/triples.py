"""The next version of a store of snapshots, from tables without time: each is one snapshot."""

from collections import Counter

from cluster.storage.versions import Versions
from data_service.core.growth import Snapshot, SnapshotBuilder, Triple
from data_service.datasets.snapshots import warn_of_lookalikes
from data_service.ingestion.blocks import Block
from data_service.ingestion.outcomes import KEPT, NO_ROOT, RowOutcomes, before_merging, reclassify
from data_service.ingestion.parsing import Report
from data_service.store.manifest import StoreManifest
from data_service.store.store import Store, write_files


def append_snapshots(
    versions: Versions, store: Store | None, blocks: list[Block], reports: list[Report]
) -> tuple[StoreManifest, RowOutcomes]:
    """Write the files of the next version, with a snapshot for each table that has new triples.

    This runs in one process, which holds the whole graph.
    """
    builder = SnapshotBuilder(store.graph() if store else None)
    added = 0
    for triples in _triples_by_table(blocks, reports).values():
        added += builder.add(Snapshot(train=triples), skip_if_empty=True)
    graph = builder.graph()
    warn_of_lookalikes(graph.entities, graph.relations)

    # The builder does not count by relation, so snapshots have no counts by CAMEO root.
    outcomes: RowOutcomes = Counter()
    for (_, outcome), count in before_merging(report.rows for report in reports).items():
        outcomes[NO_ROOT, outcome] += count
    reclassify(outcomes, NO_ROOT, KEPT, added)
    return write_files(versions, graph), outcomes


def _triples_by_table(blocks: list[Block], reports: list[Report]) -> dict[str, list[Triple]]:
    """Collect the rows of the reports' tables. The blocks may also hold those of other tables."""
    by_table: dict[str, list[Triple]] = {report.name: [] for report in reports}
    for block in blocks:
        triples = _named_triples(block)
        start = 0
        for table, length in block.summary.tables:
            if table in by_table:
                by_table[table] += triples[start : start + length]
            start += length
    return by_table


def _named_triples(block: Block) -> list[Triple]:
    rows = block.rows()
    subjects = block.summary.entities.take(rows["subject"]).to_pylist()
    relations = block.summary.relations.take(rows["relation"]).to_pylist()
    objects = block.summary.entities.take(rows["object"]).to_pylist()
    return list(zip(subjects, relations, objects, strict=True))
