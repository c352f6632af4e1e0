"""Correcting a store of events, one part at a time."""

import numpy as np
import pyarrow as pa

from data_service.core.facts import RELATION, TIME, Facts, are_among, checksum, hashes_by_name
from data_service.core.graph import ingested_fingerprint
from data_service.core.histogram import Histogram, add_up
from data_service.corrections.changes import Correction
from data_service.provenance.reports import (
    UNTRACED,
    distinct,
    facts_of,
    read_reports,
    reports_table,
)
from data_service.store.manifest import Part, StoreManifest
from data_service.store.parquet import add_rows, facts_table, read_parquet, times_table
from data_service.store.store import Store


def correct_events(store: Store, correction: Correction) -> tuple[StoreManifest, np.ndarray]:
    """Return the next manifest, and how many facts each relation has lost."""
    parts, histograms, facts_checksum = [], [store.times()], store.checksum
    lost = np.zeros(len(store.relations), np.int64)
    for part in store.parts:
        if part.last >= correction.first and part.first <= correction.last:
            before = store.events_of(part)
            part, after = _corrected(store, part, before, correction)
            facts_checksum += checksum(after) - checksum(before)
            histograms += [Histogram.of(after[:, TIME]), Histogram.of(before[:, TIME]).negated()]
            lost += np.bincount(before[:, RELATION], minlength=len(lost))
            lost -= np.bincount(after[:, RELATION], minlength=len(lost))
        parts.append(part)
    if parts == store.parts:
        return store.manifest, lost
    return as_ingested(store, parts, add_up(histograms), facts_checksum % 2**64), lost


def as_ingested(
    store: Store, parts: list[Part], histogram: Histogram, facts_checksum: int
) -> StoreManifest:
    """The store's manifest with other parts, in the form that an append leaves."""
    parts = narrowed(parts, histogram)
    return store.manifest.without("shards", "times_file", "untrained_file").replace(
        parts=parts,
        fact_files=[file for part in parts for file in part.facts],
        times_files=add_rows(store.versions, "times", [], times_table(histogram)),
        checksum=facts_checksum,
        fingerprint=ingested_fingerprint(facts_checksum, store.entities, store.relations),
    )


def narrowed(parts: list[Part], histogram: Histogram) -> list[Part]:
    """Narrow each part to the times at which it has facts, and drop those that have none."""
    with_times = [(part, histogram.between(part.first, part.last).times) for part in parts]
    return [
        part.replace(first=int(times[0]), last=int(times[-1]))
        for part, times in with_times
        if len(times)
    ]


def _corrected(
    store: Store, part: Part, before: Facts, correction: Correction
) -> tuple[Part, Facts]:
    old = (
        read_reports(store.folder, part.reports)
        if part.reports
        else reports_table(before, UNTRACED)
    )
    reports = correction.reports(old)
    if reports.equals(old):
        return part, before
    after = distinct(facts_of(reports))
    tables = {"facts": facts_table("events", after), "reports": reports}
    if part.issues:
        tables["issues"] = _corrected_issues(store, part, before, after, correction)
    files = {kind: add_rows(store.versions, kind, [], table) for kind, table in tables.items()}
    return part.replace(**files), after


def _corrected_issues(
    store: Store, part: Part, before: Facts, after: Facts, correction: Correction
) -> pa.Table:
    """Forget the ICEWS events whose first version is gone, so that another one can be taken."""
    issues = pa.concat_tables(read_parquet(store.folder, file) for file in part.issues)
    keys, versions, times = (column.to_numpy() for column in issues.columns)
    old, renamed, left = (
        hashes_by_name(facts, store.entities, store.relations)
        for facts in (before, correction.renamed(before), after)
    )
    order = old.argsort()
    matches = order[np.searchsorted(old, versions, sorter=order).clip(max=len(old) - 1)]
    versions = np.where(old[matches] == versions, renamed[matches], versions)

    is_fact = are_among(np.column_stack([versions, times]), np.column_stack([left, after[:, TIME]]))
    _, first_issues, events = np.unique(keys, return_index=True, return_inverse=True)
    return issues.set_column(1, "version", pa.array(versions)).filter(is_fact[first_issues][events])
