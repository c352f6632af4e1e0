import pytest

from cluster.common.errors import InputError
from cluster.common.settings import ClusterSettings
from cluster.runtime.sizing import Node, Workers, share_cluster, size_workers


@pytest.mark.parametrize(
    ("settings", "nodes", "expected"),
    [
        ({}, [Node(2)], Workers(1, 2, False)),
        ({"workers": 2}, [Node(2)], Workers(2, 1, False)),
        ({"workers": 3}, [Node(8)], Workers(3, 2, False)),
        ({}, [Node(0), Node(16), Node(16)], Workers(2, 16, False)),
        ({}, [Node(4), Node(16, 4)], Workers(4, 4, True)),
        ({}, [Node(32, 2)], Workers(2, 4, True)),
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
