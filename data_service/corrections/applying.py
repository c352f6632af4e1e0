"""A correction's whole version: its facts, its ledger and its accounts. And the way back."""

from collections import Counter
from dataclasses import replace

import numpy as np

from cluster.common.errors import InputError
from data_service.core.clock import Clock
from data_service.corrections.changes import Correction, RetractTimes
from data_service.corrections.events import as_ingested, correct_events
from data_service.corrections.snapshots import correct_snapshots
from data_service.provenance.accounts import (
    NO_ROOT,
    RowOutcomes,
    after_correction,
    count_roots,
    outcomes_in,
    with_outcomes,
)
from data_service.provenance.feeds import read_feeds, with_feeds
from data_service.provenance.ledger import Entry, Ledger, with_untraced_end
from data_service.store.manifest import LATEST, StoreManifest
from data_service.store.store import Store


def corrected(store: Store, correction: Correction) -> Store:
    """Return the next version, or the store itself if the correction changes nothing."""
    correct = correct_events if store.kind == "events" else correct_snapshots
    manifest, lost_by_relation = correct(store, correction)
    entries = Ledger(store).entries()
    changed = [correction.entry(entry) for entry in entries]
    if correction.manifest(manifest) == store.manifest and changed == entries:
        return store

    manifest = with_untraced_end(manifest)
    if cut := _time_after_last_fact(store, manifest):
        manifest, changed = cut.manifest(manifest), [one and cut.entry(one) for one in changed]
    lost = count_roots(lost_by_relation, store.relations)
    if store.kind == "snapshots":  # Their rows are not counted by root.
        lost = Counter({NO_ROOT: lost.total()})
    withdrawn: RowOutcomes = Counter()
    for entry, successor in zip(entries, changed, strict=True):
        if successor is None:
            withdrawn += entry.row_outcomes
    outcomes = after_correction(outcomes_in(store.manifest), lost, correction.reason, withdrawn)
    manifest = correction.manifest(with_outcomes(manifest, outcomes))
    if entries:
        manifest = _with_ledger(store, manifest, [entry for entry in changed if entry])
    if named_by := read_feeds(store):
        renamed = {feed: correction.entities(ids) for feed, ids in named_by.items()}
        manifest = with_feeds(store.versions, manifest, renamed)
    return _next_version(store, manifest.without("restores"))


def rolled_back(store: Store, version: int | None) -> Store:
    """Return an earlier version as the next one. By default, that before the last change."""
    if version is None:
        version = (store.manifest.restores or store.version) - 1
        if not version:
            raise InputError(f"{store.folder} has no change to undo.")
    store.versions.require(version)
    earlier = store.at_most(version)
    assert earlier
    if earlier is store:
        return store
    manifest = earlier.manifest
    if store.kind == "events" and earlier.names_digest() != store.names_digest():
        # Later names keep their ids, because a model may have learned them.
        sizes = {"entities": len(store.entities), "relations": len(store.relations)}
        manifest = manifest.replace(
            entity_files=store.manifest.entity_files,
            relation_files=store.manifest.relation_files,
            counts=manifest.counts.replace(**sizes),
        )
        with_names = replace(earlier, manifest=manifest)
        manifest = as_ingested(with_names, earlier.parts, earlier.times(), earlier.checksum)
    return _next_version(store, manifest.replace(restores=manifest.restores or version))


def _time_after_last_fact(store: Store, manifest: StoreManifest) -> RetractTimes | None:
    """If the latest facts have gone, such as one of 2204, the files no longer reach that far."""
    if not (store.clock and manifest.parts) or manifest.parts[-1].last >= store.times().times[-1]:
        return None
    first = manifest.parts[-1].last + 1
    return RetractTimes(first, LATEST, (int(Clock.of(store.clock).starts(np.array(first))), LATEST))


def _with_ledger(store: Store, manifest: StoreManifest, entries: list[Entry]) -> StoreManifest:
    ends = [manifest.untraced_until, *(entry.covered_until for entry in entries)]
    return manifest.replace(
        source_files=Ledger(None).append(store.versions, entries),
        files=len(entries),
        malformed=sum(entry.malformed for entry in entries),
        covered_until=max((end for end in ends if end is not None), default=None),
    )


def _next_version(store: Store, manifest: StoreManifest) -> Store:
    version = store.version + 1
    return Store(store.folder, version, manifest.replace(last_correction=version))
