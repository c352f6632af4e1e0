"""Many queries at once, from files and tables."""

import csv
import json

import pyarrow.parquet as pq
import pytest

from cluster.common.errors import InputError
from tests.trainers.diffutkg.forecasting.helpers import ASK, NAMES
from trainers import diffutkg


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_file_of_queries_gets_what_single_queries_do(trained, tmp_path, suffix):
    lines = ["Questions", "Time;Object;Relation;Subject", ";;visits;NA", ";;;"]
    text = "\r\n".join([*lines, "14/01/2025;court (chad);warns;"])
    (tmp_path / "in.csv").write_text(text)
    out = tmp_path / f"out.{suffix}"
    assert (
        diffutkg.forecast_file(trained / "run", tmp_path / "in.csv", out, top=8, evidence=1)["rows"]
        == 16
    )
    read = {
        "csv": lambda: list(csv.DictReader(out.open())),
        "jsonl": lambda: list(map(json.loads, out.open())),
        "parquet": lambda: pq.read_table(out).to_pylist(),
    }
    rows, model = read[suffix](), diffutkg.load(trained / "run")
    single = model.forecast(subject="NA", relation="visits").to_pylist()
    single += model.forecast(object=NAMES[5], relation="warns", at="2025-01-14").to_pylist()
    assert [(int(row["query"]), int(row["rank"])) for row in rows] == [
        (q, r + 1) for q in (0, 1) for r in range(8)
    ]
    assert [float(row["probability"]) for row in rows] == pytest.approx(
        [row["probability"] for row in single], abs=1e-5
    )
    names = ["'" * (suffix == "csv" and row["entity"][0] == "=") + row["entity"] for row in single]
    assert [row["entity"] for row in rows] == names

    (tmp_path / "in.csv").write_text("subject,relation\nNA,visits\nNobody,visits\n")
    with pytest.raises(InputError, match="line 3: The model knows no entity 'Nobody'"):
        model.forecast_many(tmp_path / "in.csv")


@pytest.mark.parametrize("heading", ["Time", "date", "as_of", "t"])
def test_the_time_column_is_found_under_its_usual_names(trained, heading):
    queries = [ASK | {heading: "2025-01-14"}, ASK | {"subject": "Police(Benin)", heading: 3}]
    answers = diffutkg.load(trained / "run").forecast_many(queries, top=1)
    assert answers["time"].to_pylist() == ["2025-01-14", "2025-01-05"]


def test_unknown_names_are_skipped_and_listed_and_the_others_keep_their_numbers(trained, tmp_path):
    queries, out = tmp_path / "in.csv", tmp_path / "out.csv"
    queries.write_text("subject,relation,object\nNobody,visits,\n,WARNS,=cmd|<b>\nNA,sings,\n")
    told = diffutkg.forecast_file(trained / "run", queries, out, top=1, skip_unknown=True)
    assert (told["queries"], told["skipped"], told["unknown"]) == (3, 2, ["Nobody", "sings"])
    (row,) = csv.DictReader(out.open())
    question = [row[name] for name in ("query", "subject", "relation", "object")]
    assert question == ["1", "", "warns", "'=cmd|<b>"]
    assert row["warnings"].startswith("Too few time steps")
    with pytest.raises(InputError, match="No query is left"):
        diffutkg.load(trained / "run").forecast_many([ASK | {"subject": "X"}], skip_unknown=True)


def test_one_question_is_written_as_a_file_of_one_query_is(trained, tmp_path):
    one, many = tmp_path / "one.jsonl", tmp_path / "many.jsonl"
    diffutkg.forecast(trained / "run", out=one, **ASK)
    diffutkg.forecast_file(trained / "run", [ASK], many, evidence=3)
    assert list(map(json.loads, one.open())) == list(map(json.loads, many.open()))
