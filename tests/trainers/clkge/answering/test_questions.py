"""Neighbours, vectors, files of queries and labels."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from cluster.common.errors import InputError
from data_service.core.growth import FactLifetimes
from tests.support import command
from tests.trainers.clkge.helpers import GRAPH
from trainers import clkge

pytestmark = pytest.mark.usefixtures("alone")
QUESTIONS = [
    {"head": "e1", "relation": "r0"},
    {"tail": "e2", "relation": "r3"},
    {"head": "cold", "relation": "r0"},
    {"tail": "e1", "relation": "r0"},
    {"head": "e1", "relation": "r0"},
]


@pytest.fixture(scope="module")
def run(finished):
    return finished.folder.url


@pytest.fixture(scope="module")
def model(run):
    return clkge.load(run)


@pytest.fixture
def labels(tmp_path):
    (tmp_path / "labels.csv").write_text("id,label\ne1,=Paris\ne2,Rome\ne3,Rome\nr0,lies in\n")
    return tmp_path / "labels.csv"


def test_neighbours_and_vectors_agree_with_the_export(model, tmp_path):
    model.export(tmp_path)
    entities, relations = (
        {row["name"]: row for row in pq.read_table(tmp_path / f"{name}.parquet").to_pylist()}
        for name in ("entities", "relations")
    )
    second, first, relation = model.vectors(entity=["E2", "e1"], relation="r1")
    for row, exported in (
        (first, entities["e1"]),
        (second, entities["e2"]),
        (relation, relations["r1"]),
    ):
        assert all(row[key] == exported[key] for key in exported.keys() - {"id"})

    units = {n: row["embedding"] / np.linalg.norm(row["embedding"]) for n, row in entities.items()}
    cosines = {name: units[name] @ units["e1"] for name in units.keys() - {"e1", "cold"}}
    nearest = model.neighbours(entity="e1", top=999)
    assert [row["entity"] for row in nearest] == sorted(cosines, key=cosines.get, reverse=True)
    assert {row["entity"]: row["similarity"] for row in nearest} == pytest.approx(cosines, abs=1e-5)
    assert not clkge.about(nearest)["warnings"]
    assert "No training fact names 'cold'" in model.neighbours(entity="cold").about["warnings"][0]


@pytest.mark.parametrize(("side", "column"), [("head", 2), ("tail", 0)])
def test_answers_can_be_limited_to_those_seen_at_that_end_of_the_relation(model, side, column):
    facts = GRAPH.facts[FactLifetimes(GRAPH.facts).holds(3)]
    seen = {GRAPH.entities[at] for at in facts[facts[:, 1] == GRAPH.relations.index("r3"), column]}
    everyone = [row["entity"] for row in model.predict(relation="r3", top=999, **{side: "e1"})]
    limited = model.predict(relation="r3", top=999, seen_only=True, **{side: "e1"})
    assert [row["entity"] for row in limited] == [name for name in everyone if name in seen]
    assert [row["rank"] for row in limited] == list(range(1, len(seen) + 1))
    assert len(seen) < len(everyone)


@pytest.mark.parametrize("options", [{}, {"hide_known": True, "seen_only": True}])
def test_many_queries_get_the_answers_of_each_alone(model, monkeypatch, options):
    scores_at_once = 2 * len(GRAPH.entities)
    monkeypatch.setattr("trainers.clkge.answering.link_prediction.SCORES_AT_ONCE", scores_at_once)
    rows = model.predict_many(QUESTIONS, top=20, **options).to_pylist()
    for number, question in enumerate(QUESTIONS):
        own = [row for row in rows if row["query"] == number]
        for row, alone in zip(own, model.predict(**question, top=20, **options), strict=True):
            assert {key: row[key] for key in alone} == pytest.approx(alone, abs=1e-5)
            assert {key: row[key] for key in ("head", "relation", "tail") if row[key]} == question
            assert bool(row["warning"]) == (question.get("head") == "cold")


def test_a_file_of_queries_may_skip_unknown_names(run, labels, tmp_path):
    queries, out = tmp_path / "queries.csv", tmp_path / "answers.csv"
    queries.write_text("My questions\nR;H;T\nr0;nobody;\n;;\nlie;?;=paris\nr0;lone;\n")
    options = {"top": 999, "labels": labels}
    with pytest.raises(InputError, match="line 3: The model knows no entity 'nobody'"):
        clkge.predict_file(run, queries, out, **options)
    result = clkge.predict_file(run, queries, out, skip_unknown=True, **options)
    assert (result["queries"], result["skipped"], result["unknown"]) == (3, 2, ["nobody", "lone"])
    lines = out.read_text().splitlines()[1:]
    assert len(lines) == result["rows"]
    assert all(line.startswith('1,,"r0","e1",') for line in lines)
    assert any('"e1","\'=Paris"' in line for line in lines)
    for source in (queries, labels):
        with pytest.raises(InputError, match="would replace"):
            clkge.predict_file(run, queries, source, **options)


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        ([], "no queries"),
        ([{"head": "e1"}], "Query 0: the relation is empty"),
        ([QUESTIONS[0], {"head": "e1", "relation": "r0", "tail": "e2"}], "Query 1: give a head or"),
        ([{"head": "nobody", "relation": "r0"}], "No query is left"),
    ],
)
def test_bad_queries_say_why(model, queries, message):
    with pytest.raises(InputError, match=message):
        model.predict_many(queries, skip_unknown=True)


def test_labels_are_asked_by_and_shown(run, labels):
    answers = clkge.predict(run, head="=paris", relation="lies in", top=999, labels=labels)
    assert (answers.about["head"], answers.about["labels"]["e1"]) == ("e1", "=Paris")
    shown = {row["entity"]: row["label"] for row in answers}
    assert (shown["e2"], shown["e4"]) == ("Rome", None)
    with pytest.raises(InputError, match=r"could be 'e\d' \(Rome\) or 'e\d' \(Rome\)"):
        clkge.neighbours(run, entity="Rome", labels=labels)

    flags = ("--run", run, "--entity", "=Paris", "--labels", labels, "--json")
    printed = json.loads(command("trainers.clkge", "neighbours", *flags).stdout)
    assert printed == clkge.neighbours(run, entity="e1", labels=labels).as_json()
