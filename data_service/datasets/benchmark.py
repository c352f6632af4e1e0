"""The layout of the forecasting benchmarks: three files of integers and two of names."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service.core.facts import COLUMNS, OBJECT, RELATION, SPLITS, SUBJECT, TIME, Facts
from data_service.core.graph import Graph, event_graph
from data_service.readers.id_maps import SPARE_COLUMNS
from data_service.readers.syntax.files import find_file
from data_service.readers.tables import Table, read_table

FILES = ("train.txt", "valid.txt", "test.txt", "entity2id.txt", "relation2id.txt")
INGEST_FIRST = "Other files go into a store first: python -m data_service ingest FILES --to STORE"
ROLES = COLUMNS["events"]
# Spreadsheets and data frames write 12 as 12.0. `1.000` is left out: it may be a thousand.
WHOLE_NUMBER = r"^(?P<number>[+-]?[0-9]{1,15})(?:[.,]00?)?$"


def read_benchmark(folder: Folder) -> Graph:
    files = _find_files(folder)
    entities = _read_names(folder, files["entity2id"])
    relations = _read_names(folder, files["relation2id"])

    tables, events = {}, {}
    for split in SPLITS:
        # Some copies of the benchmarks have a fifth column that means nothing.
        table = _read_filled(folder, files[split], ROLES, spare=1)
        facts = np.column_stack([_whole_numbers(table, role) for role in ROLES])
        _check_ids(table, facts, SUBJECT, len(entities), files["entity2id"])
        _check_ids(table, facts, RELATION, len(relations), files["relation2id"])
        _check_ids(table, facts, OBJECT, len(entities), files["entity2id"])
        tables[split], events[split] = table, facts

    times = {split: facts[:, TIME] for split, facts in events.items()}
    for earlier, later in pairwise(SPLITS):
        end = times[earlier].max()
        is_too_early = times[later] <= end
        if is_too_early.any():
            row = int(is_too_early.argmax())
            end_line = tables[earlier].lines[times[earlier].argmax()]
            tables[later].refuse(
                row,
                f"time {times[later][row]} is not after time {end} in {files[earlier]}, "
                f"line {end_line}. Splits must not overlap in time.",
            )
    return event_graph(
        np.concatenate(list(events.values())),
        entities,
        relations,
        valid_from=int(times["valid"].min()),
        test_from=int(times["test"].min()),
    )


def _find_files(folder: Folder) -> dict[str, str]:
    """Map `train`, `entity2id` and so on to the files' names as the folder spells them."""
    present = folder.names()
    files = {}
    for name in FILES:
        found = find_file(folder, name, present)
        if not found:
            raise InputError(
                f"{folder / name} is missing. The layout is: {', '.join(FILES)}. {INGEST_FIRST}"
            )
        files[name.removesuffix(".txt")] = found
    return files


def _read_filled(folder: Folder, file: str, roles: Sequence[str], spare: int = 0) -> Table:
    table = read_table(folder, file, roles, spare)
    if not len(table):
        raise InputError(f"{table.file} is empty.")
    return table


def _whole_numbers(table: Table, role: str) -> NDArray[np.int64]:
    column = table.columns[role]
    (digits,) = pc.extract_regex(column.values, WHOLE_NUMBER).flatten()
    is_bad = column.where(digits.is_null())
    if is_bad.any():
        row = int(is_bad.argmax())
        table.refuse(row, f"the {role} {column.text(row)[:40]!r} is not a whole number.")
    numbers = pc.utf8_ltrim(digits, "+").cast("int64")
    # Values that are still null belong to the title or the header, which no row refers to.
    return numbers.fill_null(0).to_numpy()[column.codes]


def _check_ids(table: Table, events: Facts, column: int, count: int, names_file: str) -> None:
    is_unknown = (events[:, column] < 0) | (events[:, column] >= count)
    if is_unknown.any():
        row = int(is_unknown.argmax())
        table.refuse(
            row,
            f"the {ROLES[column]} {events[row, column]} is not in {names_file}, "
            f"whose ids run from 0 to {count - 1}.",
        )


def _read_names(folder: Folder, file: str) -> list[str]:
    """Return the names in the order of their ids."""
    table = _read_filled(folder, file, ("name", "id"), SPARE_COLUMNS)
    names = table.columns["name"].texts()
    ids = _whole_numbers(table, "id").tolist()
    line_of_id: dict[int, int] = {}
    line_of_name: dict[str, int] = {}
    for row, (name, number) in enumerate(zip(names, ids, strict=True)):
        if not 0 <= number < len(table):
            table.refuse(row, f"id {number} leaves a gap: ids must run from 0 without one.")
        if number in line_of_id:
            table.refuse(row, f"id {number} was given on line {line_of_id[number]} already.")
        if name in line_of_name:
            table.refuse(row, f"{name!r} was given on line {line_of_name[name]} already.")
        line_of_id[number] = line_of_name[name] = table.lines[row]
    return [names[row] for row in np.argsort(ids)]
