import numpy as np
import pytest

from cluster.common.errors import InputError
from tests.data_service.stores import twenty_days, view_of


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    return twenty_days(tmp_path_factory.mktemp("month"))


@pytest.mark.parametrize(
    ("settings", "days"),
    [
        ({}, (1, 18, 20)),
        ({"valid_from": 0.5, "test_from": 0.7}, (1, 11, 16)),
        ({"valid_from": "2025-01-11"}, (1, 11, 17)),
        ({"test_from": 20250116}, (1, 11, 16)),
        ({"since": "2025-01-05", "until": "2025-01-07"}, (5, 6, 7)),
    ],
)
def test_splits_fall_between_time_steps(month, settings, days):
    layout = view_of(month, **settings).layout.as_json()
    new_year = np.datetime64("2024-12-31").astype(int)
    assert tuple(layout[key] - new_year for key in ("origin", "valid_from", "test_from")) == days


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"since": "2026"}, "run from 2025-01-01 to 2025-01-20"),
        ({"until": "2025-01-02"}, "a time step each"),
        ({"since": "01/02/2025"}, "not a date"),
        ({"valid_from": 0.9, "test_from": 0.5}, "without facts"),
        ({"valid_from": "2025-02-01"}, "without facts"),
        ({"min_count": 100}, "without facts"),
        ({"period": "week"}, "no meaning"),
    ],
)
def test_views_that_make_no_sense_are_refused(month, settings, message):
    with pytest.raises(InputError, match=message):
        view_of(month, **settings)


def test_the_minimum_count_does_not_look_at_the_future(month):
    assert "rare" in view_of(month).entities
    assert "rare" not in view_of(month, min_count=2).entities
