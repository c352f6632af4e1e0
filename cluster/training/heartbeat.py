"""Telling a slow worker from one that has stopped, without a word in the code that it runs."""

import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

BEAT_SECONDS = 3


@dataclass(frozen=True)
class Beat:
    rank: int
    host: str
    place: str
    """The function that the worker is in; nothing once it has finished."""
    moved: bool
    actor: Any = None


@contextmanager
def beating(rank: int, send: Callable[[Beat], None], actor: Any = None) -> Iterator[None]:
    """Report on the calling thread, from another one, for the length of the block."""
    worker, host, finished = threading.get_ident(), socket.gethostname(), threading.Event()

    def watch() -> None:
        # Every call has a frame of its own, so one that is still there has not returned since.
        before: tuple[FrameType, int] | None = None
        while not finished.is_set():
            frame = sys._current_frames()[worker]
            place = f"{frame.f_code.co_name} ({Path(frame.f_code.co_filename).name})"
            now = frame, frame.f_lasti
            send(Beat(rank, host, place, now != before, actor))
            before = now
            finished.wait(BEAT_SECONDS)
        send(Beat(rank, host, "", True))

    watcher = threading.Thread(target=watch, name="heartbeat", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()


@dataclass
class Pulse:
    """The driver's record of the beats."""

    beats: dict[int, tuple[float, Beat]] = field(default_factory=dict)
    moved_at: float = field(default_factory=time.monotonic)

    def note(self, beat: Beat) -> None:
        self.beats[beat.rank] = time.monotonic(), beat
        self.moved_at = time.monotonic() if beat.moved else self.moved_at

    def stall(self, seconds: float) -> str | None:
        """Who has been silent for so long or, if no rank has moved, where each of them is."""
        limit = time.monotonic() - seconds
        working = [(at, beat) for _, (at, beat) in sorted(self.beats.items()) if beat.place]
        if silent := [beat for at, beat in working if at < limit]:
            return "; ".join(f"rank {beat.rank} on {beat.host} does not answer" for beat in silent)
        # A rank that has fallen silent stops the others first. It is the better cause to name.
        if working and self.moved_at < limit - 2 * BEAT_SECONDS:
            return "; ".join(f"rank {b.rank} on {b.host} stays in {b.place}" for _, b in working)
        return None
