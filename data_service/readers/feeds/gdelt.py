"""GDELT 1.0 and 2.0 events: as the project publishes them, and as databases and clients do."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.common.errors import InputError
from data_service.core.clock import DAY, MINUTE, Times
from data_service.readers.feeds import codebooks
from data_service.readers.feeds.dates import NO_TIME, ROUNDED, DateReader
from data_service.readers.feeds.events import Events, actor, find_header, require, widths_under
from data_service.readers.feeds.options import FactOptions, FileOptions
from data_service.readers.syntax.columns import Cells, Column
from data_service.readers.syntax.files import NotEventsError
from data_service.readers.syntax.layout import Chunk, Sample, TableLayout

# Where the columns stand in a file without a header. DATEADDED's place depends on the version.
POSITIONS = {
    **{"sqldate": 1, "actor1code": 5, "actor1name": 6, "actor1countrycode": 7},
    **{"actor2code": 15, "actor2name": 16, "actor2countrycode": 17},
    **{"eventcode": 26, "eventbasecode": 27, "eventrootcode": 28},
}
BACKFILE_WIDTH = 57
FIRST_DAILY_FILE = int(np.datetime64("2013-04-01", "s").astype(np.int64))
# Around New Year 2020, GDELT wrote 1920. Its events start in 1979.
YEAR_1920, YEAR_1921, YEAR_2020 = np.array(["1920", "1921", "2020"], "M8[s]").astype(np.int64)
HINTS = {
    "added": " --date event takes the event's own date instead.",
    "object": " A table with no second actor holds no facts.",
}


def recognise(sample: Sample, choices: FactOptions) -> TableLayout | None:
    sample, header = sample[:10], None
    _refuse_other_tables(sample)
    if found := find_header(sample, "actor1name", "actor1code", "actor1countrycode"):
        header, positions = sample[found[0]], found[1]
        first_row, widths = found[0] + 1, widths_under(sample, found[0])
        if "day" in positions:  # The code book's name for it.
            positions.setdefault("sqldate", positions["day"])
    elif unnamed := _without_header(sample):
        first_row, widths, positions = unnamed
    else:
        return None

    columns = require("GDELT", _headings(choices, positions), positions, HINTS)
    # R and pandas write these for nothing. Where nothing is written otherwise, they are names.
    has_blanks = any("" in row[1:-1] or "NULL" in row for row in sample[first_row:])
    marks = () if has_blanks else ("NA", "NaN", "nan", "None", "null")
    return TableLayout("gdelt", columns, widths, first_row, header, (*TableLayout.missing, *marks))


class Reader:
    def __init__(
        self, file: str, layout: TableLayout, choices: FactOptions, reading: FileOptions
    ) -> None:
        self._file, self._choices, self._has_header = file, choices, bool(layout.header)
        self._dates = {role: DateReader(file, reading.date_order) for role in ("day", "added")}

    def __call__(self, cells: Cells, chunk: Chunk) -> Events:
        subject, target = (
            actor(cells, r, self._choices.actors, True) for r in ("subject", "object")
        )
        relation = self._relations(cells)
        if "added" not in cells:
            return Events(subject, relation, target, self._own_dates(cells["day"]), lasts=DAY)

        added = cells["added"]
        if (rounded := added.where(pc.match_substring_regex(added.values, ROUNDED))).any():
            row = int(rounded.argmax())
            raise InputError(
                f"{self._file}, line {chunk.lines[row]}: a spreadsheet has rounded DATEADDED to "
                f"{added.values[added.codes[row]]}, which is no date.{HINTS['added']}"
            )
        distinct = self._dates["added"].seconds(added.values)
        times = distinct[added.codes]
        # The backfiles were made in 2013, from the news of every year since 1979.
        backfilled = (times != NO_TIME) & (times < FIRST_DAILY_FILE)
        backfilled |= (chunk.widths == BACKFILE_WIDTH) & (not self._has_header)
        if backfilled.any() and "day" in cells:
            times = np.where(backfilled, self._own_dates(cells["day"]), times)
        is_daily = (pc.max(pc.utf8_length(added.values)).as_py() or 0) <= len("2025-01-31")
        return Events(subject, relation, target, times, lasts=DAY if is_daily else 15 * MINUTE)

    def _relations(self, cells: Cells) -> Column:
        def named(codes: pa.Array, roots: pa.Array) -> pa.Array:
            pairs = zip(
                codes.fill_null("").to_pylist(), roots.fill_null("").to_pylist(), strict=True
            )
            return pa.array([name(codebooks.restored(*pair)) for pair in pairs], "str")

        def name(code: str) -> str | None:
            return codebooks.relation_name(code, self._choices.cameo)

        codes = cells["relation"]
        texts = codes.values.fill_null("").to_pylist()
        restored = list(map(codebooks.restored, texts))
        if "root" in cells and restored != texts:
            return codes.join(cells["root"], named)
        return Column(codes.codes, pa.array(map(name, restored), "str"))

    def _own_dates(self, days: Column) -> Times:
        times = self._dates["day"].seconds(days.values)
        times[(times >= YEAR_1920) & (times < YEAR_1921)] += YEAR_2020 - YEAR_1920
        return times[days.codes]


def _headings(choices: FactOptions, positions: dict[str, int]) -> dict[str, str]:
    headings = {}
    for role, number in (("subject", 1), ("object", 2)):
        if choices.actors != "country":
            headings[role] = f"Actor{number}{'Code' if choices.actors == 'code' else 'Name'}"
        if choices.actors.endswith("country"):
            headings[f"{role} country"] = f"Actor{number}CountryCode"
    # An export may hold only the coarser codes, which is enough at their level.
    codes = ["EventCode", "EventBaseCode", "EventRootCode"][: 5 - codebooks.DIGITS[choices.cameo]]
    headings["relation"] = next((c for c in codes if c.casefold() in positions), codes[-1])
    if "eventrootcode" in positions:
        headings["root"] = "EventRootCode"
    if choices.date == "event" or "sqldate" in positions:
        headings["day"] = "SQLDATE"
    return headings | ({"added": "DATEADDED"} if choices.date == "known" else {})


def _without_header(sample: Sample) -> tuple[int, tuple[int, ...], dict[str, int]] | None:
    """The first row of data, the widths and the positions."""
    for offset in (0, 1):  # A data frame's index may come first.
        rows = [row[offset:] for row in sample if _is_event(row[offset:])]
        if rows and 2 * len(rows) >= sum(len(row) > 3 and any(row[3:]) for row in sample):
            break
    else:
        return None
    width = Counter(map(len, rows)).most_common(1)[0][0]
    positions = POSITIONS | {"dateadded": 56 if width < 61 else 59}
    if any(re.search("[a-z]{3}", row[27]) for row in rows):  # A client's description of the code.
        positions = {name: at + (at > 26) for name, at in positions.items()}
    widths = (width, *{57, 58} - {width}) if width in (57, 58) else (width,)
    first_row = next(at for at, row in enumerate(sample) if sum(map(bool, row)) > 1)
    shifted = {name: at + offset for name, at in positions.items()}
    return first_row, tuple(width + offset for width in widths), shifted


def _is_event(row: list[str]) -> bool:
    """By its width, and its columns MonthYear and Year."""
    return 57 <= len(row) <= 64 and bool(re.match(r"\D*(\d{4})\d\d\b.*\|\D*\1", "|".join(row[2:4])))


def _refuse_other_tables(sample: Sample) -> None:
    def mostly(width: int, *times: int) -> bool:
        rows = [row for row in sample if len(row) == width]
        fits = sum(all(re.fullmatch(r"\d{14}", row[at]) for at in times) for row in rows)
        return 2 * fits > len(sample)

    if mostly(16, 1, 2) or find_header(sample[:1], "mentiontimedate"):
        raise NotEventsError("a GDELT mentions file, which lists articles and has no actors.")
    if all(re.search(r"\b[0-9a-f]{32} http\S+gdeltproject", " ".join(row)) for row in sample):
        raise NotEventsError("GDELT's list of its files. Download those that it names.")
    if mostly(27, 1) or find_header(sample[:1], "gkgrecordid"):
        raise NotEventsError(
            "a GDELT knowledge-graph (GKG) file, which lists articles, not events."
        )
