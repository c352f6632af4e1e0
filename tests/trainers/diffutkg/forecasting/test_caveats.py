"""Each warning about a forecast's time step, on both sides of its limit."""

import numpy as np
import pytest

from data_service.core.layouts import Timeline
from trainers.diffutkg.forecasting.caveats import EventSteps


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (29, ["Too few time steps to trust: 29 ", "The model was fitted to events of 796 "]),
        (30, ["The model was fitted"]),
        (44, ["The model was fitted"]),
        (45, []),
        (49, []),
        (50, ["The last step, 1276, is incomplete"]),
        (56, ["The last step"]),
        (57, ["The last step", "The last event is 8 steps before 1468."]),
    ],
)
def test_warnings_start_at_their_limits(now, expected):
    times = 100 + 24 * np.arange(50)
    timeline = Timeline(
        origin=100,
        step=24,
        valid_from=int(times[40]),
        test_from=int(times[45]),
        last_step_is_whole=False,
    )
    facts = np.array([[0, 0, 1, time] for time in times])
    known = EventSteps(np.unique(facts[:, 3]), timeline)
    warnings = known.warnings(now) + known.horizon_warnings(now)
    assert len(warnings) == len(expected)
    assert all(map(str.startswith, warnings, expected))
