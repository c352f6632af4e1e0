"""ACLED, UCDP GED and POLECAT."""

import pytest

from cluster.common.errors import InputError
from tests.data_service.feeds import text_of

ACLED_HEADER = [
    "event_id_cnty",
    "event_date",
    "year",
    "event_type",
    "actor1",
    "actor2",
    "timestamp",
]
ACLED = [
    ["KES1", "09 May 2023", "2023", "Battles", "Kestrel Band", "Guard of Ostia", "1750000000"],
    ["KES2", "21 June 2023", "2023", "Battles", "Kestrel Band", "Guard of Ostia", "1750000000"],
    ["KES3", "22 June 2023", "2023", "Protests", "Miners (Ostia)", "NA", "1750000007"],
]
BATTLES = [
    ("Kestrel Band", "Battles", "Guard of Ostia", day) for day in ("2023-05-09", "2023-06-21")
]
TAGS = ["#event+code", "#date+occurred", "#date+year", "#event+type", "#group+name+first", "", ""]


@pytest.mark.parametrize(
    "rows",
    [
        [ACLED_HEADER, *ACLED],
        [[heading.upper() for heading in ACLED_HEADER], *ACLED],
        [ACLED_HEADER, TAGS, *ACLED],
    ],
    ids=["as exported", "capitals", "with tags"],
)
def test_acled_is_dated_by_its_events(read, rows):
    assert read(text_of(rows, ",")) == BATTLES
    assert (read.result["rows_read"], read.result["dropped"]) == (3, {"no actor": 1})
    assert read.result["entities_by_feed"] == {"acled": 2}


def test_a_later_version_of_an_acled_event_is_revised_even_on_another_day(read):
    read(text_of([ACLED_HEADER, *ACLED], ","))
    renamed, moved = (
        [*ACLED[0][:4], "Kestrels", *ACLED[0][5:]],
        ["KES2", "2023-06-20", *ACLED[1][2:]],
    )
    assert read(text_of([ACLED_HEADER, renamed, moved, ACLED[0]], ","), "later.csv") == BATTLES
    assert read.result["ingested"]["dropped"] == {"repeat": 1, "revised": 2}
    assert read.result["entities"] == 2


def test_ucdp_has_its_kinds_of_violence_in_words(read):
    header = ["id", "year", "type_of_violence", "side_a", "side_b", "source_date", "date_start"]
    tags = ["", "#date+year", "", "#group+name+first", "#group+name+second", "", "#date+start"]
    rows = [
        [
            str(kind),
            "2019",
            str(kind),
            "Ostia",
            "Kestrels",
            "2020-01-01",
            f"2019-0{kind}-02 00:00:00.000",
        ]
        for kind in (1, 2, 3)
    ]
    assert [fact[1::2] for fact in read(text_of([header, tags, *rows], ","))] == [
        ("non-state conflict", "2019-02-02"),
        ("one-sided violence", "2019-03-02"),
        ("state-based conflict", "2019-01-02"),
    ]


POLECAT_HEADER = ["Event ID", "Event Date", "Event Type", "Actor Name", "Recipient Name", "Source"]


def test_polecat_gives_a_fact_for_each_pair_of_its_actors(read):
    rows = [
        ["x_1", "2022-08-01", "CONSULT", "Ostia; Lumen", "Brev;None; Corvo", "Wire"],
        ["x_2", "2022-08-02", "PROTEST", "Miners", "None", "Wire"],
    ]
    facts = read(text_of([POLECAT_HEADER, *rows]))
    pairs = [(one, other) for one in ("Lumen", "Ostia") for other in ("Brev", "Corvo")]
    assert [fact[0:3:2] for fact in facts] == pairs
    assert (read.result["rows_read"], read.result["dropped"]) == (7, {"no actor": 3})


def test_a_cell_of_endless_actors_is_refused(read):
    row = ["x", "2022-08-01", "AID", "a;" * 10**5, "b;" * 10**5, ""]
    with pytest.raises(InputError, match=r"line 2: .* more than 100 actors"):
        read(text_of([POLECAT_HEADER, row]))
