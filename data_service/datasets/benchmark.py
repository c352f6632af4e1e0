"""The layout of the forecasting benchmarks: three files of integers and two of names."""

import re
from itertools import pairwise

import numpy as np

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service.core.facts import COLUMNS, OBJECT, RELATION, SPLITS, SUBJECT, TIME, Facts
from data_service.core.graph import Graph, event_graph
from data_service.readers.syntax.headers import Table, find_file, read_table

FILES = ("train.txt", "valid.txt", "test.txt", "entity2id.txt", "relation2id.txt")
# Spreadsheets and data frames write 12 as 12.0. `1.000` is left out: it may be a thousand.
WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,15})(?:[.,]00?)?")


def read_benchmark(folder: Folder) -> Graph:
    present = folder.names()
    files = {}
    for name in FILES:
        if not (found := find_file(folder, name, present)):
            raise InputError(f"{folder / name} is missing. The layout is: {', '.join(FILES)}.")
        files[name.removesuffix(".txt")] = found
    entities = _read_names(folder, files["entity2id"])
    relations = _read_names(folder, files["relation2id"])

    tables, events = {}, {}
    for split in SPLITS:
        # Some copies of the benchmarks have a fifth column that means nothing.
        table = tables[split] = _filled(
            read_table(folder, files[split], COLUMNS["events"], spare=1)
        )
        events[split] = _whole_numbers(table, COLUMNS["events"])
        _check_ids(table, events[split], SUBJECT, len(entities), files["entity2id"])
        _check_ids(table, events[split], RELATION, len(relations), files["relation2id"])
        _check_ids(table, events[split], OBJECT, len(entities), files["entity2id"])

    for earlier, later in pairwise(SPLITS):
        end, times = events[earlier][:, TIME].max(), events[later][:, TIME]
        if times.min() <= end:
            row = int(np.argmax(times <= end))
            last = tables[earlier].lines[events[earlier][:, TIME].argmax()]
            tables[later].refuse(
                row,
                f"time {times[row]} is not after time {end} in {files[earlier]}, line {last}. "
                "Splits must not overlap in time.",
            )
    valid_from, test_from = (int(events[split][:, TIME].min()) for split in SPLITS[1:])
    all_events = np.concatenate(list(events.values()))
    return event_graph(all_events, entities, relations, valid_from, test_from)


def _filled(table: Table) -> Table:
    if not table.rows:
        raise InputError(f"{table.file} is empty.")
    return table


def _whole_number(table: Table, row: int, column: str, text: str) -> int:
    match = WHOLE_NUMBER.fullmatch(text)
    if not match:
        table.refuse(row, f"the {column} {text[:40]!r} is not a whole number.")
    return int(match[1])


def _whole_numbers(table: Table, columns: tuple[str, ...]) -> Facts:
    numbers: dict[str, int] = {}  # Ids and times repeat, so each spelling is parsed once.
    for row, cells in enumerate(table.rows):
        for column, text in zip(columns, cells, strict=True):
            if text not in numbers:
                numbers[text] = _whole_number(table, row, column, text)
    return np.array([[numbers[text] for text in cells] for cells in table.rows], dtype=np.int64)


def _check_ids(table: Table, events: Facts, column: int, count: int, names_file: str) -> None:
    unknown = (events[:, column] < 0) | (events[:, column] >= count)
    if unknown.any():
        row = int(unknown.argmax())
        table.refuse(
            row,
            f"the {COLUMNS['events'][column]} {events[row, column]} is not in {names_file}, "
            f"whose ids run from 0 to {count - 1}.",
        )


def _read_names(folder: Folder, file: str) -> list[str]:
    table = _filled(read_table(folder, file, ("name", "id")))
    row_of_id: dict[int, int] = {}
    row_of_name: dict[str, int] = {}
    for row, (name, text) in enumerate(table.rows):
        number = _whole_number(table, row, "id", text)
        if not 0 <= number < len(table.rows):
            table.refuse(row, f"id {number} leaves a gap: ids must run from 0 without one.")
        if (first := row_of_id.setdefault(number, row)) != row:
            table.refuse(row, f"id {number} was given on line {table.lines[first]} already.")
        if (first := row_of_name.setdefault(name, row)) != row:
            table.refuse(row, f"{name!r} was given on line {table.lines[first]} already.")
    return [table.rows[row_of_id[number]][0] for number in range(len(table.rows))]
