"""The second stage, for ICEWS and ACLED, which reissue events. The first version is kept.

A later correction is knowledge from the future, and ids and facts never change. An issue is one
appearance of an event in a file. Its `key` identifies the event, and its `version` is a hash of
its subject, relation and object. ACLED may also change an event's date. That is seen as long as
both dates lie in one part of the store.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cluster.storage.versions import Versions
from data_service.core.facts import COLUMNS, hashes_by_name, row_keys
from data_service.ingestion.blocks import Block, Positions, has_rows_between, rows_between
from data_service.ingestion.events.spans import Span, SpanFiles
from data_service.readers.feeds.codebooks import root_of
from data_service.readers.syntax.columns import Mask
from data_service.store.parquet import to_facts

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
    counts: Counter[tuple[str, str]]
    """By table and root. Each revised version counts once. A second row of it is a repeat."""
    files: list[str]
    """The part's `issues` files, which hold every version that it has seen."""


def find_revisions(
    versions: Versions, blocks: list[Block], ignored: dict[int, Positions], span: Span
) -> Iterator[tuple[Revisions, None]]:
    """Compare the blocks' issues in `span`, but for the `ignored` rows, with all earlier ones."""
    old = SpanFiles(versions, span, "issues", span.old.issues)
    new = _new_issues(blocks, ignored, span)
    is_revised, is_unseen = _compare(old.tables(), new)

    revised = new[is_revised]
    rows_by_block = {
        number: revised[revised[:, BLOCK] == number, POSITION]
        for number in np.unique(revised[:, BLOCK]).tolist()
    }
    counts = _count(blocks, new[is_revised & is_unseen])
    unseen = pa.table({name: new[is_unseen, column] for name, column in STORED_COLUMNS.items()})
    yield Revisions(rows_by_block, counts, old.add(unseen)), None


def _new_issues(blocks: list[Block], ignored: dict[int, Positions], span: Span) -> Issues:
    found = [np.zeros((0, len(ISSUE_COLUMNS)), np.int64)]
    for number, block in enumerate(blocks):
        if not (block.summary.has_keys and has_rows_between(block, span.first, span.last)):
            continue
        positions, rows = rows_between(block, span.first, span.last)
        facts, keys = to_facts(rows.select(COLUMNS["events"])), rows["key"].to_numpy()
        _, relations, _, times = facts.T
        # Names are hashed rather than ids, because a name that only a revision uses gets no id.
        names = block.summary.entities.to_pylist(), block.summary.relations.to_pylist()
        hashes, numbers = hashes_by_name(facts, *names), np.full(len(rows), number)
        issues = np.column_stack([keys, hashes, times, numbers, positions, relations])
        is_ignored = np.isin(positions, ignored.get(number, []))
        found.append(issues[(keys != NO_KEY) & ~is_ignored])
    return np.concatenate(found)


def _compare(old: list[pa.Table], new: Issues) -> tuple[Mask, Mask]:
    """Tell which new issues differ from their event's first version, and which from all before."""
    stored = [np.column_stack(table.columns) for table in old]
    issues = np.concatenate([*stored, new[:, : len(STORED_COLUMNS)]])
    _, first_issues, events = np.unique(issues[:, KEY], return_index=True, return_inverse=True)
    contents = issues[:, [VERSION, TIME]]
    is_revised = (contents != contents[first_issues[events]]).any(1)

    # Ranks, unlike the 64-bit hashes themselves, are small enough to share one integer key.
    _, version_ranks = np.unique(issues[:, VERSION], return_inverse=True)
    pairs = row_keys(np.column_stack([events, version_ranks, issues[:, TIME]]))
    _, first_of_each_version = np.unique(pairs, return_index=True)
    is_unseen = np.zeros(len(issues), bool)
    is_unseen[first_of_each_version] = True

    old_count = len(issues) - len(new)
    return is_revised[old_count:], is_unseen[old_count:]


def _count(blocks: list[Block], issues: Issues) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    for number in np.unique(issues[:, BLOCK]).tolist():
        summary, own = blocks[number].summary, issues[issues[:, BLOCK] == number]
        roots = [root_of(name) for name in summary.relations.to_pylist()]
        runs = summary.tables_at(own[:, POSITION]).tolist()
        for run, relation in zip(runs, own[:, RELATION].tolist(), strict=True):
            counts[summary.tables[run][0], roots[relation]] += 1
    return counts
