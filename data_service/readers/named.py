"""Small tables whose header says which columns they have, in any syntax that `ingest` reads."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service.readers.feeds.events import HEADER_ROWS, plain_name, widths_under
from data_service.readers.feeds.options import FileOptions
from data_service.readers.recognition import syntax_of
from data_service.readers.syntax.archives import unpacked
from data_service.readers.syntax.blocks import BLANK
from data_service.readers.syntax.files import NotEventsError, list_files
from data_service.readers.syntax.headers import positions_in
from data_service.readers.syntax.layout import Syntax, TableLayout

# Where columns may be absent, `t` can only be the time and not the tail.
TIME_HEADINGS = ("t", "at", "asof")


def read_columns(
    place: Folder, roles: Sequence[str], needed: Sequence[str]
) -> tuple[np.ndarray, dict[str, pa.Array], list[str]]:
    """Return each row's line, the text of the `roles` that the header has, and its other headings.

    The header must have two roles, one of them among `needed`. A malformed row refuses the file.
    """
    file, *more_files = list_files([place])
    with unpacked(file) as members:
        member = next(members, None)
        if more_files or member is None:
            raise InputError(f"{place} must be one file.")
        name, stream = member
        try:
            syntax = syntax_of(file, name, stream, FileOptions())
        except NotEventsError as error:
            raise InputError(f"{place} is {error}") from None
        layout, found_role = _layout(place, syntax, roles, needed)
        lines, cells = _read_rows(place, syntax, layout, found_role)
    other_headings = [
        heading
        for position, heading in enumerate(layout.header or [])
        if heading and position not in layout.columns.values()
    ]
    return lines, cells, other_headings


def roles_in(header: list[str], roles: Sequence[str]) -> dict[str, int]:
    """Return the position of each of the `roles` that the header has."""
    as_time = TIME_HEADINGS if "time" in roles else ()
    unused = ["time" if plain_name(cell) in as_time else cell.strip('" ') for cell in header]
    columns = {}
    for role in roles:
        if found := positions_in(unused, [role]):
            (position,) = found
            columns[role] = position
            unused[position] = ""
    return columns


def _layout(
    place: Folder, syntax: Syntax, roles: Sequence[str], needed: Sequence[str]
) -> tuple[TableLayout, str]:
    """Find a header for the first of the `needed` roles that has one, and return that role too."""
    for role, sample in ((role, sample) for role in needed for sample in syntax.samples()):
        for index, row in enumerate(sample[:HEADER_ROWS]):
            columns = roles_in(row, roles)
            if role in columns and len(columns) > 1:
                widths = widths_under(sample, index)
                return TableLayout("table", columns, widths, first_row=index + 1, header=row), role
    raise InputError(f"{place} needs a header that names its columns: {', '.join(roles)}.")


def _read_rows(
    place: Folder, syntax: Syntax, layout: TableLayout, needed: str
) -> tuple[np.ndarray, dict[str, pa.Array]]:
    """Return the lines and the columns of the rows that are not blank."""
    lines = [np.zeros(0, np.int64)]
    parts = {role: [pa.array([], "str")] for role in layout.columns}
    for chunk in syntax.chunks(layout):
        if chunk.malformed:
            line, reason, text = chunk.malformed[0]
            raise InputError(f"{place}, line {line}: {reason} in {text[:120]!r}.")
        cells = {role: build() for role, build in chunk.cells.items()}
        is_kept = np.array(pc.match_substring_regex(cells[needed], r"\S"))
        for row in np.flatnonzero(~is_kept):
            is_kept[row] = not BLANK.fullmatch(chunk.text_of(chunk.lines[row]))
        lines.append(chunk.lines[is_kept])
        for role, column in cells.items():
            parts[role].append(column.filter(is_kept))
    return np.concatenate(lines), {role: pa.concat_arrays(parts[role]) for role in parts}
