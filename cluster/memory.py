"""Memory that this process has freed, and that its allocators still hold."""

import ctypes
import platform

import pyarrow as pa

GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3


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
