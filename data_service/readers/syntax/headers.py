"""Small text tables as people save them: any usual separator, a header or none, empty rows."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from cluster.common.errors import InputError
from cluster.storage.folder import Folder

# The words by which a header names each column, the surest first.
HEADINGS = {
    "subject": ("subject", "head", "entity1", "src", "s", "h", "source", "from"),
    "relation": ("relation", "predicate", "relationship", "rel", "r", "p", "type"),
    "object": ("object", "tail", "entity2", "dst", "o", "target", "to", "t"),
    "time": ("timestamp", "datetime", "date", "time", "ts", "step", "when", "day", "year", "t"),
    "alias": ("alias", "variant", "spelling", "from", "old"),
    "name": ("canonical", "name", "entity", "relation", "label", "to", "new"),
    "id": ("id", "index"),
}
SEPARATORS = ("\t", ";", "|", ",")  # The rarest within names comes first.
SAMPLE_LINES = 50
LONGEST_LINE = 100_000
QUOTED = re.compile(r'"((?:[^"]|"")*)"')


@dataclass(frozen=True)
class Table:
    file: str
    lines: list[int]
    """The line, from 1, that each row stands on."""
    rows: list[list[str]]

    def refuse(self, row: int, cause: str) -> NoReturn:
        raise InputError(f"{self.file}, line {self.lines[row]}: {cause}")


def find_file(folder: Folder, name: str, present: Sequence[str]) -> str | None:
    """Which of the `present` names is `name`, whatever its letter case."""
    matches = [other for other in present if other.casefold() == name]
    if len(matches) > 1:
        raise InputError(f"{folder} holds both {matches[0]} and {matches[1]}. Keep one.")
    return matches[0] if matches else None


def read_table(folder: Folder, name: str, columns: Sequence[str], spare: int = 0) -> Table:
    """The text of `columns` in every row. Up to `spare` further columns are ignored."""
    file = str(folder / name)
    lines = _lines(file, folder.read(name))
    separator = _separator([line for _, line in lines[:SAMPLE_LINES]], len(columns))
    records = [(number, _cells(line, separator)) for number, line in lines]
    records = _without_empty_columns([(number, cells) for number, cells in records if cells])

    positions, widest = list(range(len(columns))), len(columns) + spare
    for index, (number, header) in enumerate(records[:SAMPLE_LINES]):
        if named := positions_in(header, columns):
            if full := [n for n, cells in records[:index] if sum(map(bool, cells)) >= len(columns)]:
                raise InputError(
                    f"{file}, line {number} is a header, but line {full[0]} above it could be a "
                    "title or data. Remove the title, or move the header up."
                )
            positions, widest = named, len(header)
            records = [record for record in records[index:] if record[1] != header]
            break

    table = Table(file, [number for number, _ in records], [])
    needed = max(positions) + 1
    for row, (_, cells) in enumerate(records):
        if not needed <= len(cells) <= widest:
            table.refuse(
                row,
                f"expected {len(columns)} fields ({', '.join(columns)}) but found {len(cells)} in "
                f"{separator.join(cells)[:80]!r}.",
            )
        values = [cells[position] for position in positions]
        if not all(values):
            table.refuse(row, f"the {columns[values.index('')]} is empty.")
        table.rows.append(values)
    return table


def _lines(file: str, content: bytes) -> list[tuple[int, str]]:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}, line {number}: not UTF-8 text. Save it as UTF-8.") from None
    # Spellings that look the same are the same name.
    text = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
    numbered = enumerate(re.split(r"\r\n|\r|\n", text), start=1)
    lines = [(number, line) for number, line in numbered if line.strip()]
    for number, line in lines:
        if len(line) > LONGEST_LINE:
            raise InputError(f"{file}, line {number}: longer than {LONGEST_LINE:,} characters.")
    return lines


def _separator(sample: list[str], width: int) -> str:
    """The first separator that gives most of the sample enough fields or, failing that, any."""
    for fields in (width, 2):
        for separator in SEPARATORS:
            if 2 * sum(len(_cells(line, separator)) >= fields for line in sample) >= len(sample):
                return separator
    return next((mark for mark in SEPARATORS[:2] if any(mark in line for line in sample)), " ")


def _without_empty_columns(records: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    widest = max((len(cells) for _, cells in records), default=0)
    empty = {at for at in range(widest) if not any(any(cells[at : at + 1]) for _, cells in records)}
    if not empty:
        return records
    return [(n, [cell for at, cell in enumerate(cells) if at not in empty]) for n, cells in records]


def _cells(line: str, separator: str) -> list[str]:
    """A line's fields, without the empty ones that spreadsheets add at the end."""
    if '"' not in line:
        cells = line.split(None if separator == " " else separator)
    elif separator == "\t":
        # Tab-separated files come quoted and unquoted, and names hold bare quotes.
        quoted = [(cell, QUOTED.fullmatch(cell.strip())) for cell in line.split("\t")]
        cells = [match[1].replace('""', '"') if match else cell for cell, match in quoted]
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def positions_in(header: list[str], columns: Sequence[str]) -> list[int] | None:
    """Where `header` puts each of the columns, or None if it is no header."""
    # `Head Entity` and `subject_id` name the same column as `head`.
    plain = (re.sub(r"^(# ?)*(event[\s_-]*(?=date|time|type))?", "", c.casefold()) for c in header)
    cells = (re.sub(r"^(relation|predicate|edge)[\s_-]*type$", "relation", cell) for cell in plain)
    words = [re.split(r"[\s_-]+", cell) for cell in cells]
    words = [
        parts if set(parts[1:]) <= {"id", "name", "entity", "step"} else [""] for parts in words
    ]
    positions: list[int] = []
    for column in columns:
        # `entity_id` is an id rather than a name, but `subject_id` is the subject.
        found = [
            (end == 0 and column in ("name", "id"), HEADINGS[column].index(parts[end]), at)
            for at, parts in enumerate(words)
            for end in (-1, 0)
            if parts[end] in HEADINGS[column] and at not in positions
        ]
        if not found:
            return None
        positions.append(min(found)[2])
    return positions
