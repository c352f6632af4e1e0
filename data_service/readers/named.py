"""Named columns of a small table, in any syntax that `ingest` reads. No row may be malformed."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service.readers.feeds.events import plain_name, widths_under
from data_service.readers.feeds.options import FileOptions
from data_service.readers.recognition import syntax_of
from data_service.readers.syntax.blocks import BLANK
from data_service.readers.syntax.files import NotEventsError, list_files, unpacked
from data_service.readers.syntax.headers import positions_in
from data_service.readers.syntax.layout import Syntax, TableLayout

SPELLED_OUT = dict.fromkeys(("t", "at", "asof"), "time")


def read_columns(
    place: Folder, roles: Sequence[str], needed: str
) -> tuple[np.ndarray, dict[str, pa.Array], list[str]]:
    """The line of each row, the text of those `roles` that the header has, and its other names."""
    file, *more = list_files([place])
    with unpacked(file) as members:
        member = next(members, None)
        if more or member is None:
            raise InputError(f"{place} must be one file.")
        try:
            syntax = syntax_of(file, *member, FileOptions(), lambda _: None)
        except NotEventsError as error:
            raise InputError(f"{place} is {error}") from None
        layout = _layout(place, syntax, roles, needed)
        lines, parts = (
            [np.zeros(0, np.int64)],
            {role: [pa.array([], "str")] for role in layout.columns},
        )
        for chunk in syntax.chunks(layout):
            for line, reason, text in chunk.malformed:
                raise InputError(f"{place}, line {line}: {reason} in {text[:120]!r}.")
            cells = {role: column() for role, column in chunk.cells.items()}
            kept = np.ones(len(chunk.lines), bool)
            for row in np.flatnonzero(~np.asarray(pc.match_substring_regex(cells[needed], r"\S"))):
                kept[row] = not BLANK.fullmatch(chunk.text_of(chunk.lines[row]))
            lines.append(chunk.lines[kept])
            for role, column in cells.items():
                parts[role].append(column.filter(kept))
    cells = {role: pa.concat_arrays(some) for role, some in parts.items()}
    others = [
        n for at, n in enumerate(layout.header or []) if n and at not in layout.columns.values()
    ]
    return np.concatenate(lines), cells, others


def roles_in(header: list[str], roles: Sequence[str]) -> dict[str, int]:
    """Where the header has each of those `roles` that it has."""
    # Where columns may be absent, `t` can only be the time.
    free = [SPELLED_OUT.get(plain_name(cell), cell.strip('" ')) for cell in header]
    columns = {}
    for role in roles:
        if found := positions_in(free, [role]):
            columns[role], free[found[0]] = found[0], ""
    return columns


def _layout(place: Folder, syntax: Syntax, roles: Sequence[str], needed: str) -> TableLayout:
    for sample in syntax.samples():
        for index, row in enumerate(sample[:10]):
            columns = roles_in(row, roles)
            if needed in columns and len(columns) > 1:
                return TableLayout("table", columns, widths_under(sample, index), index + 1, row)
    raise InputError(f"{place} needs a header that names its columns: {', '.join(roles)}.")
