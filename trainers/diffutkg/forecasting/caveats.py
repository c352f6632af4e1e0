"""What comes with every answer: its dates, its model, and the reasons to distrust it."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from cluster.common.errors import InputError
from cluster.common.shell import say_warnings
from data_service.core.facts import Facts
from data_service.core.layouts import Timeline
from data_service.readers.queries import QueryRows
from trainers.diffutkg.forecasting.new_events import NewEvents
from trainers.diffutkg.forecasting.questions import parse_step, step_label
from trainers.diffutkg.metrics import ForecastMetrics
from trainers.diffutkg.verdict import ENOUGH_STEPS, ranking_doubts
from trainers.runs.saved_model import SavedModel

LONGEST_HORIZON = 7  # Steps after the last event.


class EventSteps:
    """The time steps of a graph that have any event."""

    def __init__(self, times: Facts, timeline: Timeline) -> None:
        self._timeline = timeline
        self._steps = timeline.step_of(times)
        self.first = int(self._steps[0])
        self.last = int(self._steps[-1])

    @cached_property
    def last_learned(self) -> int:
        """The last step with events that the model has been trained on."""
        limit = self._timeline.step_of(self._timeline.last_learned)
        return int(self._steps[self._steps <= limit].max(initial=min(self.first, limit)))

    def last_before(self, now: int) -> int:
        """Return the latest step before `now`, which must lie after the first."""
        return int(self._steps[self._steps < now][-1])

    def warnings(self, now: int) -> list[str]:
        """Return the reasons to distrust any forecast or outlook for the step `now`."""
        timeline = self._timeline
        target = step_label(now, timeline)
        warnings = []
        if now > self.last and not timeline.last_step_is_whole:
            last = step_label(self.last, timeline)
            warnings.append(f"The last step, {last}, is incomplete: its files end early.")
        usable_steps = int(((self._steps <= self.last_learned) & (self._steps < now)).sum())
        if usable_steps < ENOUGH_STEPS:
            warnings.append(
                f"Too few time steps to trust: {usable_steps} with events to learn from, of the "
                f"{ENOUGH_STEPS} or more that it takes."
            )
        # The validation steps chose the best epoch and the calibration, so they count as fitted.
        if now <= self.last_learned or now < timeline.step_of(timeline.test_from):
            warnings.append(
                f"The model was fitted to events of {target} or later. This is no test of it."
            )
        return warnings

    def horizon_warnings(self, now: int) -> list[str]:
        if now - self.last <= LONGEST_HORIZON:
            return []
        target = step_label(now, self._timeline)
        return [
            f"The last event is {now - self.last:,} steps before {target}. "
            "The probabilities were calibrated one step ahead."
        ]


class About:
    """The time steps and the warnings of one version, which its forecasts and outlooks share."""

    def __init__(self, saved: SavedModel, events: NewEvents) -> None:
        self._saved, self._graph, self.timeline = saved, events.graph, events.graph.timeline
        self.store_warning = events.warning
        self.steps = EventSteps(self._graph.times().times, self.timeline)
        self.next_step = self.steps.last + 1
        self._doubts = ranking_doubts(ForecastMetrics.of(saved.manifest.metrics))

    def model(self, learned_until: int) -> dict[str, Any]:
        return {
            "model_version": self._saved.version,
            "model_age_seconds": round(time.time() - self._saved.published),
            "learned_until": self.label(learned_until),
            "synthetic": self._graph.synthetic,
        }

    def many(
        self, table: QueryRows, steps: np.ndarray, warnings_at: Callable[[int], list[str]]
    ) -> dict[str, Any]:
        """Print the skipped names, and the warnings for the earliest and the latest of `steps`."""
        if not len(steps):
            raise InputError(f"No query is left to answer. {next(iter(table.unknown.values()))}")
        warnings = [f"Skipped: {reason}" for reason in table.unknown.values()]
        warnings += dict.fromkeys(warnings_at(int(steps.min())) + warnings_at(int(steps.max())))
        say_warnings(warnings)
        return {
            "queries": len(table.row_numbers),
            "skipped": len(table.row_numbers) - len(steps),
            "unknown": list(table.unknown),
            **self.model(self.steps.last_learned),
            "warnings": warnings,
        }

    def forecast_warnings(self, now: int) -> list[str]:
        return self.data_warnings(now) + self.steps.horizon_warnings(now) + self._doubts

    def data_warnings(self, now: int) -> list[str]:
        return ([self.store_warning] if self.store_warning else []) + self.steps.warnings(now)

    def no_event(self, entity_id: int) -> str:
        return f"{self._graph.entities[entity_id]} has no earlier event."

    def require_past(self, now: int) -> None:
        if now <= self.steps.first:
            raise InputError(f"No event lies before {self.label(now)}.")

    def target_step(self, moment: Any) -> int:
        return (
            self.next_step if moment is None else parse_step(moment, self.timeline, self.next_step)
        )

    def label(self, step: int) -> str | int:
        return step_label(step, self.timeline)
