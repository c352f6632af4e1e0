"""Facts as rows of integers, and what is computed from those rows alone."""

from typing import Any, Literal

import numpy as np
import xxhash
from numpy.typing import NDArray

Kind = Literal["events", "snapshots"]
Facts = NDArray[Any]
"""One row of integers for each fact, with the columns of its kind."""

SUBJECT, RELATION, OBJECT, TIME = range(4)
COLUMNS: dict[Kind, tuple[str, ...]] = {
    "events": ("subject", "relation", "object", "time"),
    "snapshots": ("subject", "relation", "object", "snapshot", "role"),
}
SPLITS = ("train", "valid", "test")


def with_inverses(facts: Facts) -> Facts:
    """Every fact in both directions: (s, 2r, o, ...) and then (o, 2r + 1, s, ...).

    Interleaving the directed relations keeps their ids fixed when relations are added.
    """
    directed = np.repeat(facts, 2, axis=0)
    directed[:, RELATION] *= 2
    directed[1::2, RELATION] += 1
    directed[1::2, SUBJECT], directed[1::2, OBJECT] = facts[:, OBJECT], facts[:, SUBJECT]
    return directed


def narrow_to_int32(facts: Facts) -> Facts:
    """In 32 bits if they fit, which halves what a large store takes."""
    fits = np.abs([facts.min(initial=0), facts.max(initial=0)]).max() < 2**30
    return facts.astype(np.int32, copy=False) if fits else facts


def row_keys(rows: Facts) -> NDArray[np.int64]:
    """One integer for each row: equal for equal rows, and in their order."""
    if not len(rows):
        return np.zeros(0, np.int64)
    columns = [column - column.min() for column in rows.T]
    try:
        return np.ravel_multi_index(columns, [column.max() + 1 for column in columns])
    except ValueError:  # They need more than 63 bits.
        return np.unique(rows, axis=0, return_inverse=True)[1]


def time_keys(events: Facts) -> NDArray[np.int64]:
    """Keys for the order that a store's events are read in."""
    return row_keys(events[:, [TIME, SUBJECT, RELATION, OBJECT]])


def row_hashes(*columns: NDArray[Any]) -> NDArray[np.uint64]:
    """A 64-bit hash of each row. Stores keep such hashes, so it must never change."""
    bits = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        bits = (bits + column.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ bits >> 32) * np.uint64(0xD6E8FEB86659FD93)
        bits ^= bits >> 32
    return bits


def name_hashes(names: list[str]) -> NDArray[np.uint64]:
    return np.array([xxhash.xxh3_64_intdigest(name.encode()) for name in names], np.uint64)


def checksum(facts: Facts) -> int:
    """Of a set of facts: the checksums of disjoint sets add up, modulo 2⁶⁴."""
    return int(row_hashes(*facts.T).sum())
