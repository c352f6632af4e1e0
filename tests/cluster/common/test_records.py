import pytest
from pydantic import Field, ValidationError

from cluster.common.errors import InputError
from cluster.common.records import Record


class Part(Record):
    file: str
    rows: int | None = None


class Manifest(Record):
    version: int
    parts: tuple[Part, ...] = ()
    note: str | None = None
    hits_at_1: float = Field(default=0, validation_alias="hits@1", serialization_alias="hits@1")


@pytest.mark.parametrize(
    "stored",
    [
        {"version": 1},
        {"version": 1, "note": None, "parts": []},  # Defaults that were written out stay.
        {"version": 1, "hits@1": 0.5},
        {"version": 1, "parts": [{"file": "a"}, {"file": "b", "rows": 3}]},
        {"version": 1, "unknown": {"deep": [1, None]}, "parts": [{"file": "a", "unknown": 2}]},
    ],
)
def test_a_record_is_written_with_exactly_the_keys_that_it_was_read_with(stored):
    record = Manifest.parse(stored, "manifest.json")
    assert record.as_json() == stored
    assert record.replace(version=2).as_json() == stored | {"version": 2}


def test_an_absent_key_reads_as_its_default_and_fields_are_typed():
    record = Manifest.parse({"version": 1, "parts": [{"file": "a"}], "hits@1": 0.5}, "")
    assert (record.note, record.parts, record.hits_at_1) == (None, (Part(file="a"),), 0.5)
    with pytest.raises(ValidationError, match="frozen"):
        record.version = 2


@pytest.mark.parametrize(
    ("stored", "problem"),
    [
        ({}, "version: Field required"),
        ({"version": 1, "parts": [{"file": "a"}, {}]}, "parts.1.file: Field required"),
        ({"version": None, "note": 3}, "version: Input should be a valid integer"),
    ],
)
def test_a_damaged_record_gives_one_message_with_its_file_and_first_bad_key(stored, problem):
    with pytest.raises(InputError) as caught:
        Manifest.parse(stored, "runs/manifest.json")
    assert str(caught.value) == f"runs/manifest.json is damaged: {problem}."


def test_a_file_that_holds_no_object_is_damaged():
    with pytest.raises(InputError, match=r"^manifest\.json is damaged: .*valid dictionary"):
        Manifest.parse([1], "manifest.json")


def test_merged_records_have_all_keys_and_the_later_value():
    earlier = Manifest(version=1, note="kept", hits_at_1=0.5)
    later = Manifest.parse({"version": 2, "unknown": True}, "")
    merged = Manifest.of(earlier, later)
    assert merged.as_json() == {"version": 2, "note": "kept", "hits@1": 0.5, "unknown": True}


def test_replace_checks_the_names_and_values_of_its_changes():
    record = Manifest(version=1)
    assert record.replace(note="new").as_json() == {"version": 1, "note": "new"}
    with pytest.raises(TypeError, match="Manifest has no field verison"):
        record.replace(verison=2)
    with pytest.raises(ValidationError, match="version"):
        record.replace(version="second")


def test_without_drops_declared_and_unknown_keys():
    record = Manifest.parse({"version": 1, "note": "old", "seconds": 3, "unknown": 4}, "")
    assert record.without("note", "seconds", "absent").as_json() == {"version": 1, "unknown": 4}
