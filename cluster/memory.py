"""Memory that this process has freed, and that its allocators still hold."""

import ctypes
import sys

import pyarrow as pa


def release_freed_memory() -> None:
    """For after a set-up whose large arrays will not be needed again."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
