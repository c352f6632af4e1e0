"""Finding names by ordinary words, and refusing where several could be meant."""

import pytest

from cluster.common.errors import InputError
from data_service import ingest, merge, retract
from data_service.readers.feeds.codebooks import labels, relation_name
from data_service.readers.vocabulary import Vocabulary
from data_service.readers.words.cameo import EVERYDAY
from tests.data_service.feeds import write

ACTORS = [
    *("RUSSIA", "MUSCAT", "TUNISIA", "UNITED STATES", "THE US", "UNITED STATES OF AMERICA"),
    *("Police_(United_Kingdom)", "Côte d'Ivoire", "Benin", "Moon Jae-in", "C", "15", "NATO"),
    *("Zaire", "Congo-Kinshasa", "Vladimir Putin", "http://kg.example/orlen"),
]
ROOTS = [relation_name(code, "root") for code in ("04", "13", "14", "19")]
CODES = [relation_name(code) for code in ("042", "043", "133", "140", "141", "1411", "173")]
ICEWS = ["Make_a_visit", "Host_a_visit", "Demonstrate or rally", "Protest violently, riot"]
OWN = ["owned by", "lies in", "marries", "/people/person/place_of_birth", "/a/genre", "/b/genre"]


def found(names, kind, text, **options):
    return names[Vocabulary(names, kind, **options).id_of(text)]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("USA", "UNITED STATES"),
        ("u.s.", "UNITED STATES"),
        ("the us", "THE US"),
        ("Russian Federation", "RUSSIA"),
        ("RUS", "RUSSIA"),
        ("UK police", "Police_(United_Kingdom)"),
        ("Police (GBR)", "Police_(United_Kingdom)"),
        ("Ivory Coast", "Côte d'Ivoire"),
        ("moon jae in", "Moon Jae-in"),
        ("North Atlantic Treaty Organisation", "NATO"),
        ("Orlen", "http://kg.example/orlen"),
    ],
)
def test_an_actor_is_found_by_its_other_names(text, name):
    assert found(ACTORS, "entity", text) == name


@pytest.mark.parametrize(
    ("names", "text", "name"),
    [
        (ROOTS, "protest", "protests against (14)"),
        (ROOTS, "Threats", "menaces (13)"),
        (ROOTS, "fighting", "uses armed force against (19)"),
        (CODES, "protested against", "protests against (140)"),
        (CODES, "arrested", "holds or prosecutes (173)"),
        (CODES, "Make a visit", "visits (042)"),
        (ICEWS, "visit", "Make_a_visit"),
        (ICEWS, "043", "Host_a_visit"),
        (["042", "145"], "riots", "145"),
        (OWN, "lie", "lies in"),
        (OWN, "married", "marries"),
        (OWN, "place of birth", "/people/person/place_of_birth"),
    ],
)
def test_a_relation_is_found_by_an_ordinary_word(names, text, name):
    assert found(names, "relation", text) == name


@pytest.mark.parametrize(
    ("names", "text", "message"),
    [
        (ACTORS, "DRC", "could be 'Zaire' or 'Congo-Kinshasa'"),
        (ACTORS, "Ben", "no entity 'Ben'. Did you mean 'Benin'"),
        (ACTORS, "Putin", "Did you mean 'Vladimir Putin'"),
        (ACTORS, "C++", "no entity"),
        (ACTORS, "1.5", "no entity"),
        (ACTORS, "\udcff", "no entity"),
        (ACTORS[:3], "USA", r"no entity 'USA'\.$"),
        (ROOTS, "riot", r"no relation 'riot'. Did you mean 'protests against \(14\)'"),
        (ROOTS, "protset", r"Did you mean 'protests against \(14\)'"),
        (CODES, "14", "could be"),
        (CODES, "visited by", "no relation"),
        (ICEWS, "protest", "could be 'Demonstrate or rally' or 'Protest violently, riot'"),
        (["1", "14", "140"], "protest", "no relation"),
        (OWN, "owns", "Did you mean 'owned by'"),
        (OWN, "genre", "could be '/a/genre' or '/b/genre'"),
    ],
)
def test_a_doubtful_name_is_refused(names, text, message):
    with pytest.raises(InputError, match=message):
        found(names, "entity" if names[0] == ACTORS[0] else "relation", text)


def test_a_root_stands_for_its_codes():
    codes = Vocabulary(CODES, "relation")
    for text in ("protest", "14", "protests against (14)"):
        assert codes.ids_of(text) == [3, 4, 5]
    assert codes.ids_of("Protests against (140)") == codes.ids_of("140") == [3]
    assert Vocabulary(ICEWS, "relation").ids_of("protests") == [2, 3]
    assert EVERYDAY.keys() <= labels().keys()


def test_labels_find_their_names_unless_they_are_shared():
    names, texts = ["/m/1", "/m/2", "/m/3", "7"], {"/m/1": "Paris", "/m/2": "Paris", "/m/3": "7"}
    assert found(names, "entity", "7", labels=texts) == "7"
    assert found(names, "entity", "USA", labels={"/m/3": "United States of America"}) == "/m/3"
    with pytest.raises(InputError, match=r"could be '/m/1' \(Paris\) or '/m/2' \(Paris\)"):
        found(names, "entity", "paris", labels=texts)


def test_a_correction_takes_no_ordinary_word_for_a_name(tmp_path):
    header, store = ["subject", "relation", "object", "time"], tmp_path / "store"
    rows = [["United States", "visits", name, "2025-01-01"] for name in ("Benin", "Togo")]
    ingest(write(tmp_path / "a", [header, *rows]), store)
    listed = write(tmp_path / "b", [header, ["USA", "visits", "Benin", "2025-01-01"]])
    with pytest.raises(InputError, match="holds no such fact"):
        retract(store, facts=listed)
    with pytest.raises(InputError, match=r"no entity 'USA'. Did you mean 'United States'"):
        merge(store, aliases=write(tmp_path / "c", [["alias", "name"], ["Togo", "USA"]]))
