"""What a column's first values look like."""

import re
from collections.abc import Sequence

import pyarrow as pa

from data_service.core.clock import Times
from data_service.readers.feeds.dates import NO_TIME, DateReader, completed, step_numbers
from data_service.readers.syntax.columns import tidy
from data_service.readers.syntax.layout import DATA_FRAME_MISSING, MISSING, Sample

MOST = 0.8  # The share of a column's values that decides what it is.
MAY_BE_DATE = re.compile(r"(?=.*\d\d)(?!-?\d{1,7}$)(?![-+]?\d*[.,]\d+$).{5,40}")
UNIX_TIME = re.compile(r"([6-9]\d{8}|(1\d|2[01])\d{8})(\d{3})?(\.\d+)?")  # From 1989 to 2039.
NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")


def tidied(row: list[str]) -> list[str]:
    return tidy(pa.array(row, "str")).to_pylist()


def column_of(rows: Sample, position: int) -> list[str]:
    return [row[position].strip('" ') if position < len(row) else "" for row in rows]


def filled(texts: Sequence[str]) -> list[str]:
    return [text for text in texts if text not in MISSING + DATA_FRAME_MISSING]


def as_dates(texts: Sequence[str]) -> Times:
    """Read dates with either the day or the month first, and also those with unknown parts."""
    values = completed(pa.array(texts, "str"), months_per_step=12)
    seconds = DateReader("", "dmy").seconds(values)
    if (is_unread := seconds == NO_TIME).any():
        seconds[is_unread] = DateReader("", "mdy").seconds(values)[is_unread]
    return seconds


def are_dates(texts: Sequence[str]) -> bool:
    """Digits alone count if they spell a date, or a recent Unix time."""
    texts = [text for text in filled(texts) if not text.startswith("#")]
    if not texts or not _are_most(MAY_BE_DATE, texts):  # This spares most columns the parsing.
        return False
    if _are_most(re.compile(r"\d{9,10}|\d{13}"), texts):
        return are_unix_times(texts)
    return bool((as_dates(texts) != NO_TIME).mean() >= MOST)


def are_written_dates(texts: Sequence[str]) -> bool:
    """Here digits alone do not count, since they may be ids."""
    return not all(map(str.isdecimal, texts)) and are_dates(texts)


def are_times(texts: Sequence[str]) -> bool:
    """Whether half of them are dates or numbers of steps."""
    is_number = step_numbers(pa.array(texts, "str")) != NO_TIME
    return bool(((as_dates(texts) != NO_TIME) | is_number).mean() >= 0.5)


def are_unix_times(texts: Sequence[str]) -> bool:
    return bool(texts) and all(map(UNIX_TIME.fullmatch, texts))


def are_numbers(texts: Sequence[str]) -> bool:
    return bool(texts) and all(map(NUMBER.fullmatch, texts))


def _are_most(pattern: re.Pattern[str], texts: Sequence[str]) -> bool:
    return sum(bool(pattern.fullmatch(text)) for text in texts) >= MOST * len(texts)
