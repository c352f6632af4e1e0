"""Dividing a worker's threads between whole pieces of work.

Torch divides each operation between its threads, which gains little when operations are small.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

Item = TypeVar("Item")
ITEMS_AHEAD = 2
_END: Any = object()


@contextmanager
def prefetch(items: Iterator[Item], threads: int) -> Iterator[Iterator[Item]]:
    """Produce `items` in the background, with `threads` of torch's threads.

    The caller keeps the other threads. An error is raised where its item would have come.
    """
    if not threads:
        yield items
        return
    with _pool(1, threads, caller_threads=torch.get_num_threads() - threads) as pool:
        pending = deque(pool.submit(next, items, _END) for _ in range(ITEMS_AHEAD))

        def ready() -> Iterator[Item]:
            while (item := pending.popleft().result()) is not _END:
                pending.append(pool.submit(next, items, _END))
                yield item

        yield ready()


def run_in_threads(work: Callable[[Item], None], items: Sequence[Item], limit: int) -> None:
    """Do `work` for each item, up to `limit` at once, and divide torch's threads between them."""
    threads = torch.get_num_threads()
    at_once = min(threads, limit, len(items))
    if at_once < 2:
        for item in items:
            work(item)
        return
    with _pool(at_once, threads // at_once, caller_threads=threads) as pool:
        list(pool.map(work, items))


@contextmanager
def _pool(size: int, threads_each: int, caller_threads: int) -> Iterator[ThreadPoolExecutor]:
    """Provide a pool of `size` threads, and set how many of torch's they and the caller use."""
    before = torch.get_num_threads()
    pool = ThreadPoolExecutor(size, initializer=_use_threads, initargs=(threads_each,))
    torch.set_num_threads(caller_threads)
    try:
        yield pool
    finally:
        # Work that is blocked must not hold back the caller's own error.
        pool.shutdown(wait=False, cancel_futures=True)
        torch.set_num_threads(before)


def _use_threads(count: int) -> None:
    # A thread's first use of torch resets its count to the last that any thread set. That must
    # happen before this thread sets its own.
    torch.get_num_threads()
    torch.set_num_threads(count)
