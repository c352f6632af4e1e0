"""Cutting cells and reading times: the vectorised code against plain Python."""

import io
import re
import unicodedata
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_service.core.clock import Clock, time_label, time_of
from data_service.readers.feeds.codebooks import restored
from data_service.readers.feeds.dates import NO_TIME, DateReader
from data_service.readers.syntax import blocks, regular
from data_service.readers.syntax.columns import tidy
from tests.data_service.feeds import text_of

QUOTED = re.compile(r'"((?:[^"]|"")*)"')


@given(
    st.datetimes(datetime(1973, 4, 1), datetime(2068, 1, 1)),
    st.sampled_from(
        ["%Y-%m-%dT%H:%M:%SZ", "%Y%m%d%H%M%S", "%d/%m/%y %I:%M:%S %p", "%a, %d %B %Y %H:%M:%S GMT"]
    ),
)
def test_dates_against_datetime(moment, spelling):
    seconds = int(moment.replace(tzinfo=UTC, microsecond=0).timestamp())
    texts = [
        f"{moment:{spelling}}",
        f"{moment:%Y-%m-%d %H:%M:%S.%f}-01:30",
        str(seconds),
        "31/2/25",
    ]
    read = DateReader("", "dmy").seconds(pa.array([*texts, None]))
    assert read.tolist() == [seconds, seconds + 5400, seconds, NO_TIME, NO_TIME]


@pytest.mark.parametrize("texts", [["12/01/2025", "12/31/2025"], ["01/12/2025", "31/12/2025"]])
def test_only_a_number_above_twelve_shows_which_is_the_day(texts):
    seconds = DateReader("", None).seconds(pa.array(texts))
    assert seconds.astype("datetime64[s]").tolist() == [datetime(2025, 12, d) for d in (1, 31)]


@pytest.mark.parametrize(
    ("code", "root", "expected"),
    [("100", "10", "100"), ("90", "9", "090"), ("204", "", "204"), ("211.0", "", "0211")],
)
def test_a_code_gets_back_only_a_zero_that_it_lost(code, root, expected):
    assert restored(code, root) == expected


@pytest.mark.parametrize("block_bytes", range(1, 7))
def test_blocks_end_with_rows_wherever_the_reads_end(monkeypatch, block_bytes):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    stream = io.BytesIO(b'ab\r\n"c\r\nd"\r\n\r\ne\r')
    found = list(blocks.text_blocks("", stream, "utf-8", lambda _: None))
    assert b"".join(found) == b'ab\n"c\nd"\n\ne\n'
    assert all(block.endswith(b"\n") and block.count(b'"') != 1 for block in found)


@given(
    st.integers(-(10**9), 4 * 10**9), st.sampled_from(["15m", "6h", "daily", "2 weeks", "3mo", "y"])
)
def test_a_moment_lies_in_its_step(second, step):
    clock = Clock.of(step)
    number = clock.steps(np.array(second))
    assert clock.starts(number) <= second < clock.starts(number + 1)
    assert time_of(time_label(number, str(clock)), step) == number


@given(
    st.lists(st.lists(st.text('aé "', max_size=3), min_size=2, max_size=4), min_size=1, max_size=6),
    st.sampled_from([1, 2**18]),
)
def test_the_fast_cut_equals_a_plain_split(rows, slice_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(regular, "SLICE_BYTES", slice_bytes)
        found = regular.cut_regular(text_of(rows).encode(), "\t", len(rows[0]), [0, 1])
    if len(set(map(len, rows))) > 1:
        assert found is None
    else:
        columns = [found[1][at]() for at in (0, 1)]
        assert [column.to_pylist() for column in columns] == list(map(list, zip(*rows)))[:2]  # noqa: B905
        assert tidy(columns[0]).to_pylist() == list(map(plainly_tidied, columns[0].to_pylist()))


def plainly_tidied(text):
    text = re.sub(r"[\x00-\x1f\xa0]+", " ", text).strip()
    if quoted := QUOTED.fullmatch(text):
        text = quoted[1].replace('""', '"').strip()
    return unicodedata.normalize("NFC", text)


@given(st.lists(st.none() | st.text('ae é"\t\x85\xa0\u02ff\u0301\u2003\u212bЖ', max_size=4)))
def test_tidying_skips_only_names_that_are_tidy(names):
    # A slice, because its bytes do not start at the start of their buffer.
    tidied = tidy(pa.array(["\t", *names], "str")[1:])
    assert tidied.to_pylist() == [name and plainly_tidied(name) for name in names]
