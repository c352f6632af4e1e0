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
    """`items`, made in the background by so many of torch's threads. The caller keeps the rest.

    An error is raised where its item would have come.
    """
    if not threads:
        yield items
        return
    with _pool(1, threads, left=torch.get_num_threads() - threads) as pool:
        coming = deque(pool.submit(next, items, _END) for _ in range(ITEMS_AHEAD))

        def ready() -> Iterator[Item]:
            while (item := coming.popleft().result()) is not _END:
                coming.append(pool.submit(next, items, _END))
                yield item

        yield ready()


def run_in_threads(work: Callable[[Item], None], items: Sequence[Item], most: int) -> None:
    """Do `work` for each item, up to `most` at once, with torch's threads divided between them."""
    threads = torch.get_num_threads()
    at_once = min(threads, most, len(items))
    if at_once < 2:
        for item in items:
            work(item)
        return
    with _pool(at_once, threads // at_once, left=threads) as pool:
        list(pool.map(work, items))


@contextmanager
def _pool(size: int, threads_each: int, left: int) -> Iterator[ThreadPoolExecutor]:
    before = torch.get_num_threads()
    pool = ThreadPoolExecutor(size, initializer=_use_threads, initargs=(threads_each,))
    torch.set_num_threads(left)
    try:
        yield pool
    finally:
        # Work that is blocked must not hold back the caller's own error.
        pool.shutdown(wait=False, cancel_futures=True)
        torch.set_num_threads(before)


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # A thread's first call takes the count that any thread set last.
    torch.set_num_threads(count)
