"""The next version of a store of snapshots, from tables without time: each is one snapshot."""

from collections import Counter

import numpy as np
import pyarrow as pa

from cluster.storage.versions import Versions
from data_service.core.graph import Graph
from data_service.core.growth import Snapshot, SnapshotBuilder, Triple
from data_service.corrections.snapshots import snapshot_reports
from data_service.datasets.snapshots import warn_of_lookalikes
from data_service.ingestion.blocks import Block
from data_service.ingestion.intake import Appended, Sources
from data_service.ingestion.parsing.report import Report
from data_service.provenance.accounts import NO_ROOT, RowOutcomes, before_merging
from data_service.provenance.reports import no_reports, reports_table, tally
from data_service.store.parquet import add_rows
from data_service.store.store import Store
from data_service.store.writing import write_files


def append_snapshots(
    versions: Versions,
    store: Store | None,
    blocks: list[Block],
    reports: list[Report],
    sources: Sources,
) -> Appended:
    """Write the files of the next version, with a snapshot for each table that has new triples.

    This runs in one process, which holds the whole graph.
    """
    builder = SnapshotBuilder(store.graph() if store else None)
    triples = _triples_by_table(blocks, reports)
    added = sum(builder.add(one, skip_if_empty=True) for one in _snapshots(triples, reports))
    graph = builder.graph()
    warn_of_lookalikes(graph.entities, graph.relations)

    earlier = snapshot_reports(store) if store else no_reports()
    stated, lost = sources.beyond_earlier_versions(_reports_of(graph, triples, sources), [earlier])
    if store and store.manifest.report_files is not None:
        report_files = add_rows(versions, "reports", store.manifest.report_files, stated)
    else:
        report_files = add_rows(versions, "reports", [], pa.concat_tables([earlier, stated]))
    manifest = write_files(versions, graph).replace(report_files=report_files)

    # The builder does not count by relation, so snapshots have no counts by CAMEO root.
    by_table: dict[str, RowOutcomes] = {report.name: Counter() for report in reports}
    for report in reports:
        for (_, outcome), count in before_merging([report.rows]).items():
            by_table[report.name][NO_ROOT, outcome] += count
    return Appended(manifest, by_table, Counter({NO_ROOT: added}), lost)


def _snapshots(triples: dict[str, list[Triple]], reports: list[Report]) -> list[Snapshot]:
    """A table is a snapshot for training, and so are the splits of one folder together."""
    parts: dict[str, dict[str, list[Triple]]] = {}
    for report in reports:
        splits = parts.setdefault(report.split_folder or report.name, {})
        splits.setdefault(report.split or "train", []).extend(triples[report.name])
    numbers = {place: place.rpartition("/")[2] for place in parts}
    if all(map(str.isdecimal, numbers.values())):  # Folder 10 comes after folder 9.
        parts = {place: parts[place] for place in sorted(parts, key=lambda at: int(numbers[at]))}
    return [Snapshot(**splits) for splits in parts.values()]


def _reports_of(graph: Graph, triples: dict[str, list[Triple]], sources: Sources) -> pa.Table:
    entities = {name: number for number, name in enumerate(graph.entities)}
    relations = {name: number for number, name in enumerate(graph.relations)}
    tables = [no_reports()]
    for table, named in triples.items():
        rows = [(entities[s], relations[r], entities[o], 0) for s, r, o in named]
        tables.append(reports_table(np.array(rows).reshape(-1, 4), sources.numbers[table]))
    return tally(pa.concat_tables(tables))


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
