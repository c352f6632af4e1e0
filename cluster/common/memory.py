"""This process's memory: its peak, and what its allocators do with that which it has freed."""

import ctypes
import platform
import resource
import sys

import pyarrow as pa

GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3

CPU_ENVIRONMENT = {
    "DS_ACCELERATOR": "cpu",  # Or DeepSpeed takes any GPU that it finds on the node.
    # Idle threads soon sleep. Spinning on, they would starve each other on a busy machine.
    "GOMP_SPINCOUNT": "10000",
    # glibc keeps freed tensors for the next step, instead of faulting their pages in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**28),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_ARENA_MAX": "4",  # Each arena keeps its own, and a new thread would get the next one.
    # From version 2.35 on, it also asks for huge pages: lookups jump about in memory.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


def release_freed_memory() -> None:
    """For after a set-up whose large arrays will not be needed again."""
    pa.default_memory_pool().release_unused()
    if GLIBC:
        GLIBC.malloc_trim(0)


def reuse_freed_memory() -> None:
    """For a task that goes through large buffers: their pages are then faulted in only once."""
    if GLIBC:
        GLIBC.mallopt(MMAP_THRESHOLD, 2**25)
        GLIBC.mallopt(TRIM_THRESHOLD, 2**27)


def peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
