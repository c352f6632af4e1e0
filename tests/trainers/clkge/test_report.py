"""The report of a continual run."""

from pathlib import Path

import pytest

from cluster.common.errors import InputError
from data_service.core.growth import Snapshot
from tests.trainers.clkge import graph_of, small, snapshots
from tests.trainers.clkge.helpers import fit
from trainers import clkge
from trainers.clkge.results import sections
from trainers.output.terminal import print_sections
from trainers.runs.saved_model import SavedModel


def test_the_report_compares_forgetting_with_named_runs(finished, tmp_path):
    other = fit(small(config="fine_tuning"), tmp_path / "plain <b>")
    fit(small(), tmp_path / "elsewhere", graph_of(snapshots()[:1]))
    same = {
        "data": f"{finished.folder}/data",
        "run": finished.folder.url,
        "overrides": small().flat(),
    }
    clkge.train(**same, compare=[other.folder.url])
    page = Path(finished.folder.url, "report.html").read_text()
    assert "plain &lt;b&gt;" in page
    assert f">{other.metrics()['matrix'][3][0]:.4f}<" in page
    assert page.count("background: rgb") > 10
    with pytest.raises(InputError, match="elsewhere learned from other data"):
        clkge.train(**same, compare=[tmp_path / "elsewhere"])


def test_without_held_out_facts_the_setting_is_named_in_place_of_empty_tables(
    alone, tmp_path, capsys
):
    run = fit(small(), tmp_path / "run", graph_of([Snapshot(snapshots()[0].train)]))
    print_sections(sections(SavedModel.find(run.model).metrics), synthetic=False)
    printed = capsys.readouterr().out
    assert "data.held_out=0.1" in printed and "–" not in printed
