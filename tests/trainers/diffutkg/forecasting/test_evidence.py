"""Which events are shown for a candidate, and in which order."""

import csv
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pytest
import torch

from cluster.storage.folder import Folder
from data_service.core.layouts import Timeline
from data_service.datasets.sources import open_data, select
from data_service.history.index import History
from data_service.store import writing
from data_service.store.store import Store
from tests.support import TINY, Run, fit_here
from tests.trainers.diffutkg.forecasting.helpers import add, events
from trainers import diffutkg
from trainers.diffutkg.features.paths import FAINT
from trainers.diffutkg.forecasting import evidence
from trainers.diffutkg.forecasting.answer_files import evidence_as_text
from trainers.diffutkg.forecasting.evidence import evidence_column, find_evidence
from trainers.diffutkg.forecasting.printing import print_forecast
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner

ACTORS = [f"Actor {letter}" for letter in "ABCDEFGHIJKLMNOP"]
LONG_HALF_LIFE, PATH_EVENTS = 30, 120


def as_text(facts, candidates, now, limit, path_events=0):
    """The evidence on whom `a` visits."""
    history = History(np.array(facts), 5, 2, (100.0,) * 3)
    subjects = relations = torch.zeros(len(candidates), dtype=torch.int64)
    found = find_evidence(
        history, subjects, relations, torch.tensor(candidates), now, limit, path_events
    )
    timeline = Timeline(origin=0, step=1, valid_from=9, test_from=9)
    names = pa.array(["a", "b", "c", "d", "e |"]), pa.array(["visits", "warns"])
    column = evidence_column(found, len(candidates), timeline, *names, path_events > 0)
    return evidence_as_text(pa.chunked_array([column])).to_pylist()


def test_meetings_in_the_asked_relation_come_first_and_strangers_show_their_own_events():
    facts = [[0, 0, 1, 1], [1, 0, 0, 2], [0, 1, 1, 3], [2, 1, 4, 4], [0, 0, 1, 5]]
    assert as_text(facts, [1, 2, 3], now=5, limit=2) == [
        "1 | a | visits | b; 3 | a | warns | b",
        "4 | c | warns | e |",
        "",
    ]


def test_an_event_of_an_actor_with_itself_is_listed_once():
    assert as_text([[0, 0, 0, 1], [0, 1, 0, 2]], [0], now=3, limit=4, path_events=9) == [
        "1 | a | visits | a; 2 | a | warns | a"
    ]


def test_paths_take_the_places_that_meetings_leave():
    facts = [[0, 0, 1, 1], [2, 1, 1, 2], [1, 0, 3, 2], [0, 1, 3, 3], [4, 0, 2, 3], [1, 0, 4, 4]]
    assert as_text(facts, [2, 3, 4], now=4, limit=2, path_events=99) == [
        "1 | a | visits | b | via b; 2 | c | warns | b | via b",
        "3 | a | warns | d; 1 | a | visits | b | via b; 2 | b | visits | d | via b",
        "3 | e | | visits | c",  # Its only path would need an event of the step that is forecast.
    ]
    assert as_text(facts, [3], now=4, limit=1, path_events=99) == ["3 | a | warns | d"]


@pytest.fixture(scope="module")
def with_paths(alone, tmp_path_factory):
    """A model that follows paths on a store of many shards, and its events by name, in order."""
    folder = tmp_path_factory.mktemp("paths")
    add(folder / "store", events(range(2, 26), ACTORS))
    prior = {"prior.half_lives": [1, 3, LONG_HALF_LIFE], "prior.path_events": PATH_EVENTS}
    changes = {"train.epochs": 1, "outlook.enabled": False}
    settings = DiffuTKGSettings.load("default", TINY | prior | changes)
    origin, run = open_data(folder / "store", "events"), Run(Folder.at(folder / "run"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "SHARD_EVENTS", 30)
        store = Store.create(run.own_store, select(origin, "events", settings.data))
    assert len(store.parts) > 4
    fit_here(DiffuTKGLearner, settings, store, run)
    run.pin(settings, "store", store, origin)
    facts = store.timeline.in_steps(store.facts()).tolist()
    names, relations = store.entities, store.relations
    return folder / "run", [(names[s], relations[r], names[o], t) for s, r, o, t in facts]


def plain_paths(facts, subject, candidate, now):
    """Each intermediate's strength, and the last events of its two hops."""

    def ties(some):
        sums, lasts = defaultdict(float), {}
        for event in some:
            s, _, o, time = event
            for pair in ((s, o), (o, s)):
                sums[pair] += 2 ** ((time - now) / LONG_HALF_LIFE)
                lasts[pair] = event
        return {pair: total**0.5 for pair, total in sums.items()}, lasts

    past = [event for event in facts if event[3] < now]
    (first, first_events), (second, second_events) = ties(past), ties(past[-PATH_EVENTS // 2 :])
    paths = {}
    for via in set(ACTORS) - {subject, candidate}:
        if subject != candidate and (subject, via) in first and (via, candidate) in second:
            total = FAINT + sum(tie for (start, _), tie in second.items() if start == via)
            strength = first[subject, via] * second[via, candidate] / total
            paths[via] = strength, [first_events[subject, via], second_events[via, candidate]]
    return paths


@pytest.mark.parametrize("now", [3, 14, 24])
def test_paths_on_shards_are_the_strongest_of_a_plain_search(with_paths, now, monkeypatch):
    monkeypatch.setattr(evidence, "CANDIDATES_AT_ONCE", 7)
    (run, facts), limit, kinds = with_paths, 2, Counter()
    options = {"at": now, "top": 99, "evidence": limit}
    # A model that is asked about few actors reads only their part of the earlier shards.
    few = diffutkg.load(run).forecast_many([{"object": ACTORS[3], "relation": "warns"}], **options)
    queries = [{"subject": name, "relation": "visits"} for name in ACTORS]
    for row in few.to_pylist() + diffutkg.load(run).forecast_many(queries, **options).to_pylist():
        actor, candidate, shown = row["subject"] or row["object"], row["entity"], defaultdict(list)
        for event in row["evidence"]:
            step = int(event["time"][-2:]) - 2
            shown[event["via"]].append((event["subject"], event["relation"], event["object"], step))
        listed = [event for some in shown.values() for event in some]
        assert len(set(listed)) == len(listed)

        meetings = sum({s, o} == {actor, candidate} and t < now for s, _, o, t in facts)
        paths, direct = plain_paths(facts, actor, candidate, now), shown.pop(None, [])
        strengths = sorted((strength for strength, _ in paths.values()), reverse=True)
        room = max(limit - meetings, 0)
        assert [paths[via][0] for via in shown] == pytest.approx(strengths[:room], rel=1e-4)
        assert shown == {via: paths[via][1] for via in shown}
        if shown:
            assert len(direct) == meetings
            kinds["met" if meetings else "strangers"] += 1
            kinds["cut"] += len(paths) > room
    assert kinds["strangers"]
    assert now < 10 or (kinds["met"] and kinds["cut"])


def test_a_path_is_shown_as_one_on_the_terminal_and_in_a_file(with_paths, tmp_path, capsys):
    out = tmp_path / "answers.csv"
    answers = diffutkg.forecast(with_paths[0], subject=ACTORS[0], relation="visits", out=out)
    print_forecast(diffutkg.about(answers) | {"answers": answers.to_pylist()})
    row = next(row for row in answers.to_pylist() if row["evidence"][0]["via"])
    hops, via = row["evidence"][:2], row["evidence"][0]["via"]
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
    start = next(at for at, line in enumerate(lines) if line.endswith(f"%  {row['entity']}"))
    assert lines[start + 1 : start + 4] == [
        f"Path via {via}:",
        *("{time}: {subject} → {relation} → {object}".format(**hop) for hop in hops),
    ]
    texts = ("{time} | {subject} | {relation} | {object} | via {via}".format(**hop) for hop in hops)
    written = list(csv.DictReader(out.open()))[row["rank"] - 1]
    assert written["evidence"].startswith("; ".join(texts))


def test_a_model_without_paths_has_only_the_four_fields(trained):
    answers = diffutkg.forecast(trained / "run", subject="police (benin)", relation="visits")
    assert list(answers["evidence"][0][0]) == ["time", "subject", "relation", "object"]
