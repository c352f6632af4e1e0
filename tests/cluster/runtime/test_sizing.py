from unittest.mock import Mock

import pytest
import ray.util

from cluster.common.errors import InputError, RunError
from cluster.common.settings import ClusterSettings
from cluster.runtime import sizing
from cluster.runtime.sizing import Node, Workers, find_room, share_cluster, size_workers


@pytest.mark.parametrize(
    ("settings", "nodes", "expected"),
    [
        ({}, [Node(2)], Workers(1, 2, False)),
        ({"workers": 2}, [Node(2)], Workers(2, 1, False)),
        ({"workers": 3}, [Node(8)], Workers(3, 2, False)),
        ({}, [Node(0), Node(16), Node(16)], Workers(2, 16, False)),
        ({}, [Node(4), Node(16, 4)], Workers(4, 4, True)),
        ({}, [Node(32, 2)], Workers(2, 4, True)),
        ({}, [Node(2, 4)], Workers(2, 1, True)),  # Two of the GPUs have no CPU to drive them.
        ({"zero_stage": 2, "offload": True}, [Node(32, 2), Node(8, 1)], Workers(3, 8, True)),
        ({"gpu_share": 0.25}, [Node(16, 2)], Workers(1, 2, 0.25)),
        ({"cpus": 3}, [Node(16, 1)], Workers(1, 3, True)),
        ({"device": "cpu"}, [Node(16, 4)], Workers(1, 16, False)),
        ({"device": "gpu", "workers": 8}, [Node(2, 0, True)], Workers(8, 1, True)),
        ({}, [Node(0, 0, True)], Workers(1, 1, False)),
    ],
)
def test_workers_fit_the_nodes(settings, nodes, expected):
    assert size_workers(ClusterSettings(**settings), nodes) == expected


@pytest.mark.parametrize(
    ("settings", "nodes", "message"),
    [
        ({"workers": 3}, [Node(2)], "needs 3 CPUs.*has 2.*cluster.workers=2"),
        ({"device": "gpu"}, [Node(64)], "needs 1 GPU.*has 0.*cluster.device=cpu"),
        ({"workers": 2}, [Node(8, 1)], "needs 2 GPUs.*cluster.workers=1"),
        ({"workers": 2, "gpu_share": 0.5}, [Node(8, 2)], "cannot share a GPU"),
    ],
)
def test_a_fixed_cluster_that_is_too_small_is_refused(settings, nodes, message):
    with pytest.raises(InputError, match=message):
        size_workers(ClusterSettings(**settings), nodes)


@pytest.mark.parametrize(
    ("settings", "nodes", "wanted", "runs", "expected"),
    [
        ({}, [Node(8)], None, None, (8, 1)),
        ({}, [Node(8)], None, 2, (2, 4)),
        ({"workers": 0}, [Node(8)], None, 2, (2, 4)),
        ({}, [Node(8, memory=5e9)], None, None, (2, 4)),
        ({"workers": 2}, [Node(3), Node(2)], 9, None, (2, 1)),
        ({}, [Node(2, autoscaled=True)], 9, None, (9, 1)),
        ({}, [Node(16, gpus=2)], None, None, (2, 4)),
        ({"gpu_share": 0.25}, [Node(16, gpus=2)], None, None, (8, 2)),
    ],
)
def test_trials_share_the_cluster_and_never_ask_for_more(settings, nodes, wanted, runs, expected):
    at_once, each = share_cluster(ClusterSettings(**settings), nodes, wanted, runs)
    assert (at_once, each["cpus"]) == expected


@pytest.mark.parametrize(
    ("workers", "text"),
    [
        (Workers(1, 1, 0), "1 worker with 1 CPU"),
        (Workers(1, 2, 0.25), "1 worker with 0.25 GPU and 2 CPUs"),
        (Workers(2, 4, 1), "2 workers with 1 GPU and 4 CPUs each"),
    ],
)
def test_workers_are_described_in_words(workers, text):
    assert str(workers) == text


@pytest.fixture
def pretend_cluster(monkeypatch):
    """Stands in for Ray. It has the `nodes`, and grants a `request` when its `wait` says so."""
    cluster = Mock()
    monkeypatch.setattr(sizing, "live_nodes", lambda: cluster.nodes)
    monkeypatch.setattr(ray.util, "placement_group", lambda bundles: cluster.request)
    monkeypatch.setattr(ray.util, "remove_placement_group", cluster.withdraw)
    return cluster


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [([Node(4)], Workers(2, 2, 0)), ([Node(1)], Workers(1, 1, 0)), ([Node(0)], Workers(2, 4, 0))],
)
def test_lost_workers_are_replaced_by_as_many_if_those_fit(pretend_cluster, nodes, expected):
    pretend_cluster.nodes = nodes
    assert find_room(ClusterSettings(), lost=Workers(2, 4, 0)) == expected


def test_waiting_for_room_ends_with_an_error_and_withdraws_the_request(pretend_cluster):
    pretend_cluster.nodes = [Node(2)]
    pretend_cluster.request.wait.return_value = False
    with pytest.raises(RunError, match="no room for 1 worker with 2 CPUs within 0 s"):
        find_room(ClusterSettings(wait_seconds=0))
    pretend_cluster.withdraw.assert_called_once_with(pretend_cluster.request)
