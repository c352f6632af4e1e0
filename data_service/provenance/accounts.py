"""Every row that is read has one outcome: it is kept as a fact, or dropped for a reason."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from cluster.common.records import Record
from data_service.readers.feeds.codebooks import root_of
from data_service.store.manifest import StoreManifest

KEPT, REPEAT, REVISED, RETRACTED = "kept", "repeat", "revised", "retracted"

RowOutcomes = Counter[tuple[str, str]]
"""Numbers of rows by CAMEO root and outcome."""
NO_ROOT = ""  # Stands for the root of a relation that is not CAMEO's.


class RowCounts(Record):
    """An account of rows, in which `rows_read` is `facts` plus all that were `dropped`."""

    rows_read: int
    facts: int
    dropped: dict[str, int]
    """By reason."""


def counts_of(outcomes: Mapping[tuple[str, str], int]) -> RowCounts:
    """Add up the outcomes of all CAMEO roots."""
    totals: Counter[str] = Counter()
    for (_, outcome), count in outcomes.items():
        totals[outcome] += count
    dropped = {
        outcome: count for outcome, count in sorted(totals.items()) if outcome != KEPT and count
    }
    return RowCounts(rows_read=totals.total(), facts=totals[KEPT], dropped=dropped)


def before_merging(by_table: Iterable[RowOutcomes]) -> RowOutcomes:
    """Add up what parsing found, counting the rows that it kept as repeats.

    Merging counts only the rows that are new or revised, and `reclassify` then moves those.
    """
    outcomes: RowOutcomes = Counter()
    for table in by_table:
        for (root, outcome), count in table.items():
            outcomes[root, REPEAT if outcome == KEPT else outcome] += count
    return outcomes


def reclassify(outcomes: RowOutcomes, root: str, outcome: str, count: int) -> None:
    """Give their true outcome to `count` rows that were counted as repeats."""
    outcomes[root, REPEAT] -= count
    outcomes[root, outcome] += count


def count_roots(counts_by_relation: np.ndarray, relations: list[str]) -> Counter[str]:
    by_root: Counter[str] = Counter()
    for relation in np.flatnonzero(counts_by_relation).tolist():
        by_root[root_of(relations[relation])] += int(counts_by_relation[relation])
    return by_root


def after_correction(
    outcomes: RowOutcomes, lost: Counter[str], reason: str, withdrawn: RowOutcomes
) -> RowOutcomes:
    """Count the facts that are `lost`, by root, as dropped. Then forget the `withdrawn` rows."""
    outcomes = outcomes.copy()
    for root, count in lost.items():
        # A benchmark's facts are counted without a root, whatever their relations are called.
        with_root = min(count, outcomes[root, KEPT])
        for counted_under, share in ((root, with_root), (NO_ROOT, count - with_root)):
            outcomes[counted_under, KEPT] -= share
            outcomes[counted_under, reason] += share
    outcomes.subtract(withdrawn)
    for (root, outcome), count in list(outcomes.items()):
        if outcome == REPEAT and count < 0:  # So many of those rows had been retracted before.
            reclassify(outcomes, root, RETRACTED, count)
    return +outcomes


def outcomes_in(manifest: StoreManifest) -> RowOutcomes:
    counts = manifest.counts
    # A store that was made from a benchmark has only the totals.
    return from_nested(manifest.fates or {NO_ROOT: {KEPT: counts.facts, **counts.dropped}})


def with_outcomes(manifest: StoreManifest, outcomes: RowOutcomes) -> StoreManifest:
    counts = manifest.counts.replace(**counts_of(outcomes).as_json())
    return manifest.replace(fates=nested(outcomes), counts=counts)


def nested(outcomes: RowOutcomes) -> dict[str, dict[str, int]]:
    """As JSON can hold them: by root, and then by outcome."""
    by_root: dict[str, dict[str, int]] = {}
    for (root, outcome), count in sorted((+outcomes).items()):
        by_root.setdefault(root, {})[outcome] = count
    return by_root


def from_nested(by_root: Mapping[str, Mapping[str, int]]) -> RowOutcomes:
    return Counter(
        {
            (root, outcome): count
            for root, some in by_root.items()
            for outcome, count in some.items()
        }
    )
