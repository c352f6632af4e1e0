"""ICEWS reissues events with other names. The first version that a store gets is the one it keeps.

A later correction is knowledge from the future, and ids and facts never change.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cluster.storage.versions import Versions
from data_service.core.facts import name_hashes, row_hashes, row_keys
from data_service.ingestion.blocks import Block, Rows, rows_between, touches
from data_service.ingestion.spans import Span
from data_service.readers.feeds.codebooks import root_of

COLUMNS = ("key", "version", "time")


@dataclass(frozen=True)
class Revisions:
    rows: dict[int, Rows]
    """Those that are not their event's first version, by the number of their block."""
    by_root: Counter[str]
    """Of the versions that are new. The same one again is a repeat."""
    files: list[str]
    """Of every version that the part has seen."""


def find_revisions(
    versions: Versions, blocks: list[Block], passed_over: dict[int, Rows], span: Span
) -> Iterator[tuple[Revisions, None]]:
    old = span.old_tables(versions, span.old.issues)
    found = [np.zeros((0, 6), np.int64)]  # COLUMNS, and the block, row and relation.
    for number, block in enumerate(blocks):
        if block.summary.has_keys and touches(block, span.first, span.last):
            positions, rows = rows_between(block, span.first, span.last)
            names = block.summary.entities, block.summary.relations
            entities, relations = (name_hashes(some.to_pylist()) for some in names)
            subject, relation, target, time, key = (column.to_numpy() for column in rows.columns)
            version = row_hashes(entities[subject], relations[relation], entities[target]).view(
                np.int64
            )
            new = np.column_stack([key, version, time, key * 0 + number, positions, relation])
            found.append(new[(key != 0) & ~np.isin(positions, passed_over.get(number, []))])
    new = np.concatenate(found)
    issues = np.concatenate([*(np.column_stack(table.columns) for table in old), new[:, :3]])
    known = len(issues) - len(new)

    _, first, event = np.unique(issues[:, 0], return_index=True, return_inverse=True)
    is_later = (issues[:, 1] != issues[first[event], 1])[known:]
    variant = np.unique(issues[:, 1], return_inverse=True)[1]
    is_unseen = np.zeros(len(issues), bool)
    is_unseen[np.unique(row_keys(np.column_stack([event, variant])), return_index=True)[1]] = True
    is_unseen = is_unseen[known:]

    by_root: Counter[str] = Counter()
    pairs, sizes = np.unique(new[is_later & is_unseen][:, [3, 5]], axis=0, return_counts=True)
    for (number, relation), size in zip(pairs.tolist(), sizes.tolist(), strict=True):
        by_root[root_of(blocks[number].summary.relations[relation].as_py())] += size
    later = new[is_later]
    rows_of = {
        number: later[later[:, 3] == number, 4] for number in np.unique(later[:, 3]).tolist()
    }
    unseen = pa.table(dict(zip(COLUMNS, new[is_unseen].T, strict=False)))
    yield (
        Revisions(rows_of, by_root, span.add(versions, "issues", span.old.issues, old, unseen)),
        None,
    )
