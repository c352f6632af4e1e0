"""The second stage, for ICEWS, which reissues events with other names. The first version is kept.

A later correction is knowledge from the future, and ids and facts never change. An issue is one
appearance of an event in a file. Its `key` identifies the event, and its `version` is a hash of
its subject, relation and object.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cluster.storage.versions import Versions
from data_service.core.facts import name_hashes, row_hashes, row_keys
from data_service.ingestion.blocks import Block, Positions, has_rows_between, rows_between
from data_service.ingestion.spans import Span
from data_service.readers.feeds.codebooks import root_of
from data_service.readers.syntax.columns import Mask

Issues = NDArray[np.int64]
"""A row for each issue. The store keeps the first three columns; the rest locate a new issue."""
KEY, VERSION, TIME, BLOCK, POSITION, RELATION = ISSUE_COLUMNS = range(6)
STORED_COLUMNS = {"key": KEY, "version": VERSION, "time": TIME}
NO_KEY = 0


@dataclass(frozen=True)
class Revisions:
    """The revisions that were found in one span."""

    rows_by_block: dict[int, Positions]
    """The rows to drop, because they differ from their event's first version."""
    counts_by_root: Counter[str]
    """Each revised version counts once. A second row of the same version is a repeat."""
    files: list[str]
    """The part's `issues` files, which hold every version that it has seen."""


def find_revisions(
    versions: Versions, blocks: list[Block], ignored: dict[int, Positions], span: Span
) -> Iterator[tuple[Revisions, None]]:
    """Compare the blocks' issues in `span`, but for the `ignored` rows, with all earlier ones."""
    old = span.read_old(versions, span.old.issues)
    new = _new_issues(blocks, ignored, span)
    is_revised, is_unseen = _compare(old, new)

    revised = new[is_revised]
    rows_by_block = {
        number: revised[revised[:, BLOCK] == number, POSITION]
        for number in np.unique(revised[:, BLOCK]).tolist()
    }
    counts_by_root = _count_by_root(blocks, new[is_revised & is_unseen])
    unseen = pa.table({name: new[is_unseen, column] for name, column in STORED_COLUMNS.items()})
    files = span.write(versions, "issues", span.old.issues, old, unseen)
    yield Revisions(rows_by_block, counts_by_root, files), None


def _new_issues(blocks: list[Block], ignored: dict[int, Positions], span: Span) -> Issues:
    found = [np.zeros((0, len(ISSUE_COLUMNS)), np.int64)]
    for number, block in enumerate(blocks):
        if not (block.summary.has_keys and has_rows_between(block, span.first, span.last)):
            continue
        positions, rows = rows_between(block, span.first, span.last)
        subjects, relations, objects, times, keys = (column.to_numpy() for column in rows.columns)
        # Names are hashed rather than ids, because a name that only a revision uses gets no id.
        entity_hashes = name_hashes(block.summary.entities.to_pylist())
        relation_hashes = name_hashes(block.summary.relations.to_pylist())
        hashes = row_hashes(
            entity_hashes[subjects], relation_hashes[relations], entity_hashes[objects]
        )
        numbers = np.full(len(rows), number)
        issues = np.column_stack(
            [keys, hashes.view(np.int64), times, numbers, positions, relations]
        )
        is_ignored = np.isin(positions, ignored.get(number, []))
        found.append(issues[(keys != NO_KEY) & ~is_ignored])
    return np.concatenate(found)


def _compare(old: list[pa.Table], new: Issues) -> tuple[Mask, Mask]:
    """Tell which new issues differ from their event's first version, and which from all before."""
    stored = [np.column_stack(table.columns) for table in old]
    issues = np.concatenate([*stored, new[:, : len(STORED_COLUMNS)]])
    _, first_issues, events = np.unique(issues[:, KEY], return_index=True, return_inverse=True)
    is_revised = issues[:, VERSION] != issues[first_issues[events], VERSION]

    # Ranks, unlike the 64-bit hashes themselves, are small enough to share one integer key.
    _, version_ranks = np.unique(issues[:, VERSION], return_inverse=True)
    pairs = row_keys(np.column_stack([events, version_ranks]))
    _, first_of_each_version = np.unique(pairs, return_index=True)
    is_unseen = np.zeros(len(issues), bool)
    is_unseen[first_of_each_version] = True

    old_count = len(issues) - len(new)
    return is_revised[old_count:], is_unseen[old_count:]


def _count_by_root(blocks: list[Block], issues: Issues) -> Counter[str]:
    by_root: Counter[str] = Counter()
    pairs, counts = np.unique(issues[:, [BLOCK, RELATION]], axis=0, return_counts=True)
    for (number, relation), count in zip(pairs.tolist(), counts.tolist(), strict=True):
        name = blocks[number].summary.relations[relation].as_py()
        by_root[root_of(name)] += count
    return by_root
