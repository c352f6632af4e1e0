"""Outlooks by name, one at a time and from files."""

import csv
import json
import sys
from collections import Counter
from itertools import pairwise

import pytest

from cluster.common.errors import InputError
from tests.support import command
from tests.trainers.diffutkg.outlooks.helpers import ACTORS, RELATIONS, named_events
from trainers import diffutkg

PAIR = {"subject": ACTORS[0], "object": ACTORS[1]}
HAPPENED = Counter(map(tuple, named_events(range(60))))


def figures(row):
    return [row[name] for name in ("probability", "expected", "low", "high", "usual")]


def test_a_pair_gets_its_total_and_then_its_relations(model):
    answers = model.outlook(**PAIR)
    total, *relations = answers.to_pylist()
    assert (total["relation"], total["from"], total["until"]) == (None, "2025-03-02", "2025-03-08")
    assert diffutkg.about(answers)["last_event"] == "2025-03-01"
    assert (relations[0]["relation"], len(relations)) == (RELATIONS[0], 3)
    assert all(row["probability"] <= total["probability"] for row in relations)

    visits = relations[0]  # They happen three times a day.
    count = sum(
        n
        for (s, r, o, _), n in HAPPENED.items()
        if (s, r, o) == (ACTORS[0], RELATIONS[0], ACTORS[1])
    )
    assert visits["usual"] == pytest.approx(7 * count / 60)
    assert visits["expected"] == pytest.approx(21, rel=0.25)
    assert visits["low"] < 21 < visits["high"]
    assert len(visits["evidence"]) == 3
    times = [event["time"] for event in visits["evidence"]]
    assert times == sorted(times, reverse=True)
    for event in visits["evidence"]:
        assert event["count"] == HAPPENED[ACTORS[0], RELATIONS[0], ACTORS[1], event["time"]]


def test_relations_count_together_and_a_root_stands_for_its_codes(model):
    (root,), (both,) = (
        model.outlook(**PAIR, relation=named).to_pylist() for named in ("protest", ["145", "141"])
    )
    assert (root["relation"], figures(root)) == ("protests against (14)", figures(both))
    assert model.outlook(**PAIR, relation=[both["relation"]]).to_pylist() == [both]
    for row in model.outlook(relation="14", top=5).to_pylist():
        ends = {"subject": row["subject"], "object": row["object"]}
        singles = [model.outlook(**ends, relation=one)["usual"][0].as_py() for one in RELATIONS[1:]]
        assert row["usual"] == pytest.approx(sum(singles))


def test_an_end_that_is_left_out_is_ranked_and_strangers_have_a_chance(model):
    rows = model.outlook(subject=ACTORS[0], top=99).to_pylist()
    chances = [row["probability"] for row in rows]
    assert chances == sorted(chances, reverse=True)
    assert (rows[0]["object"], len(rows)) == (ACTORS[1], len(ACTORS))
    (hermit,) = [row for row in rows if row["object"] == "Hermit"]
    assert 0 < hermit["probability"] < 0.1
    assert (hermit["usual"], hermit["evidence"]) == (0, [])
    assert model.outlook(object=ACTORS[1], relation="visits")["subject"][0].as_py() == ACTORS[0]


def test_the_watch_list_leaves_out_an_actor_with_itself_and_can_order_by_the_rise(model):
    def pairs(**options):
        return [(row["subject"], row["object"]) for row in model.outlook(**options).to_pylist()]

    assert (ACTORS[2], ACTORS[2]) in pairs(no_self=False)
    assert all(subject != target for subject, target in pairs(top=99))
    rises = model.outlook(rising=True, top=99)["rise"].to_pylist()
    assert rises == sorted(rises, reverse=True)
    assert pairs(rising=True, top=3) == pairs(rising=True, top=99)[:3]


def test_a_probability_never_falls_as_the_window_grows(model):
    queries = [
        {"subject": s, "relation": r, "object": o}
        for s in ACTORS
        for o in ACTORS
        for r in (None, "visits")
    ]
    tables = [
        model.outlook_many(queries, within=n, evidence=0) for n in (1, 2, 3, 7, 8, "month", 400)
    ]
    for shorter, longer in pairwise(tables):
        for name in ("probability", "expected"):
            assert (shorter[name].to_numpy() <= longer[name].to_numpy()).all()
    assert tables[-2]["until"][0].as_py() == "2025-03-31"
    assert "was trained on up to 30" in tables[-1]["warnings"][0].as_py()


def test_a_file_gets_one_row_for_each_query(with_outlook, model, tmp_path):
    questions = [
        PAIR,
        {"subject": "Nobody", "object": ACTORS[1]},
        {"subject": "=cmd|<b>", "relation": "141 + 145", "at": "2025-02-20"},
        PAIR,
        {"relation": "visits"},
    ]
    with (queries := tmp_path / "in.csv").open("w") as file:
        writer = csv.DictWriter(file, ["subject", "relation", "object", "at"])
        writer.writeheader()
        writer.writerows(questions)
    run, out = with_outlook / "run", tmp_path / "out.csv"
    with pytest.raises(InputError, match="line 3: The model knows no entity 'Nobody'"):
        diffutkg.outlook_file(run, queries, out)
    assert diffutkg.outlook_file(run, queries, out, skip_unknown=True)["unknown"] == ["Nobody"]
    rows = list(csv.DictReader(out.open()))
    assert [row["query"] for row in rows] == ["0", "2", "3", "4"]
    assert rows[1]["subject"] == "'=cmd|<b>"
    for row in rows:
        alone = model.outlook(**questions[int(row["query"])]).to_pylist()[0]
        assert list(map(float, figures(row))) == pytest.approx(figures(alone), rel=1e-4)
        assert row["from"] == alone["from"]
        assert row["evidence"].startswith(alone["evidence"][0]["time"])

    queries.write_text(f"subject,object\n{ACTORS[0]},{ACTORS[1]}\n")
    assert model.outlook_many(queries)["relation"].to_pylist() == [None]
    queries.write_text("subject,object\n" + f"{ACTORS[0]},{ACTORS[1]}\n" * 3 + "a,b,c,d\n")
    with pytest.raises(InputError, match="line 5"):
        model.outlook_many(queries)


def test_the_command_needs_no_ray_and_writes_what_it_prints(with_outlook, model, tmp_path):
    flags = [
        "--subject",
        ACTORS[0],
        "--relation",
        "141",
        "--relation",
        "visits",
        "--within",
        "week",
    ]
    trace_imports = {"PYTHONPROFILEIMPORTTIME": "1", "PATH": sys.prefix}
    arguments = ["--run", with_outlook / "run", *flags, "--out", tmp_path / "out.jsonl"]
    done = command("trainers.diffutkg", "outlook", *arguments, env=trace_imports)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not {"ray", "deepspeed"} & imported
    rows = list(map(json.loads, (tmp_path / "out.jsonl").open()))
    again = model.outlook(subject=ACTORS[0], relation=["141", "visits"])
    assert [row["expected"] for row in rows] == pytest.approx(again["expected"].to_pylist())
    assert f"{rows[0]['low']}–{rows[0]['high']}" in done.stdout


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"within": 0}, "from 1 to 3,000"),
        ({"within": "hour"}, "time steps of one day"),
        ({"within": "soon"}, "steps, week or month"),
        ({"top": 0}, "--top must be"),
        ({"at": "2025-01-01"}, "No event lies before"),
        ({"at": 2021}, "could be a year"),
        ({"at": 45717}, "a spreadsheet's date.*2025-03-01"),
        ({"relation": ["visits", "sings"]}, "no relation 'sings'"),
    ],
)
def test_a_bad_question_says_why(model, question, message):
    with pytest.raises(InputError, match=message):
        model.outlook(**question)
