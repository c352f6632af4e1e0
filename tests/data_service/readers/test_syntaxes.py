"""Workbooks, JSON documents, RDF, archives and data frames."""

import bz2
import io
import json
import lzma
import tarfile
from datetime import date

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter

from cluster.common.errors import InputError
from data_service import ingest, retract
from data_service.datasets.sources import open_data
from data_service.readers.syntax import files
from tests.data_service.feeds import named_facts, text_of

HEADER = ["subject", "relation", "object", "date"]
FACTS = [("007", "calls", "Zoë", "2025-01-02"), ("42", "calls", "Bo", "2025-01-31")]
TEXT = text_of([HEADER, *FACTS]).encode()
RECORDS = [dict(zip(HEADER, fact, strict=True)) for fact in FACTS]


def tarred(members, mode="w:gz"):
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return sink.getvalue()


def workbook(*sheets):
    sink = io.BytesIO()
    with xlsxwriter.Workbook(sink, {"default_date_format": "d/m/yy"}) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return sink.getvalue()


TYPED = [["007", "calls", "Zoë", date(2025, 1, 2)], [42, "calls", "Bo", date(2025, 1, 31)]]
FORMS = {
    "bz2": bz2.compress(TEXT),
    "xz": lzma.compress(TEXT),
    "tar": tarred({"./a/facts.tsv": TEXT, "./a/._facts.tsv": b"\0" * 9}, "w"),
    "tar.gz": tarred({"a.tsv.xz": lzma.compress(TEXT)}),
    "xlsx": workbook([["Calls"], [], HEADER, *TYPED], []),
    "an answer under any key": json.dumps({"edges": RECORDS}),
    "two sheets": workbook([HEADER, TYPED[0]], [HEADER, TYPED[1]]),
    "array": json.dumps(RECORDS),
    "indented array": "\ufeff" + json.dumps(RECORDS, indent=1),
    "an API's answer": json.dumps({"status": 200, "data": RECORDS}),
    "a long array": json.dumps([record | {"note": "x" * 600_000} for record in RECORDS]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_syntax_gives_the_same_facts(read, form):
    assert read(FORMS[form]) == FACTS
    assert (read.result["rows_read"], read.result["ingested"]["skipped"]) == (2, {})


def test_an_encoding_applies_to_json_and_not_to_a_workbook(read):
    assert read(FORMS["xlsx"], encoding="latin-1") == FACTS
    assert read(FORMS["array"].encode("utf-16"), "b", encoding="utf-16") == FACTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FORMS["bz2"][:30] + b"x" * 50, "damaged"),
        (FORMS["xz"][:-20], "damaged"),
        (FORMS["tar"][:530], "damaged"),
        (FORMS["array"][:-5], "neither one JSON array nor JSON Lines"),
        ("".join(json.dumps(record, indent=1) for record in RECORDS), "JSON Lines"),
        ('[{"a":' * 10**5, "JSON"),
        (tarred({"a": b"a,b,c\n" * 2**20}), "once unpacked"),
        (bz2.compress(b"a,b,c\n" * 2**20), "once unpacked"),
        (f"@prefix p: <{'x' * 2**19}:> .\n" + "p:a p:b p:c .\n" * 10**4, "once unpacked"),
        ("@prefix p: <x:> .\np:a p:b q:c .\n", "not N-Triples or Turtle.*line 2"),
    ],
    ids=range(10),
)
def test_damage_and_limits(read, monkeypatch, content, message):
    monkeypatch.setattr(files, "ALWAYS_ALLOWED", 2**22)
    monkeypatch.setattr(files, "HIGHEST_RATIO", 1)
    with pytest.raises(InputError, match=message):
        read(content)


N_TRIPLES = '<x:ann> <x:knows> <x:bo> .\n<x:bo> <x:age> "7" .\n<x:bo> <x:knows> <x:cy> .\n'


@pytest.mark.parametrize(
    "text",
    [
        N_TRIPLES,
        "# People\r\n" + N_TRIPLES.replace("> <", ">\t<").replace("\n", "\r\n"),
        "\ufeff" + N_TRIPLES,
        "@prefix : <x:> .\n:ann :knows :bo .\n:bo :age 7 ;\n  :knows :cy .\n",
    ],
)
def test_rdf_gives_its_triples_between_resources(read, tmp_path, text):
    assert read(text) == [("x:ann", "x:knows", "x:bo", 0), ("x:bo", "x:knows", "x:cy", 0)]
    assert read.result["dropped"] == {"literal": 1}
    assert open_data(tmp_path / "file.csv", "snapshots").fingerprint == read.result["fingerprint"]


def test_blank_nodes_of_two_files_stay_apart(read):
    read("_:a <x:knows> <x:bo> .\n", "one.nt")
    read("_:a <x:knows> [ <x:knows> <x:bo> ] .\n", "two.ttl")
    assert read.result["entities"] == 4


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_a_data_frame_is_taken_as_it_is_and_only_once(tmp_path, make):
    rows = [record | {"date": date.fromisoformat(record["date"])} for record in RECORDS]
    result = ingest([make(rows[:1]), make(rows[1:])], tmp_path)
    assert named_facts(tmp_path) == FACTS
    assert ingest(make(rows[:1]), tmp_path)["version"] == 1
    retract(tmp_path, source=result["ingested"]["read_as"][0]["source"])
    assert named_facts(tmp_path) == FACTS[1:]


def test_a_frame_with_categories_gaps_and_an_index(tmp_path):
    frame = pd.DataFrame([*RECORDS, RECORDS[0] | {"object": None}]).astype({"relation": "category"})
    frame = frame.assign(date=pd.to_datetime(frame["date"])).set_index("date")
    assert ingest(frame, tmp_path / "a")["dropped"] == {"no actor": 1}
    assert named_facts(tmp_path / "a") == FACTS
    with pytest.raises(InputError, match="Arrow cannot take"):
        ingest(frame.assign(subject=["a", 1, 2.5]), tmp_path / "b")


def test_a_sheet_of_notes_is_not_cut_at_its_spaces(read):
    assert read(workbook([["Do not share"], ["Made by us"]], [HEADER, *TYPED])) == FACTS
