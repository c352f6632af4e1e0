"""The papers' tables name real settings and metrics, and set each figure beside the paper's."""

import pytest

from benchmarks.papers.table import tables
from cluster.common.errors import InputError
from data_service.datasets.catalogue import catalogue
from tests.support import TINY, fit_plan, small_events, store_of
from tests.trainers import clkge
from trainers.training import launch
from trainers.training.spec import LearnerSpec


@pytest.mark.parametrize("name", tables())
def test_every_row_is_a_different_valid_run_with_a_figure_for_each_metric(name):
    table = tables()[name]
    kind = LearnerSpec.find(table.learner).settings
    assert len({kind.load(row.recipe, row.changes) for row in table.rows.values()}) == len(
        table.rows
    )
    assert {data.casefold() for data in table.data} <= catalogue().keys()
    for row in table.rows.values():
        assert row.published.keys() <= set(table.data)
        assert all(len(figures) == len(table.metrics) for figures in row.published.values())


@pytest.fixture
def trained(alone, tmp_path, monkeypatch):
    """The plans that have been trained, without Ray."""
    plans = []
    monkeypatch.setenv("TIDEGRAPH_STORAGE", str(tmp_path / "storage"))
    monkeypatch.setattr(launch, "fit", lambda plan, _: plans.append(plan) or fit_plan(plan))
    return plans


def test_tables_that_share_a_run_train_it_once(trained, tmp_path):
    store_of(clkge.graph_of(clkge.snapshots()[:2]), tmp_path / "ENTITY")
    (main,), (transfer,) = (
        tables()[name].only(["ENTITY", "paper"]).sections(launch.execute, clkge.SMALL, tmp_path)
        for name in ("clkge_main", "clkge_transfer")
    )
    (plan,) = trained
    metrics = plan.run.folder.read_json("metrics.json")
    assert main.rows[0][:3] == ["paper", metrics["test_lkge_filter"]["mrr"], 0.248]
    assert None not in main.rows[0]
    assert transfer.rows == [
        ["paper", metrics["forward_transfer"], None, metrics["backward_transfer"], None]
    ]


def test_the_forecasters_table_has_every_figure(trained, tmp_path):
    store_of(small_events(), tmp_path / "ICEWS14")
    table = tables()["diffutkg_main"].only(["ICEWS14", "paper"])
    (section,) = table.sections(launch.execute, TINY, tmp_path)
    assert section.rows[0][2::2] == [0.485, 0.364, 0.728, 0.252]
    assert all(0 <= ours <= 1 for ours in section.rows[0][1::2])


def test_an_unknown_row_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'RotatE'"):
        tables()["clkge_scorers"].only(["Rotate"])
