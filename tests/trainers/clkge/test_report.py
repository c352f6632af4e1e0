"""The report of a continual run."""

from pathlib import Path

import pytest

from cluster.common.errors import InputError
from tests.trainers.clkge import graph_of, small, snapshots
from tests.trainers.clkge.helpers import fit
from trainers import clkge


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
