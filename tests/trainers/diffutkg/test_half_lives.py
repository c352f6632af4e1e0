"""Half-lives follow from the training events, and a run records them."""

import numpy as np
import pytest

from data_service.core.graph import event_graph
from data_service.datasets.sources import open_data
from tests.support import store_of
from trainers.diffutkg import half_lives
from trainers.diffutkg.half_lives import DAILY_NEWS, half_lives_of
from trainers.diffutkg.spec import SPEC
from trainers.training.plan import plan_run

NAMES = [f"actor {n}" for n in range(401)]


def meeting(gaps, unit=1, valid_from=10**6):
    """Each of 200 pairs meets after these gaps, in turn from either side."""
    times = np.cumsum([0, *gaps]).tolist()
    events = [
        [pair + 200 * (at % 2), 0, pair + 200 * (1 - at % 2), time]
        for pair in range(200)
        for at, time in enumerate(times)
    ]
    events += [[0, 0, 400, 1], [1, 0, 400, valid_from], [2, 0, 400, valid_from + 1]]
    held_out = valid_from * unit, (valid_from + 1) * unit
    return event_graph(np.array(events) * [1, 1, 1, unit], NAMES, ["meets"], *held_out)


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ([1, 1, 5, 20, 110], DAILY_NEWS),
        ([96, 96, 480, 1920, 10560], (256, 1792, 12800)),  # The same days, in quarters of an hour.
        ([1] * 9, (0.5, 1.75, 6.25)),
        ([], DAILY_NEWS),
    ],
)
def test_half_lives_follow_the_gaps_between_a_pairs_events(gaps, expected):
    assert half_lives_of(meeting(gaps)) == half_lives_of(meeting(gaps, unit=24)) == expected


def test_held_out_events_do_not_count():
    assert half_lives_of(meeting([1, 1, 110, 5000], valid_from=200)) == DAILY_NEWS


def test_a_sample_of_pairs_keeps_each_pairs_whole_past(monkeypatch):
    monkeypatch.setattr(half_lives, "MOST_EVENTS", 100)
    monkeypatch.setattr("data_service.core.graph.CHUNK_FACTS", 64)
    graph = meeting([1, 1, 5, 20, 800])
    assert 30 < len(half_lives._sampled_meetings(graph)[0]) <= 100
    assert half_lives_of(graph) == (2, 39.6, 800)


@pytest.mark.parametrize(
    ("changes", "expected"), [([], (0.5, 1.75, 6.25)), (["prior.half_lives=[1,2,3]"], (1, 2, 3))]
)
def test_a_plan_has_numbers(tmp_path, changes, expected):
    store_of(meeting([1] * 9), tmp_path / "store")
    plan = plan_run(SPEC, "default", changes, tmp_path / "store", tmp_path / "run")
    assert plan.settings.prior.half_lives == expected


@pytest.mark.parametrize(
    ("name", "expected"), [("ICEWS14", DAILY_NEWS), ("WIKI", (0.5, 1.75, 6.25))]
)
def test_the_public_benchmarks(real_data, name, expected):
    assert half_lives_of(open_data(real_data / "tkg" / name, "events")) == expected
