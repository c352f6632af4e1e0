"""How a data set is divided: events into time steps and splits, a growing graph into snapshots."""

from bisect import bisect_left
from typing import Any

import numpy as np
from pydantic import ConfigDict

from cluster.common.records import Record
from data_service.core.facts import TIME, Facts, narrow_to_int32


class Timeline(Record):
    """The time steps and splits of events, in the data's own unit: days, hours or seconds.

    The order of the fields is part of every fingerprint, and must not change.
    """

    trained_entities: int | None = None
    """Once later events have been added: how many entities the model was first trained with."""
    held_out_until: int | None = None
    """Likewise, the last time of the test split. No update learns from the two held-out splits."""
    origin: int
    step: int
    valid_from: int
    test_from: int
    clock: str | None = None
    """The length of a step, if the times are steps on the calendar."""
    last_step_is_whole: bool = True
    learned_until: int | None = None
    """Once the model has been updated: the last time that it has learned from."""

    @property
    def last_learned(self) -> int:
        return self.valid_from - 1 if self.learned_until is None else self.learned_until

    def step_of(self, time: Any) -> Any:
        """The number of the step that holds a time, or each time of an array."""
        return (time - self.origin) // self.step

    def time_of(self, step: Any) -> Any:
        return self.origin + step * self.step

    def in_steps(self, facts: Facts) -> Facts:
        """A copy of the facts, with their time counted in steps from the origin."""
        stepped = facts.copy()
        stepped[:, TIME] = self.step_of(facts[:, TIME])
        return narrow_to_int32(stepped)

    def split(self, facts: Facts, name: str) -> Facts:
        """The facts of `train`, `valid` or `test`, with their time in steps.

        `facts` must be in order of time, as a store gives them.
        """
        bounds = {
            "train": (-np.inf, self.valid_from),
            "valid": (self.valid_from, self.test_from),
            "test": (self.test_from, np.inf),
        }
        start, stop = (bisect_left(facts[:, TIME], bound) for bound in bounds[name])
        return self.in_steps(facts[start:stop])


class SnapshotSizes(Record):
    """How many entities, and how many relations, are known at each snapshot."""

    entities: list[int]
    relations: list[int]

    @property
    def count(self) -> int:
        return len(self.entities)


class Undivided(Record):
    """The layout of ingested events. Each run's view of the store chooses its own splits."""

    model_config = ConfigDict(extra="forbid")


Layout = Timeline | SnapshotSizes | Undivided


class HasLayout:
    """Gives a data set's `layout` as the type that goes with its kind."""

    @property
    def timeline(self) -> Timeline:
        layout = self.layout  # type: ignore[attr-defined]
        assert isinstance(layout, Timeline), "Only events that have been split have a timeline."
        return layout

    @property
    def snapshots(self) -> SnapshotSizes:
        layout = self.layout  # type: ignore[attr-defined]
        assert isinstance(layout, SnapshotSizes), "Events have no snapshots."
        return layout
