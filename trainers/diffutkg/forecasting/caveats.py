"""Which time steps a forecast rests on, and the warnings that follow from that."""

from functools import cached_property

from data_service.core.facts import Facts
from data_service.core.layouts import Timeline
from trainers.diffutkg.forecasting.questions import step_label
from trainers.diffutkg.verdict import ENOUGH_STEPS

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
