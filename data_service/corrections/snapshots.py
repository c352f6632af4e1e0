"""Correcting a growing graph: one more snapshot removes and adds what has changed."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from data_service.core.facts import RELATION, TIME, Facts, are_among, row_keys
from data_service.core.graph import Graph
from data_service.core.growth import REMOVED, ROLE, SNAPSHOT, TRAIN, WITHDRAWN, FactLifetimes
from data_service.core.layouts import SnapshotSizes
from data_service.corrections.changes import Correction
from data_service.provenance.reports import UNTRACED, facts_of, read_reports, reports_table
from data_service.store.manifest import StoreManifest
from data_service.store.parquet import add_rows
from data_service.store.store import Store
from data_service.store.writing import write_files


def correct_snapshots(store: Store, correction: Correction) -> tuple[StoreManifest, np.ndarray]:
    """Return the next manifest, and how many facts each relation has lost."""
    graph, old = store.graph(), snapshot_reports(store)
    reports, lost = correction.reports(old), np.zeros(len(store.relations), np.int64)
    if reports.equals(old):
        return store.manifest, lost
    manifest = store.manifest.replace(report_files=add_rows(store.versions, "reports", [], reports))

    holding, stated = _holding(graph), facts_of(reports)[:, :TIME]
    removed = holding[~are_among(holding[:, :SNAPSHOT], stated)]
    if not len(removed):
        return manifest, lost
    # A fact under its new names keeps its role, so that a held-out one is not trained on.
    added = correction.renamed(removed)
    added = added[are_among(added[:, :SNAPSHOT], stated)]
    added = added[~are_among(added[:, :SNAPSHOT], holding[:, :SNAPSHOT])]
    added = added[np.unique(row_keys(added[:, :SNAPSHOT]), return_index=True)[1]]
    removed[:, ROLE] = np.where(removed[:, ROLE] == TRAIN, REMOVED, WITHDRAWN)
    lost += np.bincount(removed[:, RELATION], minlength=len(lost))
    lost -= np.bincount(added[:, RELATION], minlength=len(lost))

    written = write_files(store.versions, _with_snapshot(graph, np.concatenate([removed, added])))
    return StoreManifest.of(manifest, written), lost


def snapshot_reports(store: Store) -> pa.Table:
    if store.manifest.report_files is not None:
        return read_reports(store.folder, store.manifest.report_files)
    triples = _holding(store.graph())[:, :SNAPSHOT]
    return reports_table(np.pad(triples, ((0, 0), (0, 1))), UNTRACED)


def _holding(graph: Graph) -> Facts:
    return graph.facts[FactLifetimes(graph.facts).holds(graph.snapshots.count - 1)]


def _with_snapshot(graph: Graph, rows: Facts) -> Graph:
    sizes = graph.snapshots
    rows[:, SNAPSHOT] = sizes.count
    layout = SnapshotSizes(
        entities=[*sizes.entities, sizes.entities[-1]],
        relations=[*sizes.relations, sizes.relations[-1]],
    )
    return replace(graph, facts=np.concatenate([graph.facts, rows]), layout=layout)
