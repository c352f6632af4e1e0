"""Checking which column became what against the columns' values."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from data_service.core.facts import COLUMNS
from data_service.readers.plain.values import (
    are_dates,
    are_numbers,
    are_unix_times,
    are_written_dates,
)
from data_service.readers.syntax.columns import Column
from data_service.readers.syntax.layout import SAMPLE_ROWS

ROLES = COLUMNS["events"]
FEWEST_RELATIONS = 5  # Fewer say nothing about the order of the columns.
# A real graph may have more relations than entities, but then it uses each of them often.
ROWS_OF_A_REAL_RELATION = 10

Names = dict[str, set[str]]


class Objection(NamedTuple):
    role: str
    finding: str
    """Completes the sentence "The column of this role ..."."""
    likelier: dict[str, str]
    """For each role of a likelier reading, the role that its column has now. May be empty."""


def objection_to(
    columns: Mapping[str, Column], guessed: frozenset[str], sure: frozenset[str]
) -> Objection | None:
    """Return what speaks against the `guessed` roles. Digits in a `sure` one are ids."""
    names = {role: _distinct(columns[role]) for role in ROLES if role in columns}
    samples = {role: sorted(names[role])[:SAMPLE_ROWS] for role in guessed & names.keys()}
    for role in ("subject", "relation"):
        holds_dates = are_written_dates if role in sure else are_dates
        if holds_dates(samples.get(role, [])) and not _are_alike_ids(names):
            return Objection(role, "holds dates", _likelier(names, time=role))
    objects = [] if "object" in sure else samples.get("object", [])
    if are_unix_times(objects) and not _are_alike_ids(names):
        return Objection("object", "holds Unix times", _likelier(names, time="object"))
    is_bare = "relation" in samples and "relation" not in sure and "time" not in names
    if is_bare and are_numbers(objects) and any("." in name for name in objects):
        ends = {"subject": "subject", "object": "relation"}
        return Objection("object", "holds fractions, like weights", ends)
    if "time" in samples and "-1" in names["time"] and names["time"] <= {"-1", "1", "+1"}:
        finding = "holds only 1 and -1, which mark true and false facts. Remove it, and those rows"
        return Objection("time", finding, {})
    if "relation" not in samples:
        return None

    relations = names["relation"]
    if relations and {name.casefold() for name in relations} <= {"directed", "undirected"}:
        others = {role: role for role in names if role != "relation"}
        return Objection("relation", "only says whether edges are directed", others)
    if "relation" in sure or len(relations) < FEWEST_RELATIONS:
        return None
    is_rare = len(columns["relation"].codes) < ROWS_OF_A_REAL_RELATION * len(relations)
    if is_rare and len(relations) > len(names["subject"] | names["object"]):
        return Objection("relation", "has more names than there are entities", _likelier(names))
    are_subjects = 2 * len(relations & names["subject"]) >= len(relations)
    is_as_varied = 2 * len(relations) >= len(names["subject"])  # Small ids always overlap.
    if are_subjects and is_as_varied and 2 * len(names["object"]) <= len(relations):
        return Objection("relation", "holds the names of subjects", _likelier(names))
    return None


def _distinct(column: Column) -> set[str]:
    """The values that rows really have. A header that was filtered out has left its own."""
    return set(column.values.take(np.unique(column.codes)).drop_null().to_pylist())


def _are_alike_ids(names: Names) -> bool:
    """Both ends may have long numbers for names, or be days."""
    return all(are_dates(sorted(names[role])[:SAMPLE_ROWS]) for role in ("subject", "object"))


def _likelier(names: Names, time: str = "time") -> dict[str, str]:
    """Take for the relation the column that shares the fewest names, and then has the fewest."""
    others = [role for role in names if role != time]
    reading = {"time": time} if time in names else {}
    if len(others) == 3:

        def likeness_to_an_end(role: str) -> tuple[bool, int]:
            rest = set().union(*(names[other] for other in others if other != role))
            return 2 * len(names[role] & rest) >= len(names[role]), len(names[role])

        reading["relation"] = min(others, key=likeness_to_an_end)
        others.remove(reading["relation"])
    reading |= dict(zip(("subject", "object"), others, strict=False))
    return {role: reading[role] for role in ROLES if role in reading}
