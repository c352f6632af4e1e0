"""Single forecasts by name, with their evidence and warnings."""

import json
import sys

import pytest

from cluster.common.errors import InputError
from data_service.core.layouts import Timeline
from tests.support import (
    command,
)
from tests.trainers.diffutkg.forecasting.helpers import ASK, HEADER, NAMES, add, events
from trainers import diffutkg
from trainers.diffutkg.forecasting.questions import parse_step


def test_a_forecast_is_a_dated_distribution_with_real_evidence(trained):
    answers = diffutkg.forecast(trained / "run", **ASK, top=100)
    about, rows = diffutkg.about(answers), answers.to_pylist()
    assert (about["subject"], about["time"], about["last_event"]) == (
        NAMES[0],
        "2025-01-17",
        "2025-01-16",
    )
    assert [warning[:7] for warning in about["warnings"]] == ["Too few", "The mod"]
    assert "does not beat the baseline" in about["warnings"][1]  # After two epochs on so little.
    assert rows[0]["entity"] == NAMES[1]
    chances = [row["probability"] for row in rows]
    assert chances == sorted(chances, reverse=True)
    assert sum(chances) == pytest.approx(1)
    happened = {(s, r, o, time[:10]) for s, r, o, time in events(range(2, 17))}
    for row in rows:
        for event in row["evidence"]:
            assert tuple(event[role] for role in HEADER) in happened
            assert row["entity"] in (event["subject"], event["object"])
    latest = max(time for s, r, o, time in happened if (s, r, o) == (NAMES[0], "visits", NAMES[1]))
    assert rows[0]["evidence"][0]["time"] == latest
    assert (
        diffutkg.forecast(trained / "run", object=NAMES[1], relation="visits")["entity"][0].as_py()
        == NAMES[0]
    )


def test_the_command_needs_no_ray_and_always_gives_the_same_answer(trained):
    flags = [f"--{role}={name}" for role, name in ASK.items()]
    trace_imports = {"env": {"PYTHONPROFILEIMPORTTIME": "1", "PATH": sys.prefix}}
    done = command(
        "trainers.diffutkg", "forecast", "--run", trained / "run", *flags, "--json", **trace_imports
    )
    assert not {"ray", "deepspeed"} & {
        line.rpartition("|")[2].strip() for line in done.stderr.splitlines()
    }
    again = diffutkg.forecast(trained / "run", **ASK).drop_columns("chance_new").to_pylist()
    assert [row["probability"] for row in json.loads(done.stdout)["answers"]] == pytest.approx(
        [row["probability"] for row in again]
    )


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"subject": "Polize (Benin)"}, r"Did you mean 'Police_\(Benin\)'"),
        ({"subject": "togo"}, r"Did you mean 'Court_\(Togo\)' or 'Police_\(Togo\)'"),
        ({"subject": "police"}, r"could be .*Benin.*Which one"),
        ({"object": "NA"}, "either the subject or the object"),
        ({"at": "tomorrow"}, "not a date"),
        ({"at": "2024-01-01"}, "before the first"),
        ({"coverage": 80}, "between 0 and 1"),
    ],
)
def test_a_bad_question_says_why(trained, question, message):
    with pytest.raises(InputError, match=message):
        diffutkg.forecast(trained / "run", **ASK | question)


def test_no_event_of_the_step_or_after_it_changes_a_forecast(places):
    store, run = places
    before = diffutkg.forecast(run, **ASK, top=100).to_pydict()
    add(store, events([17, 18], [*NAMES, "Police_(Mali)", "Court_(Mali)"], hour="01:00"))
    for at in ("2025-01-17", "17.01.2025", 15):
        after = diffutkg.forecast(run, **ASK, top=100, at=at).to_pydict()
        assert after.pop("probability") == pytest.approx(before["probability"], abs=1e-6)
        assert (after["entity"], after["evidence"]) == (before["entity"], before["evidence"])

    grown = diffutkg.forecast(run, subject="police (mali)", relation="visits", top=100)
    assert (len(grown), diffutkg.about(grown)["time"]) == (len(NAMES) + 2, "2025-01-19")
    assert "2025-01-18, is incomplete" in diffutkg.about(grown)["warnings"][0]


def test_a_prediction_set_is_the_top_of_the_ranking(trained):
    model = diffutkg.load(trained / "run")
    sets = [
        model.forecast(**ASK, coverage=share)["entity"].to_pylist() for share in (0.01, 0.8, 0.999)
    ]
    assert (len(sets[0]), len(sets[2])) == (1, len(NAMES))
    assert sets[1] == sets[2][: len(sets[1])]


def test_an_actor_can_be_left_out_as_its_own_answer(trained):
    model = diffutkg.load(trained / "run")
    every, others = (model.forecast(**ASK, top=99, no_self=flag) for flag in (False, True))
    chances = dict(zip(*every.select(["entity", "probability"]).to_pydict().values(), strict=True))
    del chances[NAMES[0]]
    assert others["entity"].to_pylist() == list(chances)
    assert others["probability"].to_pylist() == list(chances.values())
    assert others["rank"].to_pylist() == list(range(1, len(NAMES)))


def test_a_number_that_could_be_a_year_is_a_step_only_near_the_data():
    timeline = Timeline(origin=20_000, step=1, valid_from=0, test_from=0, clock="day")
    with pytest.raises(InputError, match=r"2021 could be a year.*2021-01-01"):
        parse_step("2021", timeline, next_step=243)
    assert parse_step("2021", timeline, next_step=2015) == 2021
    assert parse_step(500, timeline, next_step=243) == 500
    assert parse_step(22_021, timeline.replace(clock=None), next_step=243) == 2021
