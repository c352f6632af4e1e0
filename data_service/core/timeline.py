"""Time steps and splits of a stream of events."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from data_service.core.graph import SPLITS, TIME, Facts, Graph, narrow_to_int32


@dataclass(frozen=True)
class Timeline:
    """All in the data's own unit of time, which may count days, hours or seconds.

    Facts must be in order of time, as a store gives them.
    """

    origin: int
    step: int
    valid_from: int
    test_from: int
    clock: str | None = None
    """The length of a step, if the times are steps on the calendar."""
    last_step_is_whole: bool = True
    trained_entities: int | None = None
    """Once later events have been added: how many entities the model was first trained with."""
    held_out_until: int | None = None
    """And the last time that it had then. From `valid_from` to this, events are only history."""
    learned_until: int | None = None
    """Once it has been updated: the last time that it has learned from."""

    @property
    def last_learned(self) -> int:
        return self.valid_from - 1 if self.learned_until is None else self.learned_until

    def in_steps(self, facts: Facts) -> Facts:
        """The facts with their time counted in steps from the origin."""
        stepped = facts.copy()
        stepped[:, TIME] = (facts[:, TIME] - self.origin) // self.step
        return narrow_to_int32(stepped)

    def split(self, facts: Facts, name: str) -> Facts:
        """The facts of `train`, `valid` or `test`, with their time in steps."""
        bounds = [-np.inf, self.valid_from, self.test_from, np.inf][SPLITS.index(name) :]
        start, stop = (bisect_left(facts[:, TIME], bound) for bound in bounds[:2])
        return self.in_steps(facts[start:stop])


def event_graph(
    events: Facts,
    entities: list[str],
    relations: list[str],
    valid_from: int,
    test_from: int,
    synthetic: bool = False,
) -> Graph:
    """Events in a fixed order, by time first, and without repeats."""
    facts = np.unique(events[:, [3, 0, 1, 2]], axis=0)[:, [1, 2, 3, 0]]
    times = np.unique(facts[:, TIME])
    layout = {"origin": int(times[0]), "step": int(np.gcd.reduce(np.diff(times)))}
    layout |= {"valid_from": valid_from, "test_from": test_from}
    repeats = len(events) - len(facts)
    dropped = {"repeat": repeats} if repeats else {}
    return Graph("events", facts, entities, relations, layout, dropped, synthetic)
