"""Which column of a plain table is which: by `--columns`, by its header, or by the usual order."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from cluster.common.errors import InputError, did_you_mean
from data_service.readers.feeds.events import (
    HEADER_ROWS,
    first_row_after_title,
    plain_name,
    widths_under,
)
from data_service.readers.feeds.options import FileOptions
from data_service.readers.plain.first_row import has_usual_order, kind_of_first_row
from data_service.readers.plain.time_columns import own_time, rest_of_time, start_and_end
from data_service.readers.plain.values import (
    are_dates,
    are_times,
    are_written_dates,
    column_of,
    tidied,
)
from data_service.readers.syntax.files import NotEventsError
from data_service.readers.syntax.headers import positions_in
from data_service.readers.syntax.layout import Sample, TableLayout

ROLES = ("subject", "relation", "object", "time", "end")
USAGE = "--columns subject=A,relation=B,object=C,time=D"
TGB_ORDER = {"time": "1", "subject": "2", "object": "3", "relation": "4"}
SURE_HEADINGS = ("subject", "head", "relation", "predicate", "object", "tail")
ACTOR_HEADING = re.compile(r"(actor|who|agent|initiator|perpetrator|sender)(1|name)?")
COMMENT = re.compile(r"[#%]( |$)")  # Above the edge lists of SNAP and KONECT.


@dataclass(frozen=True)
class Wanted:
    """What the user has said about a table's columns."""

    given: dict[str, str]
    """The column of some roles: a heading, or a number counted from 1."""
    names: tuple[str, ...]
    """The roles that hold names. An edge list has no relation among them."""
    is_complete: bool
    """A list without `=` names all columns: no time is looked for beyond it."""
    has_end: bool

    @classmethod
    def of(cls, reading: FileOptions) -> "Wanted":
        roles = tuple(role for role in ROLES if not (reading.relation and role == "relation"))
        given = dict(TGB_ORDER) if reading.format == "tgb" else {}
        if reading.columns:
            given = _parse_columns(reading.columns, roles)
        is_complete = bool(reading.columns) and "=" not in str(reading.columns)
        return cls(given, roles[:-2], is_complete, reading.each_step or "end" in given)

    @property
    def are_numbers(self) -> bool:
        return all(name.isdecimal() for name in self.given.values())


def recognise(sample: Sample, has_header: bool, reading: FileOptions) -> TableLayout:
    """Return the table's layout, or raise a NotEventsError that says what the file is instead."""
    wanted = Wanted.of(reading)
    header_rows = 1 if has_header else 0 if reading.header is False else HEADER_ROWS
    layout = _layout_by_header(sample, header_rows, wanted)
    layout = layout or _layout_by_position(sample, True if has_header else reading.header, wanted)
    if wanted.has_end and not {"time", "end"} <= layout.columns.keys():
        raise NotEventsError(f"a table whose start and end are not known. Name them: {USAGE},end=E")
    guessed = frozenset(layout.columns.keys() - wanted.given.keys())
    headings = {role: plain_name(layout.heading(at)) for role, at in layout.columns.items()}
    sure = frozenset(role for role in guessed if headings[role].startswith(SURE_HEADINGS))
    return replace(layout, guessed=guessed, sure=sure)


def _parse_columns(text: str, roles: tuple[str, ...]) -> dict[str, str]:
    """Parse `subject=who,relation=what,...`, or `who,what,whom,when` in the order of `roles`."""
    given = {}
    for index, item in enumerate(text.split(",")):
        if "=" in item:
            role, column = item.split("=", 1)
        else:
            role = roles[index] if index < len(roles) else ""
            column = item
        role, column = role.strip().casefold(), column.strip()
        if role == "relation" and role not in roles:
            raise InputError("Give either --relation, or a relation in --columns.")
        if role not in roles or role in given or not column:
            raise InputError(
                f"--columns {text} is not understood. Write {USAGE}, with names or numbers."
            )
        given[role] = column
    return given


def _layout_by_header(sample: Sample, header_rows: int, wanted: Wanted) -> TableLayout | None:
    for index, row in enumerate(sample[:header_rows]):
        header = tidied(row)
        if not (columns := _columns_in_header(header, wanted)):
            continue
        if "subject" not in wanted.given:
            _refuse_a_news_source(header, columns)
        if wanted.has_end:
            named = {at for role, at in columns.items() if role != "time" or role in wanted.given}
            found = start_and_end(header, named)
            columns |= {role: at for role, at in found.items() if role not in wanted.given}
        elif "time" in columns and "time" not in wanted.given:
            columns["time"] = own_time(header, sample[index + 1 :], columns)
        if "time" in columns:
            columns |= rest_of_time(header, columns["time"])
        widths = widths_under(sample, index) + _shorter_widths(columns, len(row))
        return TableLayout("table", columns, widths, first_row=index + 1, header=row)
    return None


def _layout_by_position(sample: Sample, has_header: bool | None, wanted: Wanted) -> TableLayout:
    """Lay out a table whose header, if it has one, does not say which column is which."""
    first = first_row_after_title(sample)
    while len(wanted.names) == 2 and first + 1 < len(sample) and COMMENT.match(sample[first][0]):
        first += 1
    width = Counter(map(len, sample[first:])).most_common(1)[0][0]
    rows = [tidied(row) for row in sample[first:] if len(row) == width]
    filled = [position for position in range(width) if any(row[position] for row in rows)]
    if wanted.given and wanted.are_numbers:
        columns = {role: int(number) - 1 for role, number in wanted.given.items()}
        has_names = all(role in columns for role in wanted.names)
        if not has_names or not all(0 <= position < width for position in columns.values()):
            raise NotEventsError(f"a table of {width} columns, which --columns does not fit.")
    elif wanted.given or not _has_usual_columns(rows[bool(has_header) :] or rows, filled, wanted):
        raise NotEventsError(_describe_other_file(rows, filled, wanted.given))
    else:
        columns = dict(zip((*wanted.names, "time", "end"), filled, strict=False))

    if has_header is None:
        has_header = len(sample[first]) == width and _is_header(rows, columns, wanted)
    is_clear = len(wanted.names) == len(columns) == 2 or has_usual_order(
        [rows[0][at] for at in filled]
    )
    if has_header and not (wanted.given or is_clear):
        other = _describe_other_file(rows, filled, wanted.given)
        as_fact = "" if "time" in columns else ". If its first row is a fact: --no-header"
        raise NotEventsError(other + as_fact)
    widths = (width, *_shorter_widths(columns, width))
    if has_header:
        return TableLayout("table", columns, widths, first_row=first + 1, header=sample[first])
    return TableLayout("table", columns, widths, first_row=first)


def _shorter_widths(columns: dict[str, int], width: int) -> tuple[int, ...]:
    """Return the widths of rows that leave out empty cells after the last needed one."""
    return tuple(range(max(at for role, at in columns.items() if role != "end") + 1, width))


def _columns_in_header(header: list[str], wanted: Wanted) -> dict[str, int] | None:
    """Find the given columns, and the rest by their usual names. None if the row is no header."""
    columns = {}
    for role, name in wanted.given.items():
        position = _position_of(name, header)
        if position is None:
            return None
        columns[role] = position
    if wanted.are_numbers and not positions_in(header, wanted.names):
        return None  # Numbers fit any row, so they do not show that this one is a header.

    unused = ["" if position in columns.values() else cell for position, cell in enumerate(header)]
    may_have_time = "time" in wanted.given or not wanted.is_complete
    for roles in [(*wanted.names, "time"), wanted.names] if may_have_time else [wanted.names]:
        remaining = [role for role in roles if role not in wanted.given]
        positions = positions_in(unused, remaining)
        if positions is not None:
            return columns | dict(zip(remaining, positions, strict=True))
    return None


def _position_of(name: str, header: list[str]) -> int | None:
    """Find a column by its exact heading, else by a loose spelling of it, else by its number."""
    if name in header:
        return header.index(name)
    plain_header = [plain_name(cell) for cell in header]
    if plain_name(name) and plain_name(name) in plain_header:
        return plain_header.index(plain_name(name))
    if name.isdecimal() and 0 < int(name) <= len(header):
        return int(name) - 1
    return None


def _refuse_a_news_source(header: list[str], columns: dict[str, int]) -> None:
    """Beside a column of actors, `source` is more likely to be who has reported the event."""
    source = header[columns["subject"]]
    actors = [heading for heading in header if ACTOR_HEADING.fullmatch(plain_name(heading))]
    if actors and plain_name(source).startswith("source"):
        raise NotEventsError(
            "a table with two columns that could be the subject. Say which: "
            f"--columns subject={actors[0]} or --columns subject={source}"
        )


def _is_header(rows: Sample, columns: dict[str, int], wanted: Wanted) -> bool:
    """Tell a header in unusual words: its time has no digit or, without time, its names show it."""
    if "time" in columns:
        return bool(re.fullmatch(r"\D+", rows[0][columns["time"]]))
    kind = kind_of_first_row([[row[columns[role]] for role in wanted.names] for row in rows])
    if kind == "unclear":
        order = ",".join(str(columns[role] + 1) for role in wanted.names)
        raise NotEventsError(
            f"a table whose first row, {', '.join(rows[0])[:200]}, could be a header or a fact. "
            f"Say which: --header --columns {order}, or --no-header"
        )
    return kind == "header"


def _has_usual_columns(rows: Sample, filled: list[int], wanted: Wanted) -> bool:
    """Tell whether the `filled` columns can be the names in their usual order, and a time."""
    count = len(wanted.names)
    if len(filled) == count:  # With dates at its end, it is a table of events that lacks a column.
        return not are_written_dates(column_of(rows, filled[-1]))
    if len(filled) != count + 1 + wanted.has_end:
        return False
    times = column_of(rows, filled[count])
    # A small number after an edge is more often its weight.
    return are_dates(times[1:] or times) if count == 2 else are_times(times)


def _describe_other_file(rows: Sample, filled: list[int], given: dict[str, str]) -> str:
    """Complete the sentence "The file is ..." for a file that cannot be read as facts."""
    headings = [cell for cell in rows[0] if cell]
    shown = ", ".join(headings)[:200]
    for name in given.values():
        if not name.isdecimal() and plain_name(name) not in map(plain_name, headings):
            hint = did_you_mean(name, headings)
            return f"a table without the column {name!r}: it has {shown}.{hint}"
    if len(filled) < 2:
        return "text, but not a table."

    is_dated = are_written_dates([rows[-1][filled[-1]]])
    code_rows = sum(bool(re.fullmatch(r"\d{2,4}|[A-Z]{2,3}", row[0])) for row in rows)
    as_edges = "If its rows are edges of one kind: --relation NAME"
    if len(filled) in (2, 3) and 2 * code_rows >= len(rows) and not is_dated:
        return f"a code table, which explains codes and holds no events. {as_edges}"
    actor_heading = re.compile("actor|^(subj|obj|head|tail|source|target)", re.IGNORECASE)
    actors = [heading for heading in headings if actor_heading.search(heading)]
    if len(actors) == 1 or len(filled) == 2 or (is_dated and len(filled) == 3 and not actors):
        return (
            f"a table with no second actor: it has {shown}. If it has one, name it: {USAGE}. "
            f"{as_edges}"
        )
    unknown = f"a table whose columns are not known: it starts with {shown}. Name them: {USAGE}"
    return f"{unknown}. {as_edges}" if actors else unknown
