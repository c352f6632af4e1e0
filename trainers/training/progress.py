"""Progress as whole lines, which read as well in a job's log as in a terminal."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tqdm import tqdm

if (
    TYPE_CHECKING
):  # The actor that queues these messages imports this module, and should stay small.
    from trainers.runs.records import EpochRecord

LINE_SECONDS, STATUS_SECONDS = 15, 2


@dataclass(frozen=True)
class Status:
    """The latest figures of a run. gauges.py says what each means."""

    stage: int
    epoch: float
    loss: float
    queries_per_second: float
    waiting_for_data: float
    valid_mrr: float | None


@dataclass(frozen=True)
class Milestone:
    """Where runs can be compared: after an epoch or, in a run of several stages, after a stage."""

    number: int
    valid_mrr: float
    is_last: bool


Message = str | Status | Milestone
"""What the loop tells its driver. A string is a line for the user."""


class Progress:
    """Estimates the time left from the steps that this process has done, over all stages."""

    def __init__(
        self,
        tell: Callable[[Message], None],
        steps_left: int,
        on_epoch: Callable[["EpochRecord"], None] = lambda _: None,
    ) -> None:
        self.on_epoch = on_epoch
        self.tell, self._left, self._done = tell, steps_left, 0
        self._started = self._last_line = self._last_status = time.monotonic()

    def advance(self) -> None:
        self._done += 1
        self._left -= 1

    def skip(self, steps: int) -> None:
        """Forget steps that early stopping has made unnecessary."""
        self._left -= steps

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._last_line >= LINE_SECONDS

    def status(self, status: Status, at_once: bool = False) -> None:
        if at_once or time.monotonic() - self._last_status >= STATUS_SECONDS:
            self._last_status = time.monotonic()
            self.tell(status)

    def line(self, text: str) -> None:
        self._last_line = time.monotonic()
        left = (self._last_line - self._started) / max(self._done, 1) * self._left
        self.tell(f"{text} | about {tqdm.format_interval(left)} left" if self._left else text)
