"""Clocks and memory gauges that the benchmarks share."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from tempfile import TemporaryFile
from typing import Any

import psutil


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measured(name: str, *arguments: str) -> Any:
    """Run Python, print its time and peak memory, and return the JSON that it printed."""
    with TemporaryFile() as output:
        started = time.monotonic()
        process = subprocess.Popen([sys.executable, *arguments], stdout=output)
        peak = peak_gigabytes(process, lambda: False)
        if process.returncode:
            sys.exit(f"{name} has failed.")
        print(f"  {name:<30}{time.monotonic() - started:7.1f} s{peak:6.1f} GB", flush=True)
        output.seek(0)
        return json.load(output)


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
