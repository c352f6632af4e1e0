"""What a reading leaves open, and the user should hear of: unused columns and marks like `NA`."""

import re
import shlex
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from data_service.readers.feeds.events import plain_name
from data_service.readers.feeds.options import FileOptions
from data_service.readers.plain.values import are_dates, are_numbers, column_of, filled
from data_service.readers.syntax.columns import Cells
from data_service.readers.syntax.layout import DATA_FRAME_MISSING, MISSING, Sample, TableLayout

MARKS = (*DATA_FRAME_MISSING, "N/A", "n/a", "#N/A", "<NA>")
WEIGHT = re.compile(r".*(weight|count|score|confidence|strength|intensity|rating|fatalities)s?")
ENDS = ("subject", "object")


def with_unused_columns(layout: TableLayout, sample: Sample) -> TableLayout:
    """Note the columns that are left out, and look like dates or weights."""
    rows, dates, weights = sample[layout.first_row :], [], []
    for position in range(max(map(len, rows), default=0)):
        if position not in layout.columns.values():
            heading, texts = layout.heading(position), filled(column_of(rows, position))
            is_weight = not layout.header or WEIGHT.fullmatch(plain_name(heading))
            if are_dates(texts):
                dates.append(heading)
            elif is_weight and are_numbers(texts):
                weights.append(heading)

    notes = []
    if dates and "time" not in layout.columns:
        option = shlex.quote(f"time={dates[0]}") if layout.header else f"...,{dates[0]}"
        advice = f"If column {dates[0]} is it: --columns {option}"
        if len(dates) > 1:
            advice += f". For facts that last until {dates[1]}: --each-step"
        notes.append(f"Warning: it is read without time. {advice}")
    elif dates:
        notes.append(f"Unused columns of dates: {', '.join(dates)}.")
    if weights:
        notes.append(f"Unused columns that may be weights: {', '.join(weights)}.")
    return replace(layout, notes=(*layout.notes, *notes))


def with_missing_marks(layout: TableLayout, sample: Sample, reading: FileOptions) -> TableLayout:
    """Decide whether `NA`, `None` and the like are names in this table."""
    if reading.na:
        return replace(layout, missing=MISSING + MARKS * (reading.na == "missing"))
    if layout.feed != "table":
        return layout
    marks = _marks_for_nothing(sample[layout.first_row :], layout.columns)
    notes = tuple(f"{mark} is read as a missing value. --na name keeps it." for mark in marks)
    return replace(layout, missing=MISSING + marks, notes=layout.notes + notes)


def notes_on_names(cells: Cells, reading: FileOptions) -> list[str]:
    """Point out names that may be none, or several. This sees all rows, not only a sample."""
    names, notes = pa.concat_arrays([cells[role].values for role in ENDS]), []
    if not reading.na:
        for mark in names.filter(pc.is_in(names, pa.array(MARKS))).unique().to_pylist():
            notes.append(f"{mark} is read as a name. If it stands for none: --na missing")
    if len(lists := names.filter(pc.match_substring(names, "; "))):
        notes.append(f"Warning: a cell with a semicolon is one name, such as {lists[0].as_py()!r}.")
    return notes


def _marks_for_nothing(rows: Sample, columns: dict[str, int]) -> tuple[str, ...]:
    """A mark stands for nothing if unused columns have it too, or it is just one end's commonest.

    Among short codes in capitals, NA is Namibia, North America or a gene.
    """
    ends = [column_of(rows, columns[role]) for role in ENDS]
    if not rows or any(map(_are_codes, ends)):
        return ()
    marks: set[str] = set()
    for texts, other_end in (ends, ends[::-1]):
        commonest, count = Counter(texts).most_common(1)[0]
        if count >= max(3, len(texts) / 5) and commonest not in other_end:
            marks.add(commonest)
    for position in set(range(max(map(len, rows)))) - set(columns.values()):
        if not _are_codes(texts := column_of(rows, position)):
            marks.update(texts)
    return tuple(mark for mark in MARKS if mark in marks)


def _are_codes(texts: list[str]) -> bool:
    others = filled(texts)
    return bool(others) and all(re.fullmatch("[A-Z][A-Z0-9]{1,3}", text) for text in others)
