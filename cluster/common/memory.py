"""This process's memory: its peak, and whether its allocators keep or return freed pages."""

import ctypes
import gc
import platform
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
# The numbers of `mallopt`'s parameters, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3

# Idle threads soon sleep. Spinning on, they would starve each other on a busy machine.
SHORT_SPIN = {"GOMP_SPINCOUNT": "10000"}
# The environment of a worker that trains on the CPU.
CPU_ENVIRONMENT = {
    "DS_ACCELERATOR": "cpu",  # Or DeepSpeed takes any GPU that it finds on the node.
    **SHORT_SPIN,
    # glibc keeps freed tensors for the next step, instead of faulting their pages in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**28),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_ARENA_MAX": "4",  # Or each new thread gets an arena that keeps its own freed pages.
    # From version 2.35 on, glibc asks for huge pages, which speed up scattered lookups.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


def release_freed_memory() -> None:
    """Return freed pages to the system, after a set-up whose large arrays are no longer needed."""
    pa.default_memory_pool().release_unused()
    if GLIBC:
        GLIBC.malloc_trim(0)


def reuse_freed_memory() -> None:
    """Keep freed pages, so that a task that goes through large buffers faults them in only once."""
    if GLIBC:
        GLIBC.mallopt(M_MMAP_THRESHOLD, 2**25)
        GLIBC.mallopt(M_TRIM_THRESHOLD, 2**27)


@contextmanager
def never_collected() -> Iterator[None]:
    """For a large import, whose objects the collector would go through again and again in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


def peak_bytes() -> int:
    """Return the most resident memory that this process has had."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024  # Linux counts in KiB.
