"""A run's view of a store: a range of time, a minimum count and the splits."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field, PositiveInt

from cluster.common.errors import InputError
from cluster.common.settings import Settings
from data_service.core.clock import Clock, Times, time_label, time_of
from data_service.core.graph import OBJECT, RELATION, SUBJECT, TIME, Facts, Graph, Kind
from data_service.store.store import Store

# YAML reads 2025-01-31 as a date, which JSON cannot hold.
AS_TEXT = BeforeValidator(lambda value: value.isoformat() if isinstance(value, date) else value)
Moment = Annotated[int | str | None, AS_TEXT]
Boundary = Annotated[int | Annotated[float, Field(gt=0, lt=1)] | str | None, AS_TEXT]
USUAL_SPLITS = {"valid_from": 0.8, "test_from": 0.9}


class ViewSettings(Settings):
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
class View:
    """Events like a Graph's, but read part by part, and with ids for only the names in use."""

    kind: ClassVar[Kind] = "events"
    source: Store | Graph
    first: int
    last: int
    entity_ids: Times
    """The source's id of each entity."""
    relation_ids: Times
    layout: dict[str, Any]

    @classmethod
    def of(cls, source: Store | Graph, settings: ViewSettings, split: bool = True) -> "View":
        times, counts = _times_in_range(source, settings)
        first, last = int(times[0]), int(times[-1])
        layout: dict[str, Any] = _splits(source, settings, times, counts) if split else {}
        entities, relations = (np.ones(len(names), bool) for names in names_of(source))
        if settings.min_count > 1:
            # Counted before validation, so that the future has no say in who is forecast.
            early = _between(source, first, layout.get("valid_from", last + 1) - 1)
            ends = (facts[:, [SUBJECT, OBJECT]].ravel() for facts in early)
            degrees = np.sum([np.bincount(some, minlength=len(entities)) for some in ends], 0)
            entities = degrees >= settings.min_count

        allowed, kept = entities, []
        entities, relations = np.zeros_like(entities), np.zeros_like(relations)
        for facts in _between(source, first, last):
            facts = facts[allowed[facts[:, SUBJECT]] & allowed[facts[:, OBJECT]]]
            entities[facts[:, [SUBJECT, OBJECT]]], relations[facts[:, RELATION]] = True, True
            kept.append(np.unique(facts[:, TIME]))
        times = np.concatenate(kept)
        if len(np.unique(np.digitize(times, list(layout.values())))) <= len(layout):
            raise InputError(f"data.min_count={settings.min_count} leaves a split without facts.")

        step = 1 if source.clock else int(np.gcd.reduce(np.diff(times))) or 1
        layout = {"origin": int(times[0]), "step": step, **layout}
        if source.clock:
            layout |= {"clock": source.clock, "last_step_is_whole": is_whole(source, times[-1])}
        return cls(source, first, last, entities.nonzero()[0], relations.nonzero()[0], layout)

    @cached_property
    def fingerprint(self) -> str:
        choice = [self.source.fingerprint, self.first, self.last, self.layout]
        return hashlib.sha256(json.dumps(choice).encode() + self.entity_ids.data).hexdigest()[:16]

    @property
    def synthetic(self) -> bool:
        return self.source.synthetic

    @property
    def dropped(self) -> dict[str, int]:
        return {}

    @property
    def entities(self) -> list[str]:
        return np.array(names_of(self.source)[0], object)[self.entity_ids].tolist()

    @property
    def relations(self) -> list[str]:
        return np.array(names_of(self.source)[1], object)[self.relation_ids].tolist()

    def chunks(self) -> Iterator[Facts]:
        """The facts, in order of time."""
        entities, relations = (np.full(len(names), -1) for names in names_of(self.source))
        entities[self.entity_ids] = np.arange(len(self.entity_ids))
        relations[self.relation_ids] = np.arange(len(self.relation_ids))
        for facts in _between(self.source, self.first, self.last):
            for column, ids in ((SUBJECT, entities), (RELATION, relations), (OBJECT, entities)):
                facts[:, column] = ids[facts[:, column]]
            if len(facts := facts[(facts[:, :TIME] >= 0).all(1)]):
                yield facts


def names_of(source: Store | Graph) -> tuple[list[str], list[str]]:
    if isinstance(source, Store):
        return source.entities(), source.relations()
    return source.entities, source.relations


def is_whole(source: Store | Graph, time: int) -> bool:
    """Whether the store's files reach to the end of a time step."""
    until = source.manifest.get("covered_until") if isinstance(source, Store) else None
    if until is None or source.clock is None:
        return True
    return bool(until >= Clock.of(source.clock).starts(np.array(time + 1)))


def _between(source: Store | Graph, first: int, last: int) -> Iterator[Facts]:
    chunks = source.chunks(first, last) if isinstance(source, Store) else source.chunks()
    return (facts[(facts[:, TIME] >= first) & (facts[:, TIME] <= last)] for facts in chunks)


def _times_in_range(source: Store | Graph, settings: ViewSettings) -> tuple[Times, Times]:
    times, counts = source.times()
    inside = np.ones(len(times), bool)
    if settings.since is not None:
        inside &= times >= time_of(settings.since, source.clock)
    if settings.until is not None:
        inside &= times <= time_of(settings.until, source.clock, end=True)
    if not inside.any():
        raise InputError(f"No fact lies between data.since and data.until. {_range(source, times)}")
    return times[inside], counts[inside]


def _splits(
    source: Store | Graph, settings: ViewSettings, times: Times, counts: Times
) -> dict[str, int]:
    """The first time of validation and of test. Neither ever falls within a time step."""
    if len(times) < 3:
        raise InputError(
            f"Training, validation and test need a time step each, and there are {len(times)}. "
            f"{_range(source, times)} Ingest more, or start a store with a shorter --step."
        )
    asked = {name: getattr(settings, name) for name in USUAL_SPLITS}
    is_own = asked == dict.fromkeys(asked) and (settings.since, settings.until) == (None, None)
    if is_own and "valid_from" in source.layout:
        return {name: source.layout[name] for name in asked}

    def position(boundary: Any) -> int:
        if isinstance(
            boundary, float
        ):  # The step that holds the quantile goes to the earlier split.
            return int(np.searchsorted(counts.cumsum(), boundary * counts.sum())) + 1
        return int(np.searchsorted(times, time_of(boundary, source.clock)))

    valid, test = (position(USUAL_SPLITS[name] if at is None else at) for name, at in asked.items())
    is_share = [not isinstance(at, int | str) for at in asked.values()]
    if asked["test_from"] is None and asked["valid_from"] is not None:  # Halve what is left.
        test = position(float((1 + counts[:valid].sum() / counts.sum()) / 2))
    elif asked["valid_from"] is None and asked["test_from"] is not None:  # As much as for test.
        valid = position(
            float(max(2 * (share := counts[:test].sum() / counts.sum()) - 1, share / 2))
        )
    is_ordered = not all(isinstance(at, float) for at in asked.values()) or valid <= test
    if is_share[1]:
        test = min(max(test, 2, valid + 1), len(times) - 1)
    if is_share[0]:
        valid = min(valid, test - 1)
    if not (0 < valid < test < len(times) and is_ordered):
        raise InputError(
            f"data.valid_from={asked['valid_from']} and data.test_from={asked['test_from']} leave "
            f"a split without facts. {_range(source, times)}"
        )
    return {"valid_from": int(times[valid]), "test_from": int(times[test])}


def _range(source: Store | Graph, times: Times) -> str:
    first, last = (time_label(time, source.clock) for time in times[[0, -1]])
    return f"The facts run from {first} to {last}."
