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
Fields = dict[str, pa.Array]
"""The text that each named group of a spelling matched, such as `year`. Empty if it is optional."""

FIELD_OF_LETTER = {"d": "day", "m": "month", "y": "year"}
NO_TIME = np.iinfo(np.int64).min
MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

# The patterns are matched against text in lower case.
_MONTH_NAME = rf"(?P<month>{'|'.join(MONTH_NAMES)})[a-z]*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_CLOCK = r"(?P<hour>\d\d?):?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,]\d+)?)?"
_ZONE = r"(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
_TIME = rf"(?:(?:t|,? +| at ){_CLOCK} ?(?P<am_pm>[ap]m)? ?{_ZONE})?"

# 20250131, 20250131103000
COMPACT = (
    r"(?P<year>[12]\d{3})(?P<month>\d\d)(?P<day>\d\d)"
    r"(?:t?(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)?z?)?(?:[.,]00?)?"
)
# 2025013110. As Unix time, these ten digits would lie after 2030.
COMPACT_HOUR = r"(?P<year>19[7-9]\d|20\d\d)(?P<month>[01]\d)(?P<day>[0-3]\d)(?P<hour>[0-2]\d)"
# 31/01/2025, 1/31/25, 25-01-31. Which number is which depends on the DateOrder.
AMBIGUOUS = (
    rf"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<middle>\d\d?)[-/.] ?(?P<last>\d{{4}}|\d\d){_TIME}"
)
SPELLINGS = (
    COMPACT,
    rf"\+?(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME}",  # 2025-01-31
    AMBIGUOUS,
    COMPACT_HOUR,
    rf"{_WEEKDAY}{_DAY}[- /]?{_MONTH_NAME}[- /,]*{_YEAR}{_TIME}",  # Fri, 31 Jan 2025
    rf"{_WEEKDAY}{_MONTH_NAME}[- /]{_DAY}[- /,]+{_YEAR}{_TIME}",  # January 31st, 2025
    r"(?P<year>\d{4})[-/](?P<month>\d\d)",  # 2025-01
    rf"{_MONTH_NAME}[- ](?P<year>\d{{4}})",  # Jan 2025
)
UNIX = r"^(?P<number>-?\d{9,10})(?:\d{3}|\d{6}|\d{9})?(?:\.\d+)?$"  # From seconds to nanoseconds.
STEP_NUMBER = r"^\+?(?P<number>-?\d{1,7})(?:[.,]00?)?$"
SERIAL = r"^(?P<number>[2-5]\d{4})$"  # A spreadsheet's count of days, from 1954 to 2064.
SERIAL_OF_1970 = 25_569
# YAGO writes ## for an unknown month or day, and Wikidata 00.
UNKNOWN_MONTH = r"^\+?(\d{4})-(##|00)-(##|00)([T ].*)?$"
UNKNOWN_DAY = r"^\+?(\d{4}-\d\d)-(##|00)([T ].*)?$"
ROUNDED = r"^\d[.,]\d+[eE]\+?\d+$"  # 2.02E+13, as a spreadsheet saves a long number.


class DateReader:
    """A parser for one column of one file, which remembers whether days or months come first.

    `order` is the user's choice, and `usual` is the feed's, for dates that leave it open.
    `serials` is for a column that is known to hold dates: 45688 is then 2025-01-31.
    """

    def __init__(
        self,
        file: str,
        order: DateOrder | None,
        usual: DateOrder | None = None,
        serials: bool = False,
    ) -> None:
        self._file = file
        self._order = order
        self._usual = usual
        self._serials = serials

    def seconds(self, values: pa.Array) -> Times:
        """Return seconds since 1970 in UTC, and NO_TIME for a value that is no date."""
        if len(values) == 1:
            timestamp = _gdelt_timestamp(values[0].as_py() or "")
            if timestamp is not None:
                return np.array([timestamp])

        seconds = np.full(len(values), NO_TIME)
        # Each spelling is tried on the texts that no earlier one has matched.
        unread = np.flatnonzero(values.is_valid())
        texts = pc.utf8_lower(values.drop_null())
        for spelling in SPELLINGS:
            if not len(unread):
                return seconds
            matches = pc.extract_regex(texts, f"^{spelling}$")
            fits = matches.is_valid().to_numpy(zero_copy_only=False)
            if fits.any():
                fields = dict(zip(matches.type.names, matches.drop_null().flatten(), strict=True))
                if spelling is AMBIGUOUS:
                    order = self._date_order(fields, texts.filter(fits))
                    for letter, place in zip(order, ("first", "middle", "last"), strict=True):
                        fields[FIELD_OF_LETTER[letter]] = fields[place]
                seconds[unread[fits]] = _seconds(fields)
                unread = unread[~fits]
                texts = texts.filter(~fits)

        seconds[unread] = _matched_numbers(texts, UNIX)
        if self._serials:
            days = _matched_numbers(texts, SERIAL)
            is_serial = days != NO_TIME
            seconds[unread[is_serial]] = (days[is_serial] - SERIAL_OF_1970) * DAY
        return seconds

    def _date_order(self, fields: Fields, texts: pa.Array) -> DateOrder:
        """Work out the order of AMBIGUOUS dates from a number above 12, or ask the user."""
        if self._order:
            return self._order
        if pc.any(pc.match_substring_regex(texts, r"^\d\d-\d\d-\d\d\b")).as_py():
            raise InputError(
                f"{self._file}: {texts[0].as_py()!r} could have its year first or last. "
                "Say which with --date-order ymd, dmy or mdy."
            )
        first, middle = _numbers(fields["first"]), _numbers(fields["middle"])
        shows_day_first = ((first > 12) & (middle <= 12)).any()
        shows_month_first = ((middle > 12) & (first <= 12)).any()
        if shows_day_first != shows_month_first:
            self._order = "dmy" if shows_day_first else "mdy"
            return self._order
        if not shows_day_first:
            # Either the order makes no difference, or dots show a European date.
            if (first == middle).all() or pc.all(pc.equal(fields["mark"], ".")).as_py():
                return "dmy"
            if self._usual:
                return self._usual
        example = texts[int(np.argmax(first != middle))].as_py()
        raise InputError(
            f"{self._file}: {example!r} could have its day or its month first. "
            "Say which with --date-order dmy or --date-order mdy."
        )


def completed(values: pa.Array, months_per_step: int) -> pa.Array:
    """Fill in the unknown parts of dates, as far as any choice would lie in the same time step."""
    if months_per_step == 12:
        values = pc.replace_substring_regex(values, UNKNOWN_MONTH, r"\1-01-01")
    return pc.replace_substring_regex(values, UNKNOWN_DAY, r"\1-01") if months_per_step else values


def step_numbers(values: pa.Array) -> Times:
    """Return the whole numbers that are too short to be dates, and NO_TIME for anything else."""
    return _matched_numbers(values, STEP_NUMBER)


def _gdelt_timestamp(text: str) -> int | None:
    """Read YYYYMMDDhhmmss without Arrow's overhead: GDELT has many small files with just one."""
    if re.fullmatch(r"[12]\d{13}", text):
        with suppress(ValueError):
            return int(datetime.fromisoformat(f"{text[:8]}T{text[8:]}Z").timestamp())
    return None


def _matched_numbers(texts: pa.Array, pattern: str) -> Times:
    (digits,) = pc.extract_regex(texts, pattern).flatten()
    return digits.cast("int64").fill_null(NO_TIME).to_numpy()


def _numbers(texts: pa.Array) -> Times:
    """Read digits, and an empty text as 0."""
    return pc.utf8_lpad(texts, 1, "0").cast("int64").to_numpy()


def _number_field(fields: Fields, name: str, default: int = 0) -> Times:
    return _numbers(fields[name]) if name in fields else np.array(default)


def _field_equals(fields: Fields, name: str, text: str) -> np.ndarray:
    return np.asarray(pc.equal(fields[name], text) if name in fields else False)


def _seconds(fields: Fields) -> Times:
    days, is_real_date = _days(fields)
    time_of_day, is_real_time = _time_of_day(fields)
    return np.where(is_real_date & is_real_time, days * DAY + time_of_day, NO_TIME)


def _days(fields: Fields) -> tuple[Times, np.ndarray]:
    """Return the days since 1970, and whether the calendar has each date."""
    year = _numbers(fields["year"])
    is_short = pc.utf8_length(fields["year"]).to_numpy() == 2
    century = np.where(year < 69, 2000, 1900)  # As POSIX has it.
    year = np.where(is_short, century + year, year)
    month_index = pc.index_in(fields["month"], pa.array(MONTH_NAMES))
    month = _numbers(fields["month"]) if month_index.null_count else month_index.to_numpy() + 1

    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (_number_field(fields, "day", default=1) - 1)
    stays_in_month = days.astype("datetime64[M]") == months
    return days.astype(np.int64), (year > 0) & (month >= 1) & (month <= 12) & stays_in_month


def _time_of_day(fields: Fields) -> tuple[Times, np.ndarray]:
    """Return the seconds from the date's midnight in UTC, and whether a clock shows each time."""
    hour = _number_field(fields, "hour")
    hour = np.where(_field_equals(fields, "am_pm", "am"), hour % 12, hour)
    hour = np.where(_field_equals(fields, "am_pm", "pm"), hour % 12 + 12, hour)
    minute = _number_field(fields, "minute")
    second = _number_field(fields, "second")
    zone = _number_field(fields, "zone_hour") * HOUR + _number_field(fields, "zone_minute") * MINUTE
    zone = np.where(_field_equals(fields, "sign", "-"), -zone, zone)
    is_real = (hour < 24) & (minute < 60) & (second <= 60)  # 60 is a leap second.
    return hour * HOUR + minute * MINUTE + second - zone, is_real
