"""Counts, links, and the stretches of time that the files cover."""

import pytest

from cluster.storage.folder import Folder
from data_service import describe, ingest, retract
from data_service.commands.description import print_description
from data_service.store.store import Store
from tests.data_service.feeds import gdelt_row, named_reports, write
from tests.data_service.stores import table

VISIT = ("ADA", "visits (042)", "BO", "2025-01-03")


def quarter_hour(folder, time, links=("https://news.example/1",)):
    rows = [gdelt_row("ADA", "042", "BO", f"20250103{time}00", link=link) for link in links]
    return write(folder / f"feed/{time}.CSV", rows)


def test_a_fact_has_the_count_of_its_rows_and_a_link_from_each_file(tmp_path):
    first, second, third = (f"https://news.example/{n}" for n in range(3))
    ingest(quarter_hour(tmp_path, "0000", [first, second]), tmp_path / "store")
    result = ingest(quarter_hour(tmp_path, "0015", [third]), tmp_path / "store")
    assert (result["facts"], result["dropped"]) == (1, {"repeat": 2})
    assert named_reports(tmp_path / "store") == ({VISIT: 3}, {VISIT: [first, third]})
    retract(tmp_path / "store", source="0000.CSV")
    assert named_reports(tmp_path / "store") == ({VISIT: 1}, {VISIT: [third]})


@pytest.mark.parametrize("text", ["javascript:alert(1)", "BBC Monitoring", "", "http://" * 400])
def test_only_a_web_address_is_a_link(tmp_path, text):
    ingest(quarter_hour(tmp_path, "0000", [text]), tmp_path / "store")
    assert named_reports(tmp_path / "store")[1] == {VISIT: [None]}


@pytest.mark.parametrize("step", ["15min", "hour", "day"])
def test_missing_quarter_hours_are_named_at_any_step(tmp_path, step, capsys):
    for time in ("0000", "1200", "2345"):
        quarter_hour(tmp_path, time)
    result = ingest(tmp_path / "feed", tmp_path / "store", step=step)
    assert result["gdelt"] == {
        "missing_quarter_hours": 93,
        "missing": [
            {"from": "2025-01-03T00:15", "to": "2025-01-03T11:45", "quarter_hours": 47},
            {"from": "2025-01-03T12:15", "to": "2025-01-03T23:30", "quarter_hours": 46},
        ],
        "quarter_hours_to_come": 0,
    }
    print_description(describe(tmp_path / "store"))
    assert "93 quarter-hours of GDELT: 2025-01-03T00:15 to" in capsys.readouterr().out

    late = ingest(quarter_hour(tmp_path, "0015"), tmp_path / "store")
    assert late["gdelt"]["missing_quarter_hours"] == 92


def test_a_table_covers_the_time_between_its_rows_until_that_is_retracted(tmp_path):
    def days(result):
        return [(int(one["from"][8:10]), int(one["until"][8:10])) for one in result["covered"]]

    files = [
        table(tmp_path / "a", [1, 5, 9]),
        table(tmp_path / "b", [10]),
        table(tmp_path / "c", [20]),
    ]
    assert days(ingest(files, tmp_path / "store")) == [(1, 11), (20, 21)]
    result = retract(tmp_path / "store", since="2025-01-04", until="2025-01-05")
    assert days(result) == [(1, 4), (6, 11), (20, 21)]


def test_a_gap_after_the_files_of_an_earlier_format_is_missing(tmp_path):
    ingest(quarter_hour(tmp_path, "0000"), tmp_path / "store", step="15min")
    store = Store.find(Folder.at(tmp_path / "store"))
    earlier = store.manifest.without("source_files", "untraced_until")
    store.versions.commit(2, earlier.as_json())
    result = ingest(quarter_hour(tmp_path, "0100"), tmp_path / "store")
    assert result["gdelt"]["missing_quarter_hours"] == 3
