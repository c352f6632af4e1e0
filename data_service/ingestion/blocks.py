"""Blocks carry parsed rows between the stages of an ingest, in the order of their files.

A block numbers its names for itself, because parsing tasks cannot know the store's next ids. Its
rows stay with the workers, and the driver gets only its summary.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cluster.runtime.tasks import Output
from data_service.core.clock import Times
from data_service.readers.syntax.layout import Feed

Positions = NDArray[np.int64]
"""Row numbers within a block."""


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of one table."""

    table: str
    """The name of the table's report."""
    feed: Feed
    rows: pa.Table
    """`subject`, `relation` and `object` as positions in the names below, `time`, and
    perhaps `key` or `link`."""
    entities: pa.Array
    relations: pa.Array

    def can_follow(self, other: "Piece") -> bool:
        """Tell whether the two pieces may share a block."""
        return self.feed == other.feed and self.rows.schema == other.rows.schema


@dataclass(frozen=True)
class BlockSummary:
    """What the driver knows of a block."""

    feed: Feed
    entities: pa.Array
    """The names that the rows use, in order of first use."""
    relations: pa.Array
    times: Times
    """The distinct times, ascending."""
    counts: NDArray[np.int64]
    """The number of rows at each of `times`."""
    tables: list[tuple[str, int]]
    """The table that each run of rows came from, and the length of the run."""
    has_keys: bool
    """Whether the rows have the `key` by which an event's revisions are recognised."""

    def tables_at(self, positions: Positions) -> Positions:
        """Return, for each of these rows, the index of its run in `tables`."""
        ends = np.cumsum([length for _, length in self.tables])
        return np.searchsorted(ends, positions, side="right")

    def rows_of(self, tables: set[str]) -> Positions:
        is_wanted = [table in tables for table, _ in self.tables]
        lengths = [length for _, length in self.tables]
        return np.flatnonzero(np.repeat(is_wanted, lengths))


Block = Output[BlockSummary]


def make_block(pieces: list[Piece]) -> tuple[BlockSummary, pa.Table]:
    """Join pieces under one numbering of their names."""
    # Subjects and objects alternate, so that names are numbered in the order that a file has them.
    endpoints, entities = _renumber(
        [
            np.column_stack([piece.rows["subject"], piece.rows["object"]]).ravel()
            for piece in pieces
        ],
        [piece.entities for piece in pieces],
    )
    relation_codes, relations = _renumber(
        [piece.rows["relation"].to_numpy() for piece in pieces],
        [piece.relations for piece in pieces],
    )
    rows = pa.concat_tables(piece.rows for piece in pieces).combine_chunks()
    columns = {name: rows[name] for name in rows.column_names}
    columns |= {"subject": endpoints[0::2], "relation": relation_codes, "object": endpoints[1::2]}
    times, counts = np.unique(rows["time"], return_counts=True)
    summary = BlockSummary(
        feed=pieces[0].feed,
        entities=entities,
        relations=relations,
        times=times,
        counts=counts,
        tables=[(piece.table, len(piece.rows)) for piece in pieces],
        has_keys="key" in columns,
    )
    return summary, pa.table(columns)


def without_rows(task: tuple[Block, Positions]) -> Iterator[tuple[BlockSummary, pa.Table]]:
    """Drop rows from a block, and the names that only they used, so that those get no ids."""
    block, dropped = task
    old_summary, old_rows = block.summary, block.rows()
    is_kept = np.ones(len(old_rows), bool)
    is_kept[dropped] = False
    piece = Piece(
        "", old_summary.feed, old_rows.filter(is_kept), old_summary.entities, old_summary.relations
    )
    summary, rows = make_block([piece])
    names = [table for table, _ in old_summary.tables]
    lengths = np.bincount(old_summary.tables_at(np.flatnonzero(is_kept)), minlength=len(names))
    yield replace(summary, tables=list(zip(names, lengths.tolist(), strict=True))), rows


def rows_between(block: Block, first: int, last: int) -> tuple[Positions, pa.Table]:
    """Return the positions of the rows from time `first` to time `last`, and those rows."""
    rows = block.rows()
    times = rows["time"].to_numpy()
    positions = np.flatnonzero((times >= first) & (times <= last))
    return positions, rows.take(positions)


def has_rows_between(block: Block, first: int, last: int) -> bool:
    """Answer from the block's summary, without fetching its rows."""
    start, stop = np.searchsorted(block.summary.times, [first, last + 1])
    return bool(stop > start)


def _renumber(codes: list[np.ndarray], names: list[pa.Array]) -> tuple[np.ndarray, pa.Array]:
    """Merge several numberings of names into one, which is in order of first use."""
    distinct = pc.dictionary_encode(pa.concat_arrays(names), null_encoding="encode")
    ends = np.cumsum([len(piece_names) for piece_names in names])
    lookups = np.split(distinct.indices.to_numpy(), ends[:-1])
    joined = np.concatenate([lookup[old] for lookup, old in zip(lookups, codes, strict=True)])
    by_first_use = pa.array(joined).dictionary_encode()
    return by_first_use.indices.to_numpy(), distinct.dictionary.take(by_first_use.dictionary)
