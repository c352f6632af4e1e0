"""Time steps on the calendar, in UTC. A step's number counts from the one that holds 1970-01-01."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cluster.common.errors import InputError

Times = NDArray[np.int64]
MINUTE, HOUR, DAY, WEEK = 60, 3600, 86_400, 604_800
SECONDS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE}
MONTHS = {"year": 12, "quarter": 3, "month": 1}
SPELLED_OUT = {"hr": "hour", "hourly": "hour", "daily": "day", "m": "minute"}


@dataclass(frozen=True)
class Clock:
    """Steps of so many seconds or, as those vary in length, so many months."""

    seconds: int = 0
    months: int = 0

    @classmethod
    def of(cls, text: str) -> "Clock":
        """From `15min`, `hour`, `6h`, `day`, `2 weeks`, `month`, `quarter`, `year` and the like."""
        clock = cls()
        if match := re.fullmatch(r"(\d{0,6})\s*([a-z]+?)s?", str(text).strip().casefold()):
            count, word = int(match[1] or 1), SPELLED_OUT.get(match[2], match[2].removesuffix("ly"))
            unit = next((unit for unit in SECONDS | MONTHS if word and unit.startswith(word)), "")
            clock = cls(count * SECONDS.get(unit, 0), count * MONTHS.get(unit, 0))
        if not (15 * MINUTE <= clock.seconds <= 366 * DAY or 1 <= clock.months <= 12):
            raise InputError(
                f"{text!r} is not a time step from 15 minutes to a year. "
                "Write 15min, hour, 6h, day, week, month, quarter or year."
            )
        return clock

    def __str__(self) -> str:
        length, units = (self.months, MONTHS) if self.months else (self.seconds, SECONDS)
        unit, count = next((u, length // size) for u, size in units.items() if length % size == 0)
        return unit if count == 1 else f"{count} {unit}s"

    def steps(self, seconds: Times) -> Times:
        if self.months:
            return seconds.astype("M8[s]").astype("M8[M]").astype(np.int64) // self.months
        return (seconds + self._offset) // self.seconds

    def starts(self, steps: Times) -> Times:
        """The first second of each step."""
        if self.months:
            return (steps * self.months).astype("M8[M]").astype("M8[s]").astype(np.int64)
        return steps * self.seconds - self._offset

    @property
    def _offset(self) -> int:
        return 3 * DAY if self.seconds % WEEK == 0 else 0  # Weeks start on Monday.


def time_label(time: int, clock: str | None) -> str | int:
    """A store's time as people read it: when its step starts, or the plain number that it is."""
    if clock is None:
        return int(time)
    calendar = Clock.of(clock)
    start = calendar.starts(np.array(time)).astype("M8[s]")
    return str(start.astype("M8[m]" if calendar.seconds % DAY else "M8[D]"))


def time_of(moment: str | int, clock: str | None, end: bool = False) -> int:
    """The store's time at which a moment starts, or ends: `2025-01` ends on the 31st."""
    text = str(moment).strip()
    if clock is None:
        if not re.fullmatch(r"-?\d{1,15}", text):
            raise InputError(f"This data counts time in whole numbers, and {text!r} is none.")
        return int(text)
    iso = re.sub(r"^(\d{4})[/.]?(\d\d)[/.]?(\d\d)", r"\1-\2-\3", text).removesuffix("Z")
    try:
        if not re.fullmatch(r"\d{4}(-\d\d){0,2}([T ][\d:]+)?", iso):
            raise ValueError
        first = np.datetime64(iso)
    except ValueError:
        raise InputError(f"{text!r} is not a date. Write 2025-01-31 or 2025-01-31T14:30.") from None
    second = (first + int(end)).astype("M8[s]").astype(np.int64) - int(end)
    return int(Clock.of(clock).steps(np.array(second)))
