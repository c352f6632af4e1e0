"""Progress as whole lines, which read as well in a job's log as in a terminal."""

import time
from collections.abc import Callable

from tqdm import tqdm

LINE_SECONDS = 15


class Progress:
    """Estimates the time left from the steps that this process has done, over all stages."""

    def __init__(self, say: Callable[[str], None], steps_left: int) -> None:
        self._say, self._left, self._done = say, steps_left, 0
        self._started = self._last_line = time.monotonic()

    def advance(self) -> None:
        self._done += 1
        self._left -= 1

    def skip(self, steps: int) -> None:
        """Forget steps that early stopping has made unnecessary."""
        self._left -= steps

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._last_line >= LINE_SECONDS

    def line(self, text: str) -> None:
        self._last_line = time.monotonic()
        left = (self._last_line - self._started) / max(self._done, 1) * self._left
        self._say(f"{text} | about {tqdm.format_interval(left)} left" if self._left else text)
