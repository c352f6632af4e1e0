"""Listing and searching names, and counting events over time."""

import json
from collections import Counter

import pytest

import data_service
from cluster.common.errors import InputError
from data_service import event_history, ingest, merge, names, retract
from data_service.core.growth import Snapshot
from data_service.readers.labels import read_labels
from tests.data_service.feeds import write
from tests.data_service.stores import HEADER
from tests.support import (
    ROOT,
    command,
    sharded_store_of,
    small_events,
    write_benchmark,
    write_snapshots,
)

US, RIOTS, MARCHES, VISITS = (
    "United States",
    "riots against (145)",
    "Demonstrate or rally",
    "visits",
)
EARLY = [
    [US, VISITS, "Benin", "2025-01-06"],
    ["Benin", RIOTS, US, "2025-01-06"],
    ["Benin", MARCHES, US, "2025-01-07"],
    ["Police (Benin)", VISITS, "Police (Benin)", "2025-01-09"],
]
LATE = [["Benin", VISITS, US, "2025-01-20"], ["Dahomey", VISITS, "\x1b[2J\u202eTogo", "2025-01-21"]]


def two_files(folder):
    """No file covers the ten days from 10 January."""
    files = [write(folder / name, [HEADER, *rows]) for name, rows in (("a", EARLY), ("b", LATE))]
    ingest(files, folder / "store")
    return folder / "store"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return two_files(tmp_path_factory.mktemp("lookup"))


def column(result, name):
    return [row[name] for row in result["answers"]]


def test_names_are_listed_with_their_counts(store):
    result = names(store, kind="entity", top=3)
    assert result["about"]["matches"] == {"entity": 5}
    rows = {row["name"]: (row["count"], row["first"], row["last"]) for row in result["answers"]}
    assert rows[US] == rows["Benin"] == (4, "2025-01-06", "2025-01-20")
    assert names(store, "police")["answers"][0]["count"] == 1  # It is both ends of one fact.


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("be", ["Benin", "Police (Benin)"]),
        ("ben pol", ["Police (Benin)"]),
        ("usa", [US]),
        ("protests", [MARCHES, RIOTS]),
        ("Dahomy", ["Dahomey"]),
        ("(.*", []),
    ],
)
def test_names_are_found_as_one_types(store, text, found):
    assert sorted(column(data_service.load(store).names(text), "name")) == found


def test_time_without_files_is_unknown_and_not_quiet(store):
    days = event_history(store, subject="Benin", object="USA")
    assert column(days, "count") == [1, 1, 0, 0, *[None] * 10, 1, 0]
    assert days["about"]["object"] == US
    assert "No file covers 10 of the 16" in days["about"]["warnings"][0]
    weeks = event_history(store, subject="Benin", period="week")
    assert column(weeks, "count") == [2, None, 1]
    assert column(weeks, "covered") == pytest.approx([4 / 7, 0, 2 / 7])
    cut = event_history(store, period="month", since="2025-01-07", until="2025-02-03")
    assert [list(row.values())[:3] for row in cut["answers"]] == [
        ["2025-01-07", "2025-01-31", 4],
        ["2025-02-01", "2025-02-03", None],
    ]


@pytest.mark.parametrize(
    ("question", "total"),
    [
        ({}, 6),
        ({"object": US}, 3),
        ({"subject": US, "both_ways": True}, 4),
        ({"subject": "Police", "both_ways": True}, 1),
        ({"relation": "protest"}, 2),
        ({"subject": "Benin", "relation": ["riot", "visit", "visits"]}, 2),
    ],
)
def test_a_history_counts_what_is_asked(store, question, total):
    assert event_history(store, **question)["about"]["total"] == total


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"subject": "Benim"}, "no entity 'Benim'. Did you mean 'Benin'"),
        ({"period": "hour"}, "shorter than the data's step"),
        ({"period": 0}, "not a time step"),
        ({"since": "2026"}, "The events run from 2025-01-06 to 2025-01-21"),
        ({"until": "2100", "period": "day"}, "10,000 is the most"),
    ],
)
def test_a_bad_history_says_why(store, question, message):
    with pytest.raises(InputError, match=message):
        event_history(store, **question)


def test_corrections_show(tmp_path):
    store = two_files(tmp_path)
    merge(store, aliases=write(tmp_path / "c", [["alias", "name"], ["Dahomey", "Benin"]]))
    retract(store, since="2025-01-09", until="2025-01-09")
    assert column(names(store, "dahomey"), "name") == ["Benin"]
    assert not names(store, "police")["answers"]
    result = event_history(store, subject="Dahomey")
    assert column(result, "count") == [1, 1, 0, *[None] * 11, 1, 1]


def test_plain_times_advance_by_their_step(tmp_path):
    for name, hours in (("a", (24, 48, 96)), ("b", (168, 192))):
        rows = [["x", "meets", "y", str(hour)] for hour in hours]
        ingest(write(tmp_path / name, [HEADER, *rows]), tmp_path / "store")
    result = event_history(tmp_path / "store", since=30)
    assert column(result, "from") == [48, 72, 96, 120, 144, 168, 192]
    assert column(result, "count") == [1, 0, 1, None, None, 1, 1]


def test_shards_and_plain_files_give_the_same_counts(tmp_path):
    graph = small_events()
    sharded_store_of(graph, tmp_path / "run/data", 20)
    by_period = Counter(time // 3 for subject, _, _, time in graph.facts if subject == 0)
    for place in (tmp_path / "run", write_benchmark(graph, tmp_path / "files")):
        result = event_history(place, subject=graph.entities[0], period=3)
        assert column(result, "count") == [by_period[period] for period in range(4)]
        assert sum(column(names(place, kind="relation"), "count")) == len(graph.facts)


@pytest.mark.parametrize("release", ["format-2", "format-3"])
def test_a_released_store_has_a_history(release):
    store = ROOT / "tests/stored" / release / "store"
    result = event_history(store)
    assert result["about"]["total"] == data_service.describe(store)["facts"]
    assert all(row["covered"] for row in result["answers"] if row["count"])


def test_of_snapshots_the_facts_that_hold_are_counted(tmp_path):
    first = Snapshot([("a", "p", "b"), ("c", "p", "a")], test=[("a", "q", "d"), ("b", "q", "d")])
    files = write_snapshots(
        [first, Snapshot([("a", "q", "d")], removed=[("c", "*", "*")])], tmp_path / "files"
    )
    ingest(files, tmp_path / "store")
    for place in (files, tmp_path / "store"):
        counts = {row["name"]: row["count"] for row in names(place)["answers"]}
        assert counts == {"a": 2, "b": 2, "d": 2, "p": 1, "q": 2}
        with pytest.raises(InputError, match="holds snapshots"):
            event_history(place)


def test_the_commands_print_what_the_functions_return(store):
    flags = ("--subject", "benin", "--relation", "protest", "--period", "week", "--both-ways")
    printed = command("data_service", "history", store, *flags, "--json").stdout
    assert json.loads(printed) == event_history(
        store, subject="benin", relation="protest", period="week", both_ways=True
    )
    assert "2025-01-10  2025-01-19  unknown" in command("data_service", "history", store).stdout
    assert "\\u202eTogo" in command("data_service", "names", store).stdout


@pytest.mark.parametrize(
    "text",
    [
        "id\tname\n/m/1\tParis, Texas\n/m/9\tOther\n",
        'Labels\n\nLabel;ID;Note\n"Paris, Texas";/m/1;a town\n;;\n',
        'name,label\n/m/1,"Paris, Texas"\n',
        "Paris, Texas\t/m/1\n",
    ],
)
def test_labels_are_read_as_people_save_them(tmp_path, text):
    (tmp_path / "labels").write_text(text)
    assert read_labels(tmp_path / "labels", ["/m/1", "/m/2"], []) == {"/m/1": "Paris, Texas"}


@pytest.mark.parametrize(
    ("text", "message"),
    [("Q1\tParis\n", "labels none of"), ("/m/1\tA\n/m/1\tB\n", "line 2: '/m/1' has the label 'A'")],
)
def test_bad_labels_say_why(tmp_path, text, message):
    (tmp_path / "labels").write_text(text)
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path / "labels", ["/m/1"], [])
