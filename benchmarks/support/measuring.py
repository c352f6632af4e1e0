"""Clocks and memory gauges that the benchmarks share."""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress

import psutil


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def peak_gigabytes(process: "subprocess.Popen[bytes]", done: Callable[[], bool]) -> float:
    """Of a process and all that it has started, with shared pages counted once."""
    peak = 0
    while process.poll() is None and not done():
        total = 0
        with suppress(psutil.Error):
            for member in (root := psutil.Process(process.pid), *root.children(recursive=True)):
                with suppress(psutil.Error):
                    total += member.memory_full_info().pss
        peak = max(peak, total)
        time.sleep(0.3)
    return peak / 1e9
