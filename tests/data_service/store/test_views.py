import numpy as np
import pytest

from cluster.common.errors import InputError
from data_service import ingest
from data_service.core.facts import TIME
from data_service.ingestion.events import spans
from tests.data_service.feeds import gdelt_row, write
from tests.data_service.stores import table, twenty_days, view_of

NEW_YEARS_EVE = np.datetime64("2024-12-31").astype(int)  # Less this, a time is a day of January.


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
        ({"test_from": "2025-01-09"}, (1, 5, 9)),
        ({"since": "2025-01-05", "until": "2025-01-07"}, (5, 6, 7)),
    ],
)
def test_splits_fall_between_time_steps(month, settings, days):
    layout = view_of(month, **settings).layout.as_json()
    starts = [layout[key] for key in ("origin", "valid_from", "test_from")]
    assert tuple(start - NEW_YEARS_EVE for start in starts) == days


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


def test_the_minimum_count_ignores_the_first_step_of_validation(tmp_path):
    files = [table(tmp_path / "a", range(1, 13)), table(tmp_path / "b", [1, 10], ["rare"])]
    store = tmp_path / "store"
    ingest(files, store)
    assert "rare" not in view_of(store, min_count=2, valid_from="2025-01-10").entities
    assert "rare" in view_of(store, min_count=2, valid_from="2025-01-11").entities


def test_a_range_includes_the_parts_that_it_only_just_touches(tmp_path, monkeypatch):
    monkeypatch.setattr(spans, "PART_FACTS", 4)  # Parts of two days: 1 and 2, 3 and 4...
    ingest(table(tmp_path / "a", range(1, 11)), tmp_path / "store")
    view = view_of(tmp_path / "store", since="2025-01-04", until="2025-01-07")
    times = np.concatenate(list(view.chunks()))[:, TIME]
    assert (times - NEW_YEARS_EVE).tolist() == [4, 4, 5, 5, 6, 6, 7, 7]


def test_the_last_day_is_whole_once_its_last_file_has_arrived(tmp_path):
    def is_whole_after(*file_times):
        for added in file_times:
            row = gdelt_row("BENIN", "042", "TOGO", added)
            ingest(write(tmp_path / added, [row]), tmp_path / "store")
        return view_of(tmp_path / "store").timeline.last_step_is_whole

    assert not is_whole_after("20250101120000", "20250102120000", "20250103233000")
    assert is_whole_after("20250103234500")
    assert is_whole_after("20250102130000")  # A late file takes nothing back.
