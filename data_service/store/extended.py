"""A store's events together with some new ones, without reading all of them at once."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from data_service.core.facts import TIME, Facts, Kind, in_order
from data_service.core.graph import fingerprint_of
from data_service.core.layouts import HasLayout, Timeline
from data_service.store.store import Store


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

    @property
    def synthetic(self) -> bool:
        return self.store.synthetic

    def chunks(self) -> Iterator[Facts]:
        parts = self.store.parts
        cuts = np.searchsorted(self.new[:, TIME], [part.first for part in parts[1:]])
        for part, new in zip(parts, np.split(self.new, cuts), strict=True):
            yield in_order(np.concatenate([self.store.events_of(part), new]))

    def distinct_times(self) -> Facts:
        return np.union1d(self.store.times()[0], self.new[:, TIME])

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self)
