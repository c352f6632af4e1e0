"""Writing a whole data set. It is published when its manifest is committed."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from cluster.storage.versions import Versions
from data_service.core.facts import OBJECT, SUBJECT, TIME, Facts
from data_service.core.graph import CHUNK_FACTS, FactSource
from data_service.core.histogram import Histogram, add_up
from data_service.core.layouts import Timeline
from data_service.store.manifest import Part, StoreCounts, StoreManifest
from data_service.store.parquet import add_table, facts_table, times_table, vocabulary_table

SHARD_EVENTS = 2**20
SMALLEST_FILE = 2**10


def write_files(versions: Versions, data: FactSource) -> StoreManifest:
    if data.kind == "snapshots":
        return _write_snapshots(versions, data)
    parts, histogram = write_shards(versions, data.chunks(), data.timeline)
    files = [file for part in parts for file in part.facts]
    manifest = write_names(versions, data, files, int(histogram.counts.sum()))
    if len(parts) > 1:
        times_files = [add_table(versions, "times", times_table(histogram))]
        manifest = manifest.replace(shards=parts, times_files=times_files)
    return with_untrained_entities(versions, data, manifest)


def write_shards(
    versions: Versions, chunks: Iterable[Facts], timeline: Timeline
) -> tuple[list[Part], Histogram]:
    parts, histograms = [], []
    for events in cut_into_shards(chunks, timeline):
        pieces = (facts_table("events", piece) for piece in lasting_pieces(events))
        files = tuple(add_table(versions, "facts", piece) for piece in pieces)
        parts.append(Part(first=int(events[0, TIME]), last=int(events[-1, TIME]), facts=files))
        histograms.append(Histogram.of(events[:, TIME]))
    return parts, add_up(histograms)


def write_names(
    versions: Versions, data: FactSource, fact_files: list[str], fact_count: int
) -> StoreManifest:
    """Write the vocabularies, and return the manifest of them and of these facts."""
    return StoreManifest(
        kind=data.kind,
        fingerprint=data.fingerprint,
        synthetic=data.synthetic,
        layout=data.layout,
        counts=StoreCounts(
            rows_read=fact_count + sum(data.dropped.values()),
            facts=fact_count,
            dropped=data.dropped,
            entities=len(data.entities),
            relations=len(data.relations),
        ),
        fact_files=fact_files,
        entity_files=[add_table(versions, "entities", vocabulary_table(data.entities))],
        relation_files=[add_table(versions, "relations", vocabulary_table(data.relations))],
    )


def with_untrained_entities(
    versions: Versions, data: FactSource, manifest: StoreManifest
) -> StoreManifest:
    """List the entities that occur only from validation on, or never."""
    is_untrained, valid_from = np.ones(len(data.entities), bool), data.timeline.valid_from
    for events in data.chunks():
        is_untrained[events[events[:, TIME] < valid_from][:, [SUBJECT, OBJECT]]] = False
    if not is_untrained.any():
        return manifest
    ids = pa.table({"id": np.flatnonzero(is_untrained).astype(np.int32)})
    return manifest.replace(untrained_file=add_table(versions, "untrained", ids))


def cut_into_shards(chunks: Iterable[Facts], timeline: Timeline) -> Iterator[Facts]:
    """Regroup events that are in order of time. A shard ends with the time step that fills it.

    So the cuts follow from the events alone, not from the chunks or from the number of workers,
    and later events leave the earlier cuts where they are.
    """
    waiting: list[Facts] = []
    for chunk in chunks:
        waiting.append(chunk)
        if sum(map(len, waiting)) <= SHARD_EVENTS:
            continue
        events = np.concatenate(waiting)
        while len(events) > SHARD_EVENTS:
            steps = timeline.step_of(events[:, TIME])  # Several times may lie in one step.
            stop = np.searchsorted(steps, steps[SHARD_EVENTS - 1], side="right")
            if stop == len(events):  # The next chunk may hold more of this time step.
                break
            yield events[:stop]
            events = events[stop:]
        waiting = [events]
    if sum(map(len, waiting)):
        yield np.concatenate(waiting)


def _write_snapshots(versions: Versions, data: FactSource) -> StoreManifest:
    """Files have one size, so that later versions share all of them but the last."""
    files, fact_count = [], 0
    for facts in data.chunks():
        for piece in np.split(facts, range(CHUNK_FACTS, len(facts), CHUNK_FACTS)):
            files.append(add_table(versions, "facts", facts_table("snapshots", piece)))
        fact_count += len(facts)
    manifest = write_names(versions, data, files, fact_count)
    return manifest.replace(shard_facts=SHARD_EVENTS) if fact_count > SHARD_EVENTS else manifest


def lasting_pieces(events: Facts) -> Iterator[Facts]:
    """Cut by falling powers of two, so that a few more events change only the small last files."""
    while len(events):
        largest_power = 2 ** (len(events).bit_length() - 1)
        size = min(max(largest_power, SMALLEST_FILE), CHUNK_FACTS)
        yield events[:size]
        events = events[size:]
