"""Parsed rows in the order of their files, with names numbered within the block."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cluster.runtime.tasks import Output
from data_service.core.clock import Times
from data_service.readers.syntax.layout import Feed

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Piece:
    """Rows of one file. `rows` has subject, relation and object as positions in the names."""

    table: str
    """Which table of which file they are from."""
    rows: pa.Table
    entities: pa.Array
    relations: pa.Array


@dataclass(frozen=True)
class BlockSummary:
    """What the driver knows of a block."""

    feed: Feed
    entities: pa.Array
    """The names that the rows use, in order of first use."""
    relations: pa.Array
    times: Times
    """The distinct ones, ascending."""
    counts: NDArray[np.int64]
    """Of the rows at each of `times`."""
    tables: list[tuple[str, int]]
    """Whose rows they are, in order, and how many each."""
    has_keys: bool

    def rows_of(self, tables: set[str]) -> Rows:
        sizes = [size for _, size in self.tables]
        return np.flatnonzero(np.repeat([table in tables for table, _ in self.tables], sizes))


Block = Output[BlockSummary]


def make_block(feed: Feed, pieces: list[Piece]) -> tuple[BlockSummary, pa.Table]:
    rows = pa.concat_tables(piece.rows for piece in pieces)
    ends = [np.column_stack([p.rows["subject"], p.rows["object"]]).ravel() for p in pieces]
    ends_anew, entities = _renumbered(ends, [piece.entities for piece in pieces])
    kinds = [piece.rows["relation"].to_numpy() for piece in pieces]
    relation, relations = _renumbered(kinds, [piece.relations for piece in pieces])
    columns = {"subject": ends_anew[::2], "relation": relation, "object": ends_anew[1::2]}
    columns |= {name: rows[name] for name in rows.column_names if name not in columns}
    times, counts = np.unique(rows["time"], return_counts=True)
    tables = [(piece.table, len(piece.rows)) for piece in pieces]
    summary = BlockSummary(feed, entities, relations, times, counts, tables, "key" in columns)
    return summary, pa.table(columns)


def without_rows(task: tuple[Block, Rows]) -> Iterator[tuple[BlockSummary, pa.Table]]:
    """A block without some rows, and without the names that only those used."""
    block, dropped = task
    rows, old = block.rows(), block.summary
    kept = np.ones(len(rows), bool)
    kept[dropped] = False
    summary, rows = make_block(
        old.feed, [Piece("", rows.filter(kept), old.entities, old.relations)]
    )
    yield replace(summary, tables=[]), rows


def rows_between(block: Block, first: int, last: int) -> tuple[Rows, pa.Table]:
    """The positions of the rows from time `first` to time `last`, and those rows."""
    rows = block.rows()
    times = rows["time"].to_numpy()
    positions = np.flatnonzero((times >= first) & (times <= last))
    return positions, rows.take(positions)


def touches(block: Block, first: int, last: int) -> bool:
    start, stop = np.searchsorted(block.summary.times, [first, last + 1])
    return bool(stop > start)


def _renumbered(codes: list[np.ndarray], names: list[pa.Array]) -> tuple[np.ndarray, pa.Array]:
    """Several numberings as one, in order of first use."""
    merged = pc.dictionary_encode(pa.concat_arrays(names), null_encoding="encode")
    maps = np.split(merged.indices.to_numpy(), np.cumsum([len(some) for some in names])[:-1])
    joined = np.concatenate([map_[some] for map_, some in zip(maps, codes, strict=True)])
    by_use = pa.array(joined).dictionary_encode()
    return by_use.indices.to_numpy(), merged.dictionary.take(by_use.dictionary)
