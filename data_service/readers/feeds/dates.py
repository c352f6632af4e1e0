"""Times as files spell them, read by Arrow: dates, Unix time, or plain numbers of steps."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.common.errors import InputError
from data_service.core.clock import DAY, HOUR, MINUTE, Times

DateOrder = Literal["dmy", "mdy", "ymd"]
PARTS = {"d": "day", "m": "month", "y": "year"}
NO_TIME = np.iinfo(np.int64).min
MONTH_NAMES = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905

_MONTH_NAME = rf"(?P<month>{'|'.join(MONTH_NAMES)})[a-z]*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:t|,? +| at )(?P<hour>\d\d?):?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,]\d+)?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
COMPACT = (
    r"(?P<year>[12]\d{3})(?P<month>\d\d)(?P<day>\d\d)"
    r"(?:t?(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)?z?)?(?:[.,]00?)?"
)
# As Unix time, these ten digits would lie after 2030.
COMPACT_HOUR = r"(?P<year>19[7-9]\d|20\d\d)(?P<month>[01]\d)(?P<day>[0-3]\d)(?P<hour>[0-2]\d)"
YEAR_LAST = rf"(?P<day>\d\d?)(?P<mark>[-/.]) ?(?P<month>\d\d?)[-/.] ?{_YEAR}{_TIME}"
SPELLINGS = (
    COMPACT,
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME}",
    YEAR_LAST,
    COMPACT_HOUR,
    rf"{_WEEKDAY}{_DAY}[- /]?{_MONTH_NAME}[- /,]*{_YEAR}{_TIME}",
    rf"{_WEEKDAY}{_MONTH_NAME}[- /]{_DAY}[- /,]+{_YEAR}{_TIME}",
    r"(?P<year>\d{4})[-/](?P<month>\d\d)",
    rf"{_MONTH_NAME}[- ](?P<year>\d{{4}})",
)
UNIX = r"^(?P<number>-?\d{9,10})(?:\d{3}|\d{6}|\d{9})?(?:\.\d+)?$"  # From seconds to nanoseconds.
NUMBER = r"^\+?(?P<number>-?\d{1,7})(?:[.,]00?)?$"
SERIAL, SERIAL_OF_1970 = r"^(?P<number>[2-5]\d{4})$", 25_569  # A spreadsheet's, 1954 to 2064.
ROUNDED = r"^\d[.,]\d+[eE]\+?\d+$"


class DateReader:
    """For one column of one file: it remembers whether days or months come first."""

    def __init__(
        self,
        file: str,
        order: DateOrder | None,
        usual: DateOrder | None = None,
        serials: bool = False,
    ) -> None:
        """`serials` is for a column that is known to hold dates: 45688 is then 2025-01-31."""
        self._file, self._order, self._usual, self._serials = file, order, usual, serials

    def seconds(self, values: pa.Array) -> Times:
        """Since 1970, in UTC; NO_TIME for what is no date."""
        if len(values) == 1 and re.fullmatch(r"[12]\d{13}", text := values[0].as_py() or ""):
            with suppress(ValueError):  # GDELT's usual case, which many small files make worth it.
                moment = datetime.fromisoformat(f"{text[:8]}T{text[8:]}Z")
                return np.array([int(moment.timestamp())])
        seconds = np.full(len(values), NO_TIME)
        left = np.flatnonzero(values.is_valid())
        texts = pc.utf8_lower(values.drop_null())
        for spelling in SPELLINGS:
            if not len(left):
                return seconds
            parts = pc.extract_regex(texts, f"^{spelling}$")
            fits = parts.is_valid().to_numpy(zero_copy_only=False)
            if fits.any():
                fields = dict(zip(parts.type.names, parts.drop_null().flatten(), strict=True))
                if spelling is YEAR_LAST:
                    written = [fields[name] for name in ("day", "month", "year")]
                    order = self._day_order(fields, texts.filter(fits))
                    fields |= {
                        PARTS[letter]: part for letter, part in zip(order, written, strict=True)
                    }
                seconds[left[fits]] = _seconds(fields)
                left, texts = left[~fits], texts.filter(~fits)
        seconds[left] = _whole(texts, UNIX)
        if self._serials:
            days = _whole(texts, SERIAL)
            seconds[left[days != NO_TIME]] = (days[days != NO_TIME] - SERIAL_OF_1970) * DAY
        return seconds

    def _day_order(self, fields: dict[str, pa.Array], texts: pa.Array) -> DateOrder:
        if self._order:
            return self._order
        first, second = _numbers(fields["day"]), _numbers(fields["month"])
        if pc.any(pc.match_substring_regex(texts, r"^\d\d-\d\d-\d\d\b")).as_py():
            raise InputError(
                f"{self._file}: {texts[0].as_py()!r} could have its year first or last. "
                "Say which with --date-order ymd, dmy or mdy."
            )
        days_first, months_first = (first > 12) & (second <= 12), (second > 12) & (first <= 12)
        if days_first.any() != months_first.any():
            self._order = "dmy" if days_first.any() else "mdy"
            return self._order
        if not days_first.any():
            if (first == second).all() or pc.all(pc.equal(fields["mark"], ".")).as_py():
                return "dmy"
            if self._usual:
                return self._usual
        raise InputError(
            f"{self._file}: {texts[int(np.argmax(first != second))].as_py()!r} could have its day "
            "or its month first. Say which with --date-order dmy or --date-order mdy."
        )


def step_numbers(values: pa.Array) -> Times:
    """Whole numbers too short to be dates; NO_TIME for anything else."""
    return _whole(values, NUMBER)


def _whole(texts: pa.Array, pattern: str) -> Times:
    return pc.extract_regex(texts, pattern).flatten()[0].cast("int64").fill_null(NO_TIME).to_numpy()


def _numbers(texts: pa.Array) -> Times:
    return pc.utf8_lpad(texts, 1, "0").cast("int64").to_numpy()


def _seconds(fields: dict[str, pa.Array]) -> Times:
    def number(name: str, default: int = 0) -> Times:
        return _numbers(fields[name]) if name in fields else np.array(default)

    def equals(name: str, text: str) -> np.ndarray:
        return np.asarray(pc.equal(fields[name], text) if name in fields else False)

    named = pc.index_in(fields["month"], pa.array(MONTH_NAMES))
    month = number("month") if named.null_count else named.to_numpy() + 1
    year, day, hour, minute = number("year"), number("day", 1), number("hour"), number("minute")
    is_short = pc.utf8_length(fields["year"]).to_numpy() == 2
    year = np.where(is_short, year + np.where(year < 69, 2000, 1900), year)  # As POSIX has it.
    is_pm = equals("half", "pm")
    hour = np.where(is_pm | equals("half", "am"), hour % 12 + 12 * is_pm, hour)
    zone = number("zone") * HOUR + number("zone_minute") * MINUTE

    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1)
    exists = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months) & (year > 0)
    exists &= (hour < 24) & (minute < 60) & (number("second") <= 60)
    seconds = days.astype(np.int64) * DAY + hour * HOUR + minute * MINUTE + number("second")
    return np.where(exists, seconds + np.where(equals("sign", "-"), zone, -zone), NO_TIME)
