"""Facts as rows of integers, and what is computed from those rows alone."""

from typing import Any, Literal

import numpy as np
import xxhash
from numpy.typing import NDArray

Kind = Literal["events", "snapshots"]
Facts = NDArray[Any]
"""One row of integers for each fact, with the COLUMNS of events or of snapshots."""

SUBJECT, RELATION, OBJECT, TIME = range(4)
COLUMNS: dict[Kind, tuple[str, ...]] = {
    "events": ("subject", "relation", "object", "time"),
    "snapshots": ("subject", "relation", "object", "snapshot", "role"),
}
SPLITS = ("train", "valid", "test")


def with_inverses(facts: Facts) -> Facts:
    """Return every fact in both directions: (s, 2r, o, ...) and then (o, 2r + 1, s, ...).

    Interleaving the directed relations keeps their ids fixed when relations are added.
    """
    directed = np.repeat(facts, 2, axis=0)
    directed[:, RELATION] *= 2
    directed[1::2, RELATION] += 1
    directed[1::2, SUBJECT] = facts[:, OBJECT]
    directed[1::2, OBJECT] = facts[:, SUBJECT]
    return directed


def narrow_to_int32(facts: Facts) -> Facts:
    """Convert facts to 32 bits if they fit, which halves the memory that a large store takes."""
    largest = np.abs([facts.min(initial=0), facts.max(initial=0)]).max()
    # One bit is spare, so that doubling an id or subtracting two times cannot overflow.
    return facts.astype(np.int32, copy=False) if largest < 2**30 else facts


def row_keys(rows: Facts) -> NDArray[np.int64]:
    """Return one integer for each row, such that the integers compare as the rows do.

    Keys are much faster to sort than rows. Those of two calls cannot be compared.
    """
    if not len(rows):
        return np.zeros(0, np.int64)
    columns = [column - column.min() for column in rows.T]
    try:
        return np.ravel_multi_index(columns, [column.max() + 1 for column in columns])
    except ValueError:  # The columns need more than 63 bits, so rank the rows instead.
        return np.unique(rows, axis=0, return_inverse=True)[1]


def time_keys(events: Facts) -> NDArray[np.int64]:
    """Return keys that sort events as a store gives them: by time, subject, relation, object."""
    return row_keys(events[:, [TIME, SUBJECT, RELATION, OBJECT]])


def row_hashes(*columns: NDArray[Any]) -> NDArray[np.uint64]:
    """Hash each row to 64 bits. Stores keep such hashes, so this function must never change."""
    bits = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        bits = (bits + column.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ bits >> 32) * np.uint64(0xD6E8FEB86659FD93)
        bits ^= bits >> 32
    return bits


def name_hashes(names: list[str]) -> NDArray[np.uint64]:
    return np.array([xxhash.xxh3_64_intdigest(name.encode()) for name in names], np.uint64)


def hashes_by_name(facts: Facts, entities: list[str], relations: list[str]) -> NDArray[np.int64]:
    """Hash each fact's triple of names, which is the same under any ids."""
    of_entity, of_relation = name_hashes(entities), name_hashes(relations)
    subjects, objects = of_entity[facts[:, SUBJECT]], of_entity[facts[:, OBJECT]]
    return row_hashes(subjects, of_relation[facts[:, RELATION]], objects).view(np.int64)


def checksum(facts: Facts) -> int:
    """Hash a set of facts in any order. The checksums of disjoint sets add up, modulo 2⁶⁴."""
    return int(row_hashes(*facts.T).sum())


def in_order(events: Facts) -> Facts:
    """Return the events sorted by time, subject, relation and object, as a store gives them."""
    return events[time_keys(events).argsort()]


def are_among(rows: Facts, others: Facts) -> NDArray[np.bool_]:
    """Mark the rows that also occur in `others`."""
    keys = row_keys(np.concatenate([rows, others]))
    return np.isin(keys[: len(rows)], keys[len(rows) :])


def no_events() -> Facts:
    return np.zeros((0, len(COLUMNS["events"])), np.int64)
