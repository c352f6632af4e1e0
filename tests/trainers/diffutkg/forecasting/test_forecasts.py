"""Forecasts by name, their probabilities, and a model that follows its store."""

import csv
import json
import shutil
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from cluster.common.errors import InputError, RunError
from cluster.storage.folder import Folder
from cluster.storage.lease import sole_writer
from data_service import ingest
from data_service.datasets.sources import open_data, select
from data_service.store.store import Store
from tests.data_service.feeds import write
from tests.support import (
    NO_DROPOUT,
    ROOT,
    TINY,
    Interrupted,
    Run,
    command,
    final_weights,
    fit_here,
    fit_plan,
)
from trainers import diffutkg
from trainers.diffutkg.scoring.calibration import Calibration
from trainers.diffutkg.scoring.reliability import assess, auroc, reliability
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.diffutkg.updates import update_run
from trainers.runs.saved_model import SavedModel

NAMES = [f"{kind}_({land})" for kind in ("Police", "Court") for land in ("Benin", "Togo", "Chad")]
NAMES += ["=cmd|<b>", "NA"]
HEADER = ["subject", "relation", "object", "time"]
ASK = {"subject": "police (benin)", "relation": "VISITS"}


def events(days, names=NAMES, hour="23:59:59"):
    """Most go to the next name in the list."""
    rows = []
    for day in days:
        chance = np.random.default_rng(day)
        for subject in chance.integers(len(names), size=8):
            target = (subject + (1 if chance.random() < 0.7 else chance.integers(5))) % len(names)
            relation = ("visits", "warns")[chance.integers(2)]
            rows.append([names[subject], relation, names[target], f"2025-01-{day:02d} {hour}"])
    return rows


def add(store, rows):
    return ingest(
        write(store.parent / f"{len(list(store.parent.iterdir()))}.tsv", [HEADER, *rows]), store
    )


def update(run, stop_at=None, data=None, **changes):
    changes = {f"update.{key}": value for key, value in changes.items()}
    return update_run(Run(Folder.at(run)), data, changes, lambda plan: fit_plan(plan, stop_at))


@pytest.fixture(scope="module")
def trained(alone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    add(folder / "store", events(range(2, 17)))
    settings = DiffuTKGSettings.load("default", TINY | NO_DROPOUT | {"train.learning_rate": 0.02})
    origin, run = open_data(folder / "store", "events"), Run(Folder.at(folder / "run"))
    store = Store.create(run.own_store, select(origin, "events", settings.data))
    fit_here(DiffuTKGLearner, settings, store, run)
    run.pin(settings, "store", store, origin)
    return folder


@pytest.fixture
def places(trained, tmp_path):
    """A store and a run that follows it, for one test to change."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    config = tmp_path / "run/config.yaml"
    config.write_text(config.read_text().replace(str(trained), str(tmp_path)))
    return tmp_path / "store", tmp_path / "run"


def test_a_forecast_is_a_dated_distribution_with_real_evidence(trained):
    answers = diffutkg.forecast(trained / "run", **ASK, top=100)
    about, rows = diffutkg.about(answers), answers.to_pylist()
    assert (about["subject"], about["time"], about["last_event"]) == (
        NAMES[0],
        "2025-01-17",
        "2025-01-16",
    )
    assert [warning[:7] for warning in about["warnings"]] == ["Too few"]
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
    sys_flags = {"env": {"PYTHONPROFILEIMPORTTIME": "1", "PATH": sys.prefix}}
    done = command(
        "trainers.diffutkg", "forecast", "--run", trained / "run", *flags, "--json", **sys_flags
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
def test_bad_questions(trained, question, message):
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


def test_calibration_recovers_a_known_temperature_and_keeps_its_promises():
    torch.manual_seed(0)
    logits, seen_logits = 2.5 * torch.randn(12_000, 60), 2 * torch.randn(12_000)
    answers = logits.softmax(1).multinomial(1)[:, 0]
    is_seen = torch.bernoulli((0.5 * seen_logits + 1).sigmoid()).bool().numpy()
    scores, calibration = 1.5 * logits, Calibration()
    for rows in torch.arange(8000).split(4000):
        observed = Calibration.observe(scores[rows], answers[rows]).numpy()
        calibration = calibration.learn(observed, seen_logits[rows].numpy(), is_seen[rows])
    calibration = Calibration(**json.loads(json.dumps(calibration.as_json())))
    plain = min(
        np.linspace(1, 2, 101),
        key=lambda t: torch.nn.functional.cross_entropy(scores[:8000] / t, answers[:8000]),
    )
    assert (
        1 / calibration.inverse_temperature
        == pytest.approx(plain, abs=0.01)
        == pytest.approx(1.5, abs=0.05)
    )
    assert calibration.chance_of_new(torch.tensor([0.0, 2.0])).tolist() == pytest.approx(
        [0.269, 0.119], abs=0.02
    )

    found = reliability(assess(calibration, scores[8000:], answers[8000:]).numpy()).as_json()
    assert (
        found["ece"] < 0.03 < 0.1 < reliability(assess(Calibration(), scores, answers).numpy()).ece
    )
    assert [one["coverage"] for one in found["sets"][1:]] == pytest.approx([0.8, 0.9], abs=0.02)


def test_auroc_against_all_pairs():
    chance = np.random.default_rng(0)
    scores, is_positive = chance.integers(5, size=60), chance.random(60) < 0.4
    pairs = np.sign(scores[is_positive, None] - scores[~is_positive])
    assert auroc(scores, is_positive) == pytest.approx((pairs.mean() + 1) / 2)


def test_a_prediction_set_is_the_top_of_the_ranking(trained):
    model = diffutkg.load(trained / "run")
    sets = [
        model.forecast(**ASK, coverage=share)["entity"].to_pylist() for share in (0.01, 0.8, 0.999)
    ]
    assert (len(sets[0]), len(sets[2])) == (1, len(NAMES))
    assert sets[1] == sets[2][: len(sets[1])]


def test_an_update_scores_first_and_takes_late_events_but_no_incomplete_step(places):
    store, run = places
    assert update(run)["new_events"] == 0
    offline = Run(Folder.at(run)).metrics()
    fresh = [
        [NAMES[0], "visits", NAMES[2], "2025-01-17 10:00"],
        ["Police_(Mali)", "aids", NAMES[3], "2025-01-01"],
    ]
    add(store, [*fresh, [NAMES[1], "visits", "Newcomer", "2025-01-18 01:00"]])
    result = update(run)
    assert (result["new_events"], result["held_back"], result["model_version"]) == (2, 1, 2)
    (record,) = result["online"]
    asked = [{"subject": NAMES[0]}, {"object": NAMES[2]}]
    shutil.copytree(run, run.with_name("old"))
    (run.with_name("old") / "model/manifests/000002.json").unlink()
    old = diffutkg.load(run.with_name("old"))
    ranks = [
        old.forecast(**question, relation="visits", at="2025-01-17")["entity"]
        .to_pylist()
        .index(answer)
        + 1
        for question, answer in zip(asked, (NAMES[2], NAMES[0]), strict=True)
    ]
    assert (record["queries"], record["late"]["queries"], record["new_entities"]) == (2, 2, 1)
    assert record["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))
    assert result["test"] == offline["test"]
    assert diffutkg.evaluate(run)["test"]["mrr"] == pytest.approx(offline["test"]["mrr"])
    assert "Online" in (run / "report.html").read_text()

    assert update(run)["model_version"] == 2
    add(store, [[NAMES[1], "visits", NAMES[2], "2025-01-18 23:59:59"]])
    assert update(run)["new_events"] == 2
    assert len(final_weights(Run(Folder.at(run)))["entities"]) == len(NAMES) + 2


def test_an_update_is_atomic_resumes_and_is_undone_with_its_record(places):
    store, run = places
    add(store, events([17, 18, 19]))
    twin, before = shutil.copytree(run, run.with_name("twin")), Run(Folder.at(run)).metrics()
    with pytest.raises(Interrupted):
        update(run, stop_at=(1, 4), epochs=2)
    assert SavedModel.find(Folder.at(run / "model")).metrics.as_json() == before
    with sole_writer(Folder.at(run)), pytest.raises(InputError, match="being written"):
        update(run)
    update(run, epochs=2), update(twin, epochs=2)
    torch.testing.assert_close(*(final_weights(Run(Folder.at(r))) for r in (run, twin)))

    add(store, events([20]))
    assert len(update(run)["online"]) == 2
    assert len(diffutkg.rollback(run)["online"]) == 1
    assert diffutkg.rollback(run) == {"run": str(run), **before, "model_version": 5}
    with pytest.raises(InputError, match="no update to undo"):
        diffutkg.rollback(run)
    assert update(run)["online"][0]["last"] == "2025-01-20"


def test_transfer_starts_a_new_actor_from_its_neighbour_and_retention_holds_the_old(places):
    store, run = places
    add(store, [["Newcomer", "visits", NAMES[0], "2025-01-17"], *events([17])])
    old, loose = (
        final_weights(Run(Folder.at(run)))["entities"],
        shutil.copytree(run, run.with_name("loose")),
    )
    update(run, transfer=0.5, learning_rate=1e-9)
    torch.testing.assert_close(
        final_weights(Run(Folder.at(run)))["entities"][-1],
        0.5 * old[diffutkg.load(run).entities.id_of(NAMES[0])],
    )
    diffutkg.rollback(run)
    drifts = []
    for folder, retention in ((run, 100), (loose, 0)):
        update(folder, retention=retention, epochs=20, learning_rate=0.01)
        drifts.append((final_weights(Run(Folder.at(folder)))["entities"][:-1] - old).norm())
    assert drifts[0] < drifts[1] / 3


def test_a_moved_store_is_followed_and_one_with_other_ids_is_not(places, tmp_path):
    store, run = places
    moved = store.rename(tmp_path / "moved")
    add(moved, events([17]))
    with pytest.raises(InputError, match="give --data"):
        update(run)
    assert diffutkg.about(diffutkg.forecast(run, **ASK))["last_event"] == "2025-01-16"
    add(tmp_path / "other", events(range(2, 18))[::-1])
    with pytest.raises(InputError, match="other ids"):
        diffutkg.load(run, data=tmp_path / "other")
    assert update(run, data=moved)["new_events"]
    add(moved, events([18]))
    assert update(run)["online"][-1]["last"] == "2025-01-18"


def test_a_bundle_forecasts_when_the_store_and_the_run_are_gone(places, tmp_path):
    store, run = places
    add(store, events([17], [*NAMES, "Police_(Mali)"]))
    expected = diffutkg.forecast(run, **ASK)
    diffutkg.export(run, tmp_path / "bundle")
    shutil.rmtree(store), shutil.rmtree(run)
    assert diffutkg.forecast(tmp_path / "bundle", **ASK).to_pydict() == expected.to_pydict()
    embeddings = pq.read_table(tmp_path / "bundle/entities.parquet")
    assert set(embeddings["name"].to_pylist()) == {*NAMES, "Police_(Mali)"}


def test_a_bundle_is_updated_at_its_recipes_rate(places, tmp_path):
    store, run = places
    diffutkg.export(run, bundle := tmp_path / "bundle")
    add(store, events([17, 18]))
    assert update(bundle, data=store)["new_events"]
    trained, updated = (diffutkg.load(url).saved.manifest.settings for url in (run, bundle))
    assert updated["update.learning_rate"] == trained["update.learning_rate"] == 0.0006


def test_a_model_of_format_1_forecasts_and_is_updated(alone, tmp_path):
    run = shutil.copytree(ROOT / "tests/stored/format-1/diffutkg", tmp_path / "run")
    store, model = shutil.copytree(run / "data", tmp_path / "store"), diffutkg.load(run)
    subject, relation = model.entities.names[0], model.relations.names[0]
    assert sum(
        model.forecast(subject=subject, relation=relation, top=999)["probability"].to_pylist()
    ) == pytest.approx(1)
    add(store, [[subject, relation, "Newcomer", "1000"]])
    assert update(run, data=store)["online"][0]["new_entities"] == 1


@pytest.mark.parametrize("heading", ["Time", "date", "as_of", "t"])
def test_a_query_s_time_is_found_under_its_usual_names(trained, heading):
    queries = [ASK | {heading: "2025-01-14"}, ASK | {"subject": "Police(Benin)", heading: 3}]
    answers = diffutkg.load(trained / "run").forecast_many(queries, top=1)
    assert answers["time"].to_pylist() == ["2025-01-14", "2025-01-05"]


def test_a_newcomer_counts_from_when_it_has_enough_events(places):
    store, run = places
    manifest = run / "model/manifests/000001.json"
    manifest.write_text(manifest.read_text().replace('"data.min_count": 1', '"data.min_count": 2'))
    add(store, [[NAMES[0], "visits", "Newcomer", "2025-01-16"]])
    before = diffutkg.forecast(run, **ASK, top=99)
    add(store, [[NAMES[0], "visits", "Newcomer", "2025-01-25"]])
    assert diffutkg.forecast(run, **ASK, top=99, at="2025-01-17")["entity"] == before["entity"]
    assert "Newcomer" in diffutkg.forecast(run, **ASK, top=99)["entity"].to_pylist()
    assert [update(run)["new_events"] for _ in range(2)] == [1, 0]


def test_an_update_takes_the_same_steps_if_the_training_joined_batches(places):
    store, run = places
    add(store, events([17, 18, 19]))
    joined = shutil.copytree(run, run.with_name("joined"))
    manifest, key = joined / "model/manifests/000001.json", '"train.joined_batches": '
    assert f"{key}1" in manifest.read_text()
    manifest.write_text(manifest.read_text().replace(f"{key}1", f"{key}2"))
    update(run), update(joined)
    torch.testing.assert_close(*(final_weights(Run(Folder.at(r))) for r in (run, joined)))


def test_an_update_that_diverges_is_not_published(places):
    store, run = places
    add(store, events([17]))
    with pytest.raises(RunError, match=r"update\.learning_rate"):
        update(run, learning_rate=1e30)
    assert update(run)["model_version"] == 2
