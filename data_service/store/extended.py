"""A model's events with those that its store has gained since, and without those it has lost."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from cluster.storage.folder import Folder
from cluster.storage.versions import Versions
from data_service.core.facts import TIME, Facts, Kind, are_among, checksum, in_order, no_events
from data_service.core.histogram import Histogram, add_up
from data_service.core.layouts import HasLayout, Timeline
from data_service.store.manifest import FORMAT, LATEST, StoreManifest
from data_service.store.store import Store
from data_service.store.writing import write_names, write_shards


@dataclass(frozen=True, eq=False)
class ExtendedEvents(HasLayout):
    kind: ClassVar[Kind] = "events"

    store: Store
    new: Facts
    """In order, and none of them in the store. Late ones may lie anywhere in time."""
    entities: list[str]
    """The store's, and then those that only new events name."""
    relations: list[str]
    layout: Timeline
    dropped: dict[str, int] = field(default_factory=dict)
    withdrawn: Facts = field(default_factory=no_events)
    """Events of the store that a correction has taken back."""

    @property
    def synthetic(self) -> bool:
        return self.store.synthetic

    def chunks(self, first_part: int = 0) -> Iterator[Facts]:
        parts = self.store.parts
        cuts = np.searchsorted(self.new[:, TIME], [part.first for part in parts[1:]])
        for part, new in list(zip(parts, np.split(self.new, cuts), strict=True))[first_part:]:
            events = without(self.store.events_of(part), self.withdrawn)
            yield in_order(np.concatenate([events, new]))

    def times(self) -> Histogram:
        return add_up([self.store.times(), self._change])

    @cached_property
    def fingerprint(self) -> str:
        """It follows from the store's and from the changes, so no old event has to be read."""
        changes = checksum(self.new), checksum(self.withdrawn), self.entities, self.relations
        described = json.dumps([self.store.fingerprint, *changes, self.layout.as_json()])
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    def write_to(self, folder: Folder) -> StoreManifest:
        """Write the files that `folder` lacks. Shards before the first change stay as they are."""
        old = self.store
        versions = old.versions if folder == old.folder else Versions(folder, FORMAT)
        changed_times = np.concatenate([self.new, self.withdrawn])[:, TIME]
        later_starts = [part.first for part in old.parts[1:]]
        kept_count = int(np.searchsorted(later_starts, changed_times.min(initial=LATEST), "right"))
        kept = old.parts[:kept_count]
        rewritten, _ = write_shards(versions, self.chunks(kept_count), self.layout)
        files = [file for part in kept + rewritten for file in part.facts]
        manifest = write_names(versions, self, files, int(self.times().counts.sum())).replace(
            shards=kept + rewritten if len(kept + rewritten) > 1 else None,
            times_files=old.add_times(versions, self._change),
            untrained_file=old.manifest.untrained_file,
        )
        if folder != old.folder:
            shared = [*(file for part in kept for file in part.facts), manifest.untrained_file]
            for file in filter(None, shared):
                old.folder.copy_to(folder, file)
        return manifest

    @property
    def _change(self) -> Histogram:
        lost = Histogram.of(self.withdrawn[:, TIME]).negated()
        return add_up([Histogram.of(self.new[:, TIME]), lost])


def without(events: Facts, withdrawn: Facts) -> Facts:
    return events[~are_among(events, withdrawn)] if len(withdrawn) else events
