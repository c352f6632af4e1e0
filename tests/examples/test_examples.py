"""The extension points of docs/extending.md. end_to_end/ sweeps the third learner on Ray."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from cluster.common.errors import InputError
from data_service.datasets.demo_events import demo_events
from tests.examples.popularity import SPEC
from tests.support import ROOT, fit_here, store_of
from tests.trainers.clkge import EVERYTHING, graph_of, small, snapshots
from trainers import clkge
from trainers.clkge.training.learner import CLKGELearner
from trainers.runs.saved_model import SavedModel
from trainers.sweep.settings import Sweep


def test_a_scorer_of_ones_own_is_trained_saved_and_asked(alone, tmp_path):
    settings = small(EVERYTHING, {"model.scorer": "tests.examples.distmult:DistMult"})
    store = store_of(graph_of(snapshots()[:2]), tmp_path / "store")
    run = fit_here(CLKGELearner, settings, store, tmp_path / "run")
    assert run.history()[1]["loss"] < run.history()[0]["loss"]

    clkge.export(tmp_path / "run", tmp_path)
    vectors = {
        row["name"]: np.array(row["embedding"])
        for table in ("entities", "relations")
        for row in pq.read_table(tmp_path / f"{table}.parquet").to_pylist()
    }
    answers = clkge.predict(tmp_path / "run", head="e1", relation="r0", top=99)
    (score,) = (answer["score"] for answer in answers if answer["entity"] == "e2")
    assert score == pytest.approx((vectors["e1"] * vectors["r0"] * vectors["e2"]).sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        ("distmult", "give one of complex, transe, rotate, or module:Class"),
        ("absent_package:DistMult", "cannot be imported: No module named 'absent_package'"),
        ("tests.examples.distmult:DistMul", "cannot be imported"),
        ("decimal:Decimal", "not a subclass of trainers.clkge.Scorer"),
        ("trainers.clkge:Scorer", "lacks the method relation"),
    ],
)
def test_a_bad_scorer_is_refused_before_a_run_begins(tmp_path, scorer, message):
    with pytest.raises(InputError, match=message):
        clkge.train(run=tmp_path / "run", overrides={"model.scorer": scorer})
    assert not (tmp_path / "run").exists()


def test_a_third_learner_trains_on_the_shared_loop(alone, tmp_path):
    settings, learner = SPEC.settings.load(), SPEC.learner_class()
    run = fit_here(learner, settings, store_of(demo_events(), tmp_path / "data"), tmp_path / "run")
    assert run.metrics()["test"]["mrr"] > 0.15  # Chance is 0.05.

    saved = SavedModel.open(run.model, "popularity")
    assert learner.evaluate_saved(saved, settings).metrics.test == saved.metrics.test


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        ("tests.examples.popularity:SPEC", "Did you mean 'label_smoothing'"),
        ("tests.examples.popularity:PopularitySettings", "not a LearnerSpec"),
        ("popularity", "no learner 'popularity'"),
    ],
)
def test_a_sweep_finds_a_learner_by_name_and_checks_its_keys(learner, message):
    with pytest.raises(InputError, match=message):
        Sweep.load("clkge_scorer", {"learner": learner, "base": "default", "label_smothing": 0.1})


def test_the_manual_shows_the_scorer_that_is_tested():
    source = (ROOT / "tests/examples/distmult.py").read_text().partition("\n\n")[2]
    assert source in (ROOT / "docs/extending.md").read_text()
