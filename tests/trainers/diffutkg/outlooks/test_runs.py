"""The outlook in a run's life: training, a growing store, updates, exports and older runs."""

import shutil
from itertools import product
from unittest.mock import patch

import pytest
import torch

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service import ingest
from tests.data_service.feeds import gdelt_row, write
from tests.support import ROOT, TINY, Run, final_weights, fit_plan
from tests.trainers.diffutkg.forecasting.helpers import add, update
from tests.trainers.diffutkg.outlooks.helpers import ACTORS, ingest_days, named_events
from trainers import diffutkg
from trainers.diffutkg.metrics import ForecastMetrics
from trainers.diffutkg.updates import update_run
from trainers.diffutkg.verdict import verdict
from trainers.runs.cleaning import clean
from trainers.runs.saved_model import SavedModel
from trainers.training import launch

PAIR = {"subject": ACTORS[0], "object": ACTORS[1], "relation": "visits"}


def saved_in(run):
    return SavedModel.find(Folder.at(run / "model"))


def test_a_run_scores_its_outlook_and_opens_its_report_with_a_verdict(with_outlook):
    metrics = Run(Folder.at(with_outlook / "run")).metrics()
    scores = metrics["outlook"]
    assert [scores[key] for key in ("window", "windows", "first", "last")] == [
        7,
        7,
        "2025-02-17",
        "2025-03-01",
    ]
    for kind in ("pairs", "triples"):
        assert scores[kind]["model"]["log_loss"] < scores[kind]["resampled"]["log_loss"]
        assert scores[kind]["model"]["coverage"] >= 0.8
        assert sum(one["cells"] for one in scores[kind]["reliability"]) == scores[kind]["cells"]
    assert scores["never_met"]["cells"] >= 7 * 2 * (len(ACTORS) - 1)  # The hermit's pairs.

    page = (with_outlook / "run/report.html").read_text()
    assert page.index("The events run from 2025-01-01 to 2025-03-01") < page.index("<table>")
    assert "Test, outlook" in page


@pytest.mark.parametrize(("baseline", "loses"), [(0.0, False), (1.0, True)])
def test_the_verdict_says_whether_the_model_loses(with_outlook, baseline, loses):
    metrics = Run(Folder.at(with_outlook / "run")).metrics()
    metrics["baseline"]["test"]["mrr"] = baseline
    metrics["outlook"]["pairs"]["half_life"] |= {"brier": 1 - baseline, "log_loss": 9}
    text = verdict(ForecastMetrics.model_validate(metrics))
    assert ("The model does not beat" in text, "The outlook does not beat" in text) == (loses,) * 2
    assert f"right {metrics['test']['hits@1']:.0%} of the time" in text


def test_no_event_of_the_window_or_after_it_changes_an_outlook(copies, model):
    store, run = copies
    before = model.outlook(subject=ACTORS[0], top=99)
    newcomer = [[ACTORS[0], "visits (042)", "Police (Mali)", "2025-03-02"]]
    add(store, [*named_events(range(60, 70)), *newcomer])
    later = diffutkg.load(run)
    assert (
        later.outlook(subject=ACTORS[0], top=99, at="2025-03-02").to_pylist() == before.to_pylist()
    )
    assert "Police (Mali)" in later.outlook(subject=ACTORS[0], top=99)["object"].to_pylist()


def test_time_without_files_is_unknown_but_time_without_events_is_quiet(copies, model, tmp_path):
    store, run = copies
    spanning = shutil.copytree(store, tmp_path / "spanning/store")
    usual = model.outlook(**PAIR).to_pylist()[0]
    ingest_days(store, [100])
    add(spanning, [*named_events([100]), ["Hermit", "visits (042)", "Hermit", "2025-03-02"]])
    unknown, quiet = (diffutkg.outlook(run, data=data, **PAIR) for data in (store, spanning))
    for name in ("usual", "expected"):
        assert unknown[name][0].as_py() == pytest.approx(usual[name], rel=0.35)
        assert quiet[name][0].as_py() < 0.8 * unknown[name][0].as_py()
    assert "The files cover 3% of the last 30 steps" in diffutkg.about(unknown)["warnings"][0]
    assert "The files cover" not in " ".join(diffutkg.about(quiet)["warnings"])

    ahead = model.outlook(**PAIR, at="2025-04-01").to_pylist()[0]
    assert ahead["expected"] == pytest.approx(usual["expected"], rel=0.35)


def test_gdelts_missing_quarter_hours_lower_no_rate_and_its_links_are_evidence(alone, tmp_path):
    for day, quarter in product(range(1, 6), ("0000", "0015")):
        added = f"2025010{day}{quarter}00"
        rows = [gdelt_row("A", "042", "B", added, link=f"https://news.example/{added}")] * 2
        write(tmp_path / f"feed/{added}.export.CSV", [*rows, gdelt_row("B", "043", "C", added)])
    ingest(tmp_path / "feed", tmp_path / "store")
    with patch.object(launch, "fit", lambda plan, watch: fit_plan(plan)):
        changes = TINY | {"outlook.epochs": 1}
        result = diffutkg.train(data=tmp_path / "store", run=tmp_path / "run", overrides=changes)
    assert "outlook" not in result  # No window of the test is covered.

    answers = diffutkg.outlook(tmp_path / "run", subject="A", object="B", within=1)
    total = answers.to_pylist()[0]
    assert total["usual"] == pytest.approx(2 * 96, rel=1e-3)
    assert total["evidence"][0]["count"] == 4
    links = [f"https://news.example/20250105{quarter}00" for quarter in ("0000", "0015")]
    assert sorted(total["evidence"][0]["links"]) == links
    assert "The files cover 2%" in " ".join(diffutkg.about(answers)["warnings"])


def test_an_update_refreshes_the_outlook_and_a_rollback_restores_it(copies):
    store, run = copies
    before = saved_in(run)
    ingest_days(store, range(60, 63))
    result = update(run)
    assert result["outlook"] == before.metrics.as_json()["outlook"]
    (online,) = result["online"]
    assert online["baseline"]["queries"] == online["queries"]
    assert online["baseline"]["mrr"] > 0.5
    old, new = (one.companion_weights()["layers.0.weight"] for one in (before, saved_in(run)))
    assert 0 < (new - old).norm() < 0.05 * old.norm()
    assert diffutkg.about(diffutkg.outlook(run))["learned_until"] == "2025-03-04"
    diffutkg.rollback(run)
    assert saved_in(run).manifest.companion == before.manifest.companion


def test_a_model_keeps_the_counts_and_the_gaps_of_a_store_that_is_gone(copies, tmp_path):
    store, run = copies
    ingest_days(store, [70, 71])
    expected = diffutkg.outlook(run).to_pylist()
    assert max(event["count"] for event in expected[0]["evidence"]) > 1
    diffutkg.export(run, tmp_path / "bundle")
    update(run)
    updated = diffutkg.outlook(run).to_pylist()
    clean(run, keep=1)
    shutil.rmtree(store)
    assert diffutkg.outlook(run).to_pylist() == updated
    shutil.rmtree(run)
    assert diffutkg.outlook(tmp_path / "bundle").to_pylist() == expected


def test_an_update_gives_an_older_run_an_outlook_and_changes_nothing_else(alone, tmp_path):
    run = shutil.copytree(ROOT / "tests/stored/format-1/diffutkg", tmp_path / "run")
    before = saved_in(run)
    with pytest.raises(InputError, match="has no outlook"):
        diffutkg.outlook(run)
    result = update(run)
    assert (result["model_version"], result["new_events"]) == (2, 0)
    assert result["test"] == before.metrics.as_json()["test"]
    torch.testing.assert_close(final_weights(Run(Folder.at(run))), before.weights(), rtol=0, atol=0)
    assert diffutkg.about(diffutkg.outlook(run))["steps"] == 7
    with pytest.raises(InputError, match="must count time steps"):
        diffutkg.outlook(run, within="week")

    update_run(Run(Folder.at(run)), None, {"outlook.window": 2, "outlook.epochs": 1}, fit_plan)
    assert diffutkg.about(diffutkg.outlook(run))["steps"] == 2
