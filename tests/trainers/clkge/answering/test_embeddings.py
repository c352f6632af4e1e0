"""Predictions by name, and exported vectors."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from cluster.common.errors import InputError
from data_service.core.growth import FactLifetimes, Snapshot
from tests.support import (
    command,
)
from tests.trainers.clkge import graph_of, small
from tests.trainers.clkge.helpers import GRAPH, fit
from trainers import clkge

pytestmark = pytest.mark.usefixtures("alone")


def test_predictions_are_by_name_in_both_directions(finished):
    model = clkge.load(finished.folder.url)
    holding = GRAPH.facts[FactLifetimes(GRAPH.facts).holds(3)].tolist()
    facts = {(GRAPH.entities[h], GRAPH.relations[r], GRAPH.entities[t]) for h, r, t, *_ in holding}
    for side, true in (
        ("head", {t for h, r, t in facts if (h, r) == ("e1", "r0")}),
        ("tail", {h for h, r, t in facts if (t, r) == ("e1", "r0")}),
    ):
        answers = model.predict(relation=" R0", top=999, **{side: "E1"})
        assert {a["entity"] for a in answers} == {name for h, _, t in facts for name in (h, t)}
        assert {a["entity"] for a in answers if a["known"]} == true
        assert [a["score"] for a in answers] == sorted((a["score"] for a in answers), reverse=True)
        fresh = model.predict(relation="r0", top=3, hide_known=True, **{side: "e1"})
        assert [a["entity"] for a in fresh] == [a["entity"] for a in answers if not a["known"]][:3]

    arguments = ("--run", finished.folder, "--tail", "e1", "--relation", "r0", "--top", 999)
    assert json.loads(command("trainers.clkge", "predict", *arguments, "--json").stdout) == answers


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"head": "colt"}, "no entity 'colt'. Did you mean 'cold'"),
        ({"head": "lone"}, "'lone' was removed"),
        ({"head": "e1", "tail": "e2"}, "not both"),
        ({}, "a head or a tail"),
        ({"head": "e1", "top": 0}, "at least 1"),
    ],
)
def test_a_bad_question_says_why(finished, query, message):
    with pytest.raises(InputError, match=message):
        clkge.predict(finished.folder.url, relation="r0", **query)


def test_exported_vectors_carry_their_names_and_give_the_models_scores(tmp_path):
    graph = graph_of(
        [Snapshot([("007", "p", "=1+1"), ("x", "q", "007")]), Snapshot(removed=[("x", "*", "*")])]
    )
    fit(small(), tmp_path / "run", graph)
    clkge.export(tmp_path / "run", tmp_path)
    entities, relations = (
        pq.read_table(tmp_path / f"{n}.parquet").to_pydict() for n in ("entities", "relations")
    )
    assert (entities["name"], relations["name"]) == (["007", "=1+1"], ["p"])
    assert (tmp_path / "metadata.tsv").read_text() == "007\n'=1+1\n"
    np.testing.assert_allclose(
        np.loadtxt(tmp_path / "vectors.tsv"), entities["embedding"], rtol=1e-5
    )
    head, tail, relation = np.array([*entities["embedding"], *relations["embedding"]]).view(complex)
    (inverse,) = np.array(relations["inverse_embedding"]).view(complex)
    for question, answer, product in (
        ({"head": "007"}, "=1+1", head * relation * tail.conj()),
        ({"tail": "=1+1"}, "007", tail * inverse * head.conj()),
    ):
        answers = clkge.predict(tmp_path / "run", relation="p", **question)
        scores = {row["entity"]: row["score"] for row in answers}
        assert product.sum().real == pytest.approx(scores[answer], rel=1e-4)
