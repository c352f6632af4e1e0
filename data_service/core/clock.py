"""Time steps on the calendar, in UTC. A step's number counts from the one that holds 1970-01-01."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cluster.common.errors import InputError

Times = NDArray[np.int64]
MINUTE, HOUR, DAY, WEEK = 60, 3600, 86_400, 604_800
SECONDS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE}
MONTHS = {"year": 12, "quarter": 3, "month": 1}
UNIT_SYNONYMS = {"hr": "hour", "hourly": "hour", "daily": "day", "m": "minute"}


@dataclass(frozen=True)
class Clock:
    """The length of a time step: in seconds or, because months vary in length, in months."""

    seconds: int = 0
    months: int = 0

    @classmethod
    def of(cls, text: str) -> "Clock":
        """Read `15min`, `hour`, `6h`, `day`, `2 weeks`, `month`, `quarter`, `year` and the like."""
        clock = cls()
        if match := re.fullmatch(r"(\d{0,6})\s*([a-z]+?)s?", str(text).strip().casefold()):
            count = int(match[1] or 1)
            unit = _unit_named(match[2])
            clock = cls(seconds=count * SECONDS.get(unit, 0), months=count * MONTHS.get(unit, 0))
        if not (15 * MINUTE <= clock.seconds <= 366 * DAY or 1 <= clock.months <= 12):
            raise InputError(
                f"{text!r} is not a time step from 15 minutes to a year. "
                "Write 15min, hour, 6h, day, week, month, quarter or year."
            )
        return clock

    def __str__(self) -> str:
        """Write the step in the largest unit that divides it, so that it has one spelling."""
        length = self.months or self.seconds
        units = MONTHS if self.months else SECONDS
        unit = next(unit for unit, size in units.items() if length % size == 0)
        count = length // units[unit]
        return unit if count == 1 else f"{count} {unit}s"

    def steps(self, seconds: Times) -> Times:
        """Return the step that holds each Unix time."""
        if self.months:
            months = seconds.astype("datetime64[s]").astype("datetime64[M]")
            return months.astype(np.int64) // self.months
        return (seconds + self._offset) // self.seconds

    def starts(self, steps: Times) -> Times:
        """Return the Unix time at which each step starts."""
        if self.months:
            months = (steps * self.months).astype("datetime64[M]")
            return months.astype("datetime64[s]").astype(np.int64)
        return steps * self.seconds - self._offset

    @property
    def _offset(self) -> int:
        # Weeks start on Monday, and 1970-01-01 was a Thursday.
        return 3 * DAY if self.seconds % WEEK == 0 else 0


def seconds_in(duration: str | float) -> float:
    """Read `30s`, `15min`, `hour`, `2 days` and the like. A plain number counts seconds."""
    text, seconds = str(duration).strip().casefold(), 0.0
    if match := re.fullmatch(r"(\d{1,7}(?:\.\d+)?)?\s*([a-z]*)", text):
        count, word = match[1], re.sub(r"(?<=..)s$", "", match[2])  # `ms` is no plural.
        unit = 1 if "second".startswith(word) else SECONDS.get(_unit_named(word), 0)
        seconds = float(count or bool(word)) * unit
    if not 0 < seconds <= 100 * 366 * DAY:
        raise InputError(f"{duration!r} is not a length of time. Write 30s, 15min, 6h or 7days.")
    return seconds


def time_label(time: int, clock: str | None) -> str | int:
    """Return a store's time as people read it: the start of its step, or the plain number."""
    if clock is None:
        return int(time)
    step = Clock.of(clock)
    start = step.starts(np.array(time)).astype("datetime64[s]")
    has_time_of_day = step.seconds % DAY != 0
    return str(start.astype("datetime64[m]" if has_time_of_day else "datetime64[D]"))


def time_of(moment: str | int, clock: str | None, end: bool = False) -> int:
    """Return the store's time at which a moment starts, or ends: `2025-01` ends on the 31st."""
    text = str(moment).strip()
    if clock is None:
        if not re.fullmatch(r"-?\d{1,15}", text):
            raise InputError(f"This data counts time in whole numbers, and {text!r} is none.")
        return int(text)
    date = _parse_date(text)
    # NumPy keeps the precision that a date was written in, so 2025-01 plus one is 2025-02.
    second = _unix_time(date + 1) - 1 if end else _unix_time(date)
    return int(Clock.of(clock).steps(np.array(second)))


def _unit_named(word: str) -> str:
    """Return the unit that a word such as `min` or `weekly` stands for, or an empty string."""
    prefix = UNIT_SYNONYMS.get(word, word.removesuffix("ly"))
    return next((unit for unit in SECONDS | MONTHS if prefix and unit.startswith(prefix)), "")


def _parse_date(text: str) -> np.datetime64:
    iso = re.sub(r"^(\d{4})[/.]?(\d\d)[/.]?(\d\d)", r"\1-\2-\3", text).removesuffix("Z")
    # NumPy alone would also take words such as "today".
    if re.fullmatch(r"\d{4}(-\d\d){0,2}([T ][\d:]+)?", iso):
        with suppress(ValueError):
            return np.datetime64(iso)
    raise InputError(f"{text!r} is not a date. Write 2025-01-31 or 2025-01-31T14:30.")


def _unix_time(date: np.datetime64) -> int:
    return int(date.astype("datetime64[s]").astype(np.int64))
