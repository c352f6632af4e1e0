"""Which of a header's columns are the time of its events."""

import re
import shlex

import numpy as np

from data_service.core.clock import DAY
from data_service.readers.feeds.dates import NO_TIME
from data_service.readers.feeds.events import plain_name
from data_service.readers.plain.values import MOST, are_dates, as_dates, column_of
from data_service.readers.syntax.files import NotEventsError
from data_service.readers.syntax.layout import Sample

# These match a heading's plain name.
EVENT = re.compile(r".*(event|occur|happen|incident).*")
PLAIN = re.compile(r"date|datetime|time|when|day")
START = re.compile(r"(valid|date|time)?(start|begin|from|since)(date|time|year)?")
END = re.compile(r"(valid|date|time|event)?(end|until|to|till|stop)(date|time|year)?")
STAMP = re.compile(r"timestamp|ts")
NOT_OWN = re.compile(
    r".*(creat|updat|modif|edit|load|added|publi|report|retriev|access|source).*"
    r"|.*(id|no|number|code|key)"
)
ANY = re.compile(".*")


def own_time(header: list[str], rows: Sample, columns: dict[str, int]) -> int:
    """Check the time column that the usual headings give against the table's other dates."""
    names, usual = [plain_name(cell) for cell in header], columns["time"]
    dated = [
        at
        for at, name in enumerate(names)
        if at not in columns.values()
        and not any(other.fullmatch(name) for other in (END, STAMP, NOT_OWN))
        and are_dates(column_of(rows, at))
    ]

    def surest(positions: list[int], *kinds: re.Pattern[str]) -> list[int]:
        """Those of the first kind of heading that any of them has."""
        by_kind = ([at for at in positions if kind.fullmatch(names[at])] for kind in kinds)
        return next(filter(None, by_kind), [])

    if names[usual] == "year":
        in_year = [at for at in dated if _agree_in_year(rows, at, usual)]
        rivals = [] if "month" in names else surest(in_year, EVENT, PLAIN, START, ANY)
        is_clear = True
    elif STAMP.fullmatch(names[usual]):
        rivals = surest(dated, EVENT, PLAIN, START, ANY)
        is_clear = bool(surest(dated, EVENT, PLAIN, START))
        if any(_agree_in_day(rows, at, usual) for at in rivals):
            return usual  # It is the same moment, more finely.
        if not rivals and "year" in names and not _agree_in_year(rows, usual, names.index("year")):
            rivals = [names.index("year")]
    else:
        is_events_own = bool(EVENT.fullmatch(names[usual]))
        differing = [at for at in dated if not _agree_in_day(rows, at, usual)]
        rivals = surest(differing, EVENT) if is_events_own else surest(differing, EVENT, PLAIN)
        is_clear = not is_events_own and bool(surest(differing, EVENT))

    if not rivals:
        return usual
    if is_clear and len(rivals) == 1:
        return rivals[0]
    choices = " or ".join(
        f"--columns {shlex.quote(f'time={header[at]}')}" for at in [*rivals, usual]
    )
    raise NotEventsError(f"a table with several times. Say which is the events' own: {choices}")


def rest_of_time(header: list[str], time: int) -> dict[str, int]:
    """Find the further columns of a time that is written as `date, time` or `year, month, day`."""
    positions = {plain_name(cell): position for position, cell in enumerate(header)}
    heading = plain_name(header[time])
    if heading in ("year", "day") and "year" in positions and "month" in positions:
        parts = {role: positions[role] for role in ("month", "day") if role in positions}
        return {"time": positions["year"]} | parts
    if heading == "date" and "time" in positions:
        return {"time of day": positions["time"]}
    return {}


def start_and_end(header: list[str], taken: set[int]) -> dict[str, int]:
    found: dict[str, int] = {}
    for role, pattern in (("time", START), ("end", END)):
        for position, heading in enumerate(header):
            if position not in taken and pattern.fullmatch(plain_name(heading)):
                found.setdefault(role, position)
    return found


def _agree_in_day(rows: Sample, one: int, other: int) -> bool:
    first, second = (as_dates(column_of(rows, at)) for at in (one, other))
    is_known = (first != NO_TIME) & (second != NO_TIME)
    return _mostly(np.abs(first[is_known] - second[is_known]) < 1.5 * DAY)  # Zones may differ.


def _agree_in_year(rows: Sample, dates: int, years: int) -> bool:
    seconds = as_dates(column_of(rows, dates))
    of_dates = seconds.astype("datetime64[s]").astype("datetime64[Y]").astype(str)
    stated = np.array([text[:4] for text in column_of(rows, years)])
    return _mostly((of_dates == stated)[seconds != NO_TIME])


def _mostly(are_true: np.ndarray) -> bool:
    return bool(len(are_true)) and bool(are_true.mean() >= MOST)
