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
from data_service.readers.feeds.events import (
    HEADER_ROWS,
    Events,
    actor,
    find_header,
    first_row_after_title,
    require,
    widths_under,
)
from data_service.readers.feeds.options import FactOptions, FileOptions
from data_service.readers.syntax.columns import NULL_TEXT, Cells, Column
from data_service.readers.syntax.files import NotEventsError
from data_service.readers.syntax.layout import (
    DATA_FRAME_MISSING,
    MISSING,
    Chunk,
    Sample,
    TableLayout,
)

# Where the columns stand in a file without a header.
POSITIONS = {
    "sqldate": 1,
    "monthyear": 2,
    "year": 3,
    "actor1code": 5,
    "actor1name": 6,
    "actor1countrycode": 7,
    "actor2code": 15,
    "actor2name": 16,
    "actor2countrycode": 17,
    "eventcode": 26,
    "eventbasecode": 27,
    "eventrootcode": 28,
}
DATEADDED_IN_V1 = 56
DATEADDED_IN_V2 = 59  # In both, SOURCEURL follows it.
LONGEST_LINK = 2048
# GDELT 1.0 has backfiles, made in 2013 from the news of every year since 1979, and daily files.
BACKFILE_WIDTH = 57
DAILY_WIDTH = 58
V2_WIDTH = 61
MAX_WIDTH = 64  # Clients add columns.
MENTIONS_WIDTH = 16
GKG_WIDTH = 27
FIRST_DAILY_FILE = int(np.datetime64("2013-04-01", "s").astype(np.int64))
# Around New Year 2020, GDELT wrote 1920. Its events start in 1979.
YEAR_1920, YEAR_1921, YEAR_2020 = np.array(["1920", "1921", "2020"], "M8[s]").astype(np.int64)
# An export may hold only the coarser codes, which is enough at their level.
CODE_HEADINGS = {
    "full": ("EventCode",),
    "base": ("EventCode", "EventBaseCode"),
    "root": ("EventCode", "EventBaseCode", "EventRootCode"),
}
HINTS = {
    "added": " --date event takes the event's own date instead.",
    "object": " A table with no second actor holds no facts.",
}


def recognise(sample: Sample, choices: FactOptions) -> TableLayout | None:
    """Return the layout if the sample is of GDELT's events."""
    sample = sample[:HEADER_ROWS]
    _refuse_other_tables(sample)
    header = None
    if found := find_header(sample, "actor1name", "actor1code", "actor1countrycode"):
        header_row, positions = found
        header = sample[header_row]
        first_row = header_row + 1
        widths = widths_under(sample, header_row)
        if "day" in positions:  # The code book's name for it.
            positions.setdefault("sqldate", positions["day"])
    elif unnamed := _without_header(sample):
        widths, positions = unnamed
        first_row = first_row_after_title(sample)
    else:
        return None

    columns = require("GDELT", _headings(choices, positions), positions, HINTS)
    # R and pandas write NA and the like for nothing. In a file with empty cells, they are names.
    has_blanks = any("" in row[1:-1] or "NULL" in row for row in sample[first_row:])
    missing = MISSING if has_blanks else MISSING + DATA_FRAME_MISSING
    return TableLayout("gdelt", columns, widths, first_row, header, missing)


class Reader:
    """Turns the chunks of one GDELT file into events."""

    def __init__(
        self, file: str, layout: TableLayout, choices: FactOptions, reading: FileOptions
    ) -> None:
        self._file = file
        self._choices = choices
        self._has_header = bool(layout.header)
        self._day_reader = DateReader(file, reading.date_order)
        self._added_reader = DateReader(file, reading.date_order)

    def __call__(self, cells: Cells, chunk: Chunk) -> Events:
        subject = actor(cells, "subject", self._choices.actors, capitals=True)
        target = actor(cells, "object", self._choices.actors, capitals=True)
        relation = self._relations(cells)
        if self._choices.date == "event":
            times, duration = self._event_dates(cells["day"]), DAY
            covers = _stretches(self._quarter_hours(cells), 15 * MINUTE)
        else:
            longest_date = pc.max(pc.utf8_length(cells["added"].values)).as_py() or 0
            duration = DAY if longest_date <= len("2025-01-31") else 15 * MINUTE
            times = self._known_dates(cells, chunk)
            covers = _stretches(times, duration)
        links = cells["link"].map(_web_addresses) if "link" in cells else None
        return Events(subject, relation, target, times, True, duration, links=links, covers=covers)

    def _quarter_hours(self, cells: Cells) -> Times:
        """Return the distinct DATEADDED where it is as GDELT 2.0 writes it."""
        if "added" not in cells:
            return np.zeros(0, np.int64)
        added = cells["added"].values
        return self._added_reader.seconds(
            added.filter(pc.match_substring_regex(added, r"^\d{14}$"))
        )

    def _relations(self, cells: Cells) -> Column:
        codes = cells["relation"]
        texts = _texts(codes.values)
        restored = [codebooks.restored(text) for text in texts]
        if "root" in cells and restored != texts:  # Leading zeros were lost: the root tells where.
            return codes.join(cells["root"], self._names_by_root)
        return Column(codes.codes, self._names(restored))

    def _names_by_root(self, codes: pa.Array, roots: pa.Array) -> pa.Array:
        pairs = zip(_texts(codes), _texts(roots), strict=True)
        return self._names([codebooks.restored(code, root) for code, root in pairs])

    def _names(self, codes: list[str]) -> pa.Array:
        level = self._choices.cameo
        return pa.array([codebooks.relation_name(code, level) for code in codes], "str")

    def _known_dates(self, cells: Cells, chunk: Chunk) -> Times:
        """Return DATEADDED, but the event's own date in backfiles, where DATEADDED says nothing."""
        added = cells["added"]
        is_rounded = added.where(pc.match_substring_regex(added.values, ROUNDED))
        if is_rounded.any():
            row = int(is_rounded.argmax())
            raise InputError(
                f"{self._file}, line {chunk.lines[row]}: a spreadsheet has rounded DATEADDED to "
                f"{added.text(row)}, which is no date.{HINTS['added']}"
            )
        times = self._added_reader.seconds(added.values)[added.codes]
        is_backfilled = (times != NO_TIME) & (times < FIRST_DAILY_FILE)
        if not self._has_header:
            is_backfilled |= chunk.widths == BACKFILE_WIDTH
        if is_backfilled.any() and "day" in cells:
            return np.where(is_backfilled, self._event_dates(cells["day"]), times)
        return times

    def _event_dates(self, days: Column) -> Times:
        times = self._day_reader.seconds(days.values)
        times[(times >= YEAR_1920) & (times < YEAR_1921)] += YEAR_2020 - YEAR_1920
        return times[days.codes]


def _stretches(times: Times, duration: int) -> Times:
    """Return the stretch of time of each of GDELT's own files that these rows are from."""
    starts = np.unique(times[times != NO_TIME] // duration) * duration
    return np.column_stack([starts, starts + duration])


def _web_addresses(texts: pa.Array) -> pa.Array:
    """Keep only what is safe to show as a link. Early rows name a broadcaster instead."""
    is_address = pc.or_(pc.starts_with(texts, "https://"), pc.starts_with(texts, "http://"))
    is_usable = pc.and_(is_address, pc.less_equal(pc.binary_length(texts), LONGEST_LINK))
    return pc.if_else(is_usable, texts, NULL_TEXT)


def _texts(values: pa.Array) -> list[str]:
    return values.fill_null("").to_pylist()


def _headings(choices: FactOptions, positions: dict[str, int]) -> dict[str, str]:
    """Return GDELT's heading for each role that the choices need, or that is there and helps."""
    headings = {}
    for role, prefix in (("subject", "Actor1"), ("object", "Actor2")):
        if choices.actors != "country":
            headings[role] = f"{prefix}Code" if choices.actors == "code" else f"{prefix}Name"
        if choices.actors.endswith("country"):
            headings[f"{role} country"] = f"{prefix}CountryCode"
    usable = CODE_HEADINGS[choices.cameo]
    present = [heading for heading in usable if heading.casefold() in positions]
    headings["relation"] = present[0] if present else usable[-1]
    if "eventrootcode" in positions:
        headings["root"] = "EventRootCode"
    if choices.date == "event" or "sqldate" in positions:
        headings["day"] = "SQLDATE"
    if choices.date == "known" or "dateadded" in positions:
        headings["added"] = "DATEADDED"
    if "sourceurl" in positions:
        headings["link"] = "SOURCEURL"
    return headings


def _without_header(sample: Sample) -> tuple[tuple[int, ...], dict[str, int]] | None:
    """Return the allowed widths and the columns' positions, if most rows look like events."""
    rows_without_titles = sum(any(row[3:]) for row in sample)
    for offset in (0, 1):  # A data frame's index may come first.
        events = [row[offset:] for row in sample if _is_event(row[offset:])]
        if events and 2 * len(events) >= rows_without_titles:
            widths, positions = _layout_of_events(events)
            shifted = {name: position + offset for name, position in positions.items()}
            return tuple(width + offset for width in widths), shifted
    return None


def _layout_of_events(events: Sample) -> tuple[tuple[int, ...], dict[str, int]]:
    width = Counter(map(len, events)).most_common(1)[0][0]
    positions = POSITIONS | {"dateadded": DATEADDED_IN_V1 if width < V2_WIDTH else DATEADDED_IN_V2}
    positions["sourceurl"] = positions["dateadded"] + 1
    after_code = POSITIONS["eventcode"] + 1
    if any(re.search("[a-z]{3}", row[after_code]) for row in events):
        # A client has inserted a description of the code.
        for name, position in positions.items():
            if position >= after_code:
                positions[name] = position + 1
    # Backfiles and daily files are often joined into one.
    if width == BACKFILE_WIDTH:
        return (BACKFILE_WIDTH, DAILY_WIDTH), positions
    if width == DAILY_WIDTH:
        return (DAILY_WIDTH, BACKFILE_WIDTH), positions
    return (width,), positions


def _is_event(row: list[str]) -> bool:
    """Tell whether the row has an event's width, and the same year in MonthYear and Year."""
    if not BACKFILE_WIDTH <= len(row) <= MAX_WIDTH:
        return False
    both = f"{row[POSITIONS['monthyear']]}|{row[POSITIONS['year']]}"
    return bool(re.match(r"\D*(\d{4})\d\d\b.*\|\D*\1", both))


def _refuse_other_tables(sample: Sample) -> None:
    """Say what a file is if it is one of the others that GDELT publishes beside its events."""

    def most_rows_have(width: int, timestamps: tuple[int, ...]) -> bool:
        rows = [row for row in sample if len(row) == width]
        fitting = sum(all(re.fullmatch(r"\d{14}", row[i]) for i in timestamps) for row in rows)
        return 2 * fitting > len(sample)

    top_row = sample[:1]
    if most_rows_have(MENTIONS_WIDTH, timestamps=(1, 2)) or find_header(top_row, "mentiontimedate"):
        raise NotEventsError("a GDELT mentions file, which lists articles and has no actors.")
    if all(re.search(r"\b[0-9a-f]{32} http\S+gdeltproject", " ".join(row)) for row in sample):
        raise NotEventsError("GDELT's list of its files. Download those that it names.")
    if most_rows_have(GKG_WIDTH, timestamps=(1,)) or find_header(top_row, "gkgrecordid"):
        raise NotEventsError(
            "a GDELT knowledge-graph (GKG) file, which lists articles, not events."
        )
