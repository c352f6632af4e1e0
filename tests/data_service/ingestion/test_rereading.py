"""Far-off dates, another order of dates, and files that need not be read again."""

import json
import os

import pytest

from cluster.common.errors import InputError
from data_service import ingest, retract
from data_service.ingestion.parsing import parser
from tests.data_service.feeds import named_facts, write
from tests.data_service.stores import HEADER, table


def dated(file, dates):
    return write(file, [HEADER, *([f"a{n}", "meets", "b", date] for n, date in enumerate(dates))])


def march(days=24):
    return [f"2025-03-{day:02d}" for day in range(1, days + 1)]


@pytest.fixture
def fetched(monkeypatch):
    """The URLs of the files that are opened."""
    urls, unpacked = [], parser.unpacked
    monkeypatch.setattr(parser, "unpacked", lambda file: urls.append(file.url) or unpacked(file))
    return urls


@pytest.mark.parametrize("year", ["2204", "0025", "9999", "1925"])
def test_a_far_date_is_set_aside_with_its_line_unless_it_is_kept(tmp_path, year, capsys):
    file, store = dated(tmp_path / "a", [*march(), f"{year}-03-12"]), tmp_path / "store"
    result = ingest(file, store)
    assert (result["time"]["first"], result["time"]["last"]) == ("2025-03-01", "2025-03-24")
    assert result["dropped"] == {"far-off date": 1}
    assert "line 26" in (said := capsys.readouterr().err) and "--keep-far-dates" in said
    (side_file,) = (store / "malformed").iterdir()
    assert json.loads(side_file.read_text())["line"] == 26
    assert ingest(file, store, keep_far_dates=True)["facts"] == 25


def test_far_dates_at_both_ends_are_all_found(tmp_path):
    file = dated(tmp_path / "a", [*march(), "2204-03-01", "0025-03-01", "9999-12-31"])
    assert ingest(file, tmp_path / "store")["dropped"] == {"far-off date": 3}


def test_a_small_file_is_judged_by_the_dates_of_the_store(tmp_path):
    ingest(dated(tmp_path / "a", march()), tmp_path / "store")
    with pytest.raises(InputError, match=r"line 2: far-off date.*--keep-far-dates"):
        ingest(dated(tmp_path / "b", ["2204-03-25"]), tmp_path / "store")


@pytest.mark.parametrize(
    "dates",
    [
        [f"{year}-01-01" for year in (1066, 1415, 1648, 1815, 1914, 1945, 1989, 2020)],
        [*march(), "1982-03-01"],
        [*march(), *(date.replace("2025", "1960") for date in march())],
    ],
    ids=["centuries", "a backfile", "two eras"],
)
def test_dates_that_are_only_spread_out_are_kept(tmp_path, dates):
    assert ingest(dated(tmp_path / "a", dates), tmp_path / "store")["facts"] == len(dates)


def test_another_date_order_is_refused_until_it_replaces_the_first(tmp_path):
    file, store = dated(tmp_path / "a", ["01/02/2025", "01/03/2025"]), tmp_path / "store"
    ingest(file, store, date_order="mdy")
    assert ingest(file, store, date_order="mdy")["version"] == 1
    with pytest.raises(InputError, match=r"other dates.*--replace"):
        ingest(file, store, date_order="dmy")
    ingest(file, store, date_order="dmy", replace=True)
    assert [fact[3] for fact in named_facts(store)] == ["2025-02-01", "2025-03-01"]


def test_a_date_order_that_changes_no_date_is_nothing_new(tmp_path):
    ingest(file := table(tmp_path / "a", [1, 2]), tmp_path / "store")
    assert ingest(file, tmp_path / "store", date_order="dmy")["version"] == 1


def test_a_touched_file_is_read_once_more_and_again_after_its_retraction(tmp_path, fetched):
    file, store = table(tmp_path / "a", [1, 2]), tmp_path / "store"
    ingest([file, table(tmp_path / "b", [3])], store)
    os.utime(file, (1, 1))
    fetched.clear()
    assert [ingest(file, store)["version"] for _ in range(3)] == [1, 1, 1]
    assert fetched == [str(file)]
    retract(store, source=file)
    assert ingest(file, store)["facts"] == 6
