"""A data set in memory, and the interface that it shares with stores and their views."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np

from data_service.core.facts import OBJECT, RELATION, SUBJECT, TIME, Facts, Kind
from data_service.core.layouts import HasLayout, Layout, Timeline

CHUNK_FACTS = 2**17


class FactSource(Protocol):
    """A data set that can be written to a store: a `Graph`, a `Store` or a `View`."""

    @property
    def kind(self) -> Kind: ...

    @property
    def entities(self) -> list[str]:
        """Names. A name's position is its id."""

    @property
    def relations(self) -> list[str]: ...

    @property
    def layout(self) -> Layout: ...

    @property
    def timeline(self) -> Timeline: ...

    @property
    def dropped(self) -> dict[str, int]:
        """How many rows were read but not kept, by reason."""

    @property
    def synthetic(self) -> bool: ...

    @property
    def fingerprint(self) -> str:
        """A short hash of the content. Default run folders are named after it."""

    def chunks(self) -> Iterator[Facts]:
        """All facts in their fixed order, a few at a time."""


@dataclass(frozen=True, eq=False)
class Graph(HasLayout):
    """A whole data set in memory, as the readers of benchmark folders deliver it."""

    kind: Kind
    facts: Facts
    entities: list[str]
    relations: list[str]
    layout: Layout
    dropped: dict[str, int] = field(default_factory=dict)
    synthetic: bool = False

    clock: ClassVar[None] = None
    """A graph's times are plain numbers."""

    def chunks(self) -> Iterator[Facts]:
        yield from np.split(self.facts, range(CHUNK_FACTS, len(self.facts), CHUNK_FACTS))

    def times(self) -> tuple[Facts, Facts]:
        """The distinct times of the events, and how many events each has."""
        return np.unique(self.facts[:, TIME], return_counts=True)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self)


def fingerprint_of(data: FactSource) -> str:
    """Equal for equal content, however the files spelled it and however it is cut into chunks."""
    digest = hashlib.sha256()
    for facts in data.chunks():
        digest.update(facts.astype("<i8").tobytes())
    described = [data.kind, data.entities, data.relations, data.layout.as_json()]
    digest.update(json.dumps(described).encode())
    return digest.hexdigest()[:16]


def ingested_fingerprint(facts_checksum: int, entities: list[str], relations: list[str]) -> str:
    """The fingerprint of ingested events, which an append can compute without reading them."""
    digest = hashlib.sha256(str(facts_checksum).encode())
    for names in (entities, relations):
        digest.update("\n".join([*names, ""]).encode() + b"\0")
    return digest.hexdigest()[:16]


def event_graph(
    events: Facts,
    entities: list[str],
    relations: list[str],
    valid_from: int,
    test_from: int,
    synthetic: bool = False,
) -> Graph:
    """A graph of `events` without their repeats, sorted by time, subject, relation and object."""
    time_first = np.unique(events[:, [TIME, SUBJECT, RELATION, OBJECT]], axis=0)
    facts = np.roll(time_first, -1, axis=1)
    times = np.unique(facts[:, TIME])
    timeline = Timeline(
        origin=int(times[0]),
        step=int(np.gcd.reduce(np.diff(times))),
        valid_from=valid_from,
        test_from=test_from,
    )
    repeats = len(events) - len(facts)
    dropped = {"repeat": repeats} if repeats else {}
    return Graph("events", facts, entities, relations, timeline, dropped, synthetic)
