"""Heartbeats, by which the driver tells a slow worker from one that has stopped.

A background thread samples the worker's stack, so the training code never has to report progress.
"""

import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

HEARTBEAT_SECONDS = 3


@dataclass(frozen=True)
class Heartbeat:
    """A worker's periodic report that its process is alive, and of what it is doing."""

    rank: int
    host: str
    location: str | None
    """The function and file that the worker is in, or None once it has finished."""
    has_progressed: bool
    """False if the worker is at the same instruction of the same call as at its last heartbeat."""
    actor: Any = None
    """The worker's Ray actor, so that the driver can end it."""


@contextmanager
def sending_heartbeats(
    rank: int, send: Callable[[Heartbeat], None], actor: Any = None
) -> Iterator[None]:
    """Report on the calling thread, from another one, for the length of the block."""
    worker_thread = threading.get_ident()
    host = socket.gethostname()
    finished = threading.Event()

    def watch() -> None:
        # Every call has a frame of its own, so one that is still there has not returned since.
        last_instruction: tuple[FrameType, int] | None = None
        while not finished.is_set():
            frame = sys._current_frames()[worker_thread]
            location = f"{frame.f_code.co_name} ({Path(frame.f_code.co_filename).name})"
            instruction = (frame, frame.f_lasti)
            has_progressed = instruction != last_instruction
            send(Heartbeat(rank, host, location, has_progressed, actor))
            last_instruction = instruction
            finished.wait(HEARTBEAT_SECONDS)
        send(Heartbeat(rank, host, location=None, has_progressed=True))

    watcher = threading.Thread(target=watch, name="heartbeat", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()


class StallDetector:
    """The driver's record of the heartbeats, from which it tells that a run has stalled."""

    def __init__(self) -> None:
        self.latest: dict[int, Heartbeat] = {}  # By rank.
        self._arrival_times: dict[int, float] = {}
        self._progress_time = time.monotonic()  # When any rank last made progress.

    def record(self, heartbeat: Heartbeat) -> None:
        now = time.monotonic()
        self.latest[heartbeat.rank] = heartbeat
        self._arrival_times[heartbeat.rank] = now
        if heartbeat.has_progressed:
            self._progress_time = now

    def describe_stall(self, seconds: float) -> str | None:
        """Name the ranks that have been silent for `seconds` or, if all are stuck, where each is.

        Return None while the run is healthy. One rank that makes progress is enough for that,
        because the others may be waiting for it.
        """
        cutoff = time.monotonic() - seconds
        working = [beat for _, beat in sorted(self.latest.items()) if beat.location]
        silent = [beat for beat in working if self._arrival_times[beat.rank] < cutoff]
        if silent:
            return "; ".join(f"rank {beat.rank} on {beat.host} does not answer" for beat in silent)
        # A rank that falls silent also blocks the others, and is the better cause to name.
        # Two more heartbeats leave it the time to be found silent first.
        if working and self._progress_time < cutoff - 2 * HEARTBEAT_SECONDS:
            return "; ".join(
                f"rank {beat.rank} on {beat.host} stays in {beat.location}" for beat in working
            )
        return None
