import threading

import pytest
import torch

from cluster.training.threads import prefetch, run_in_threads


@pytest.fixture(autouse=True)
def four_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    assert torch.get_num_threads() == 4
    torch.set_num_threads(before)


@pytest.mark.parametrize("threads", [0, 1])
def test_items_come_in_order_and_an_error_in_its_place(threads):
    def items():
        for number in range(5):
            yield number, torch.get_num_threads()
        raise KeyError

    found = []
    with pytest.raises(KeyError), prefetch(items(), threads) as prefetched:
        for item in prefetched:
            found.append((*item, torch.get_num_threads()))
    assert found == [(number, threads or 4, 4 - threads) for number in range(5)]


def test_the_next_item_is_made_while_the_caller_works():
    made = [threading.Event() for _ in range(3)]
    with prefetch((event.set() for event in made), threads=1) as prefetched:
        next(prefetched)
        assert made[1].wait(30)
        assert len(list(prefetched)) == 2


def test_work_runs_side_by_side_on_a_share_of_the_threads():
    two_at_once, found = threading.Barrier(2), {}

    def work(item):
        two_at_once.wait(30)
        found[item] = torch.get_num_threads()

    run_in_threads(work, range(6), limit=2)
    assert found == dict.fromkeys(range(6), 2)
    with pytest.raises(ZeroDivisionError):
        run_in_threads(lambda item: 1 / item, [1, 0], limit=2)
