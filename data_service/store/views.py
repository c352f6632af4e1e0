"""A run's view of a store: a range of time, a minimum count and the splits."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, PositiveInt

from cluster.common.errors import InputError
from cluster.common.settings import Settings
from data_service.core.clock import Clock, Times, time_of
from data_service.core.facts import OBJECT, RELATION, SUBJECT, TIME, Facts, Kind
from data_service.core.graph import Graph
from data_service.core.layouts import HasLayout, Timeline
from data_service.store.manifest import EARLIEST, LATEST
from data_service.store.splits import choose_splits, describe_range
from data_service.store.store import Store

# YAML reads 2025-01-31 as a date, which JSON cannot hold.
AS_TEXT = BeforeValidator(lambda value: value.isoformat() if isinstance(value, date) else value)
Moment = Annotated[int | str | None, AS_TEXT]
Boundary = Annotated[int | Annotated[float, Field(gt=0, lt=1)] | str | None, AS_TEXT]


class ViewSettings(Settings):
    """The `data.*` settings of a run."""

    since: Moment = None
    until: Moment = None
    """Included."""
    min_count: PositiveInt = 1
    """Leave out the actors with fewer facts than this before validation."""
    valid_from: Boundary = None
    """A date, or the share of the facts that comes before."""
    test_from: Boundary = None
    period: int | str | None = None
    """Cut events into snapshots that are this long."""
    held_out: Annotated[float, Field(ge=0, lt=0.5)] | None = None
    """The share of a snapshot's facts for validation, and as many for test."""


@dataclass(frozen=True, eq=False)
class View(HasLayout):
    """Some of a source's events, read part by part, with new ids for the names that they use."""

    kind: ClassVar[Kind] = "events"

    source: Store | Graph
    first: int
    last: int
    entity_ids: NDArray[np.int64]
    """The source's id of each of the view's entities."""
    relation_ids: NDArray[np.int64]
    layout: Timeline

    @classmethod
    def of(cls, source: Store | Graph, settings: ViewSettings, split: bool = True) -> "View":
        """Without `split`, all events count as training events."""
        times, counts = _times_in_range(source, settings)
        first, last = int(times[0]), int(times[-1])
        valid_from = test_from = last + 1
        if split:
            valid_from, test_from = _splits(source, settings, times, counts)

        # Counted before validation, so that the future has no say in who is forecast.
        is_allowed = _has_enough_events(source, first, valid_from - 1, settings.min_count)
        entity_ids, relation_ids, times = _in_use(source, first, last, is_allowed)
        filled_splits = len(np.unique(np.digitize(times, [valid_from, test_from])))
        if filled_splits < (3 if split else 1):
            raise InputError(f"data.min_count={settings.min_count} leaves a split without facts.")

        step = 1 if source.clock else int(np.gcd.reduce(np.diff(times))) or 1
        timeline = Timeline(
            origin=int(times[0]), step=step, valid_from=valid_from, test_from=test_from
        )
        if source.clock:
            is_last_whole = is_whole(source, times[-1])
            timeline = timeline.replace(clock=source.clock, last_step_is_whole=is_last_whole)
        return cls(source, first, last, entity_ids, relation_ids, timeline)

    @cached_property
    def fingerprint(self) -> str:
        choice = [self.source.fingerprint, self.first, self.last, self.layout.as_json()]
        return hashlib.sha256(json.dumps(choice).encode() + self.entity_ids.data).hexdigest()[:16]

    @property
    def synthetic(self) -> bool:
        return self.source.synthetic

    @property
    def dropped(self) -> dict[str, int]:
        return {}

    @cached_property
    def entities(self) -> list[str]:
        return [self.source.entities[at] for at in self.entity_ids]

    @cached_property
    def relations(self) -> list[str]:
        return [self.source.relations[at] for at in self.relation_ids]

    def chunks(self) -> Iterator[Facts]:
        """The events in order of time, in the view's ids."""
        entities = _new_ids(self.entity_ids, len(self.source.entities))
        relations = _new_ids(self.relation_ids, len(self.source.relations))
        for facts in _between(self.source, self.first, self.last):
            for column, ids in ((SUBJECT, entities), (RELATION, relations), (OBJECT, entities)):
                facts[:, column] = ids[facts[:, column]]
            is_inside = (facts[:, :TIME] >= 0).all(1)
            if is_inside.any():
                yield facts[is_inside]


def is_whole(source: Store | Graph, time: int) -> bool:
    """Whether the store's files reach to the end of a time step."""
    until = source.manifest.covered_until if isinstance(source, Store) else None
    if until is None or source.clock is None:
        return True
    return bool(until >= Clock.of(source.clock).starts(np.array(time + 1)))


def admission_times(
    chunks: Iterable[Facts], lacking: NDArray[np.int64]
) -> Iterator[tuple[Facts, Times]]:
    """Yield each chunk of events, with the times so far at which entities had enough of them.

    `lacking` is how many each entity needs. One that has not had them yet has the time LATEST.
    """
    admitted_at = np.where(lacking > 0, LATEST, EARLIEST)
    for events in chunks:
        ends = events[:, [SUBJECT, OBJECT]].ravel()  # Entries 2i and 2i + 1 are from event i.
        counts = np.bincount(ends, minlength=len(lacking))
        by_entity, starts = ends.argsort(kind="stable"), counts.cumsum() - counts
        is_admitted = (lacking > 0) & (counts >= lacking)
        admitting_events = by_entity[(starts + lacking - 1)[is_admitted]] // 2
        admitted_at[is_admitted] = events[admitting_events, TIME]
        lacking = np.maximum(lacking - counts, 0)
        yield events, admitted_at


def _between(source: Store | Graph, first: int, last: int) -> Iterator[Facts]:
    """Copies of the events from time `first` to time `last`, a few at a time."""
    if isinstance(source, Store):
        return source.between(first, last)
    return (
        facts[(facts[:, TIME] >= first) & (facts[:, TIME] <= last)] for facts in source.chunks()
    )


def _times_in_range(source: Store | Graph, settings: ViewSettings) -> tuple[Times, Times]:
    times, counts = source.times()
    inside = np.ones(len(times), bool)
    if settings.since is not None:
        inside &= times >= time_of(settings.since, source.clock)
    if settings.until is not None:
        inside &= times <= time_of(settings.until, source.clock, end=True)
    if not inside.any():
        whole_range = describe_range(times, source.clock)
        raise InputError(f"No fact lies between data.since and data.until. {whole_range}")
    return times[inside], counts[inside]


def _splits(
    source: Store | Graph, settings: ViewSettings, times: Times, counts: Times
) -> tuple[int, int]:
    """A benchmark keeps its own splits, unless the settings choose other ones or a range."""
    chosen = settings.valid_from, settings.test_from, settings.since, settings.until
    if isinstance(source.layout, Timeline) and all(value is None for value in chosen):
        return source.layout.valid_from, source.layout.test_from
    return choose_splits(times, counts, settings.valid_from, settings.test_from, source.clock)


def _has_enough_events(
    source: Store | Graph, first: int, last: int, min_count: int
) -> NDArray[np.bool_]:
    """For each entity. A `min_count` of 1 also admits those that only appear later."""
    degrees = np.zeros(len(source.entities), np.int64)
    if min_count == 1:
        return np.ones(len(degrees), bool)
    for facts in _between(source, first, last):
        degrees += np.bincount(facts[:, [SUBJECT, OBJECT]].ravel(), minlength=len(degrees))
    return degrees >= min_count


def _in_use(
    source: Store | Graph, first: int, last: int, is_allowed: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], NDArray[np.int64], Times]:
    """The entities, the relations and the times of the events between allowed entities."""
    entities, relations = np.zeros_like(is_allowed), np.zeros(len(source.relations), bool)
    times = []
    for facts in _between(source, first, last):
        facts = facts[is_allowed[facts[:, SUBJECT]] & is_allowed[facts[:, OBJECT]]]
        entities[facts[:, [SUBJECT, OBJECT]]] = True
        relations[facts[:, RELATION]] = True
        times.append(np.unique(facts[:, TIME]))
    return np.flatnonzero(entities), np.flatnonzero(relations), np.concatenate(times)


def _new_ids(old_ids: NDArray[np.int64], old_count: int) -> NDArray[np.int64]:
    """For each of the source's ids the view's, or -1."""
    ids = np.full(old_count, -1)
    ids[old_ids] = np.arange(len(old_ids))
    return ids
