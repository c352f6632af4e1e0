import numpy as np
import pytest

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service import export
from data_service.datasets.snapshots import read_snapshots
from data_service.datasets.sources import read_files
from tests.data_service.stores import twenty_days, view_of


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    return twenty_days(tmp_path_factory.mktemp("month"))


def test_an_export_reads_back_as_the_same_facts(month, tmp_path):
    export(month, tmp_path / "events", min_count=2)
    view, graph = view_of(month, min_count=2), read_files(Folder.at(tmp_path / "events"))
    origin = view.timeline.origin
    facts = np.concatenate(list(view.chunks()))
    assert graph.facts.tolist() == (facts - [0, 0, 0, origin]).tolist()
    assert graph.entities == view.entities
    assert graph.timeline.test_from == view.timeline.test_from - origin
    with pytest.raises(InputError, match="not empty"):
        export(month, tmp_path / "events")

    export(month, tmp_path / "weeks", period="week", held_out=0)
    weeks = view_of(month, "snapshots", period="week", held_out=0)
    assert read_snapshots(Folder.at(tmp_path / "weeks")).fingerprint == weeks.fingerprint
