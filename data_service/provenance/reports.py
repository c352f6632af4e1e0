"""Reports: which source has stated a fact, how often, and with which link. See docs/formats.md.

A fact is in the store for as long as it has a report. Those of a snapshot have the time 0.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from cluster.storage.folder import Folder
from data_service.core.facts import COLUMNS, Facts, row_keys, time_keys
from data_service.store.parquet import facts_table, read_parquet, to_facts

UNTRACED = -1
"""Stands for whichever sources stated a fact before the store began to record them."""


def reports_table(
    facts: Facts,
    sources: np.ndarray | int,
    counts: np.ndarray | int = 1,
    links: pa.Array | pa.ChunkedArray | None = None,
) -> pa.Table:
    table = facts_table("events", facts)
    for name, values in (("source", sources), ("count", counts)):
        table = table.append_column(name, pa.array(np.full(len(facts), values, np.int32)))
    return table.append_column("link", pa.nulls(len(facts), "str") if links is None else links)


def no_reports() -> pa.Table:
    return reports_table(np.zeros((0, len(COLUMNS["events"]))), UNTRACED)


def read_reports(folder: Folder, files: Sequence[str]) -> pa.Table:
    return pa.concat_tables([no_reports(), *(read_parquet(folder, file) for file in files)])


def facts_of(reports: pa.Table) -> Facts:
    """The fact of each row."""
    return to_facts(reports.select(COLUMNS["events"]))


def distinct(facts: Facts) -> Facts:
    """The facts without repeats, in the store's order."""
    return facts[np.unique(time_keys(facts), return_index=True)[1]]


def tally(reports: pa.Table) -> pa.Table:
    """Join the rows of one fact and source, with the first one's link, in the store's order."""
    if not len(reports):
        return reports
    keys, sources = time_keys(facts_of(reports)), reports["source"].to_numpy()
    order = np.lexsort((sources, keys))
    is_next = (np.diff(keys[order]) != 0) | (np.diff(sources[order]) != 0)
    starts = np.flatnonzero(np.append(True, is_next))
    counts = np.add.reduceat(reports["count"].to_numpy()[order], starts)
    return _with_counts(reports.take(order[starts]), counts)


def compare(arrived: pa.Table, earlier: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Compare the tallied reports of changed files with those of their earlier versions.

    Return what they report beyond those, so that a file that has grown counts once, and the
    earlier reports that they lack.
    """
    earlier = tally(earlier)
    both = pa.concat_tables([arrived, earlier]).select([*COLUMNS["events"], "source"])
    _, pairs = np.unique(row_keys(to_facts(both)), return_inverse=True)
    of_arrived, of_earlier = np.split(pairs, [len(arrived)])
    counted = np.bincount(of_earlier, earlier["count"].to_numpy(), minlength=len(both))
    excess = arrived["count"].to_numpy() - counted[of_arrived]
    lacking = earlier.filter(~np.isin(of_earlier, of_arrived))
    return _with_counts(arrived, excess).filter(excess > 0), lacking


def _with_counts(reports: pa.Table, counts: np.ndarray) -> pa.Table:
    position = reports.column_names.index("count")
    return reports.set_column(position, "count", pa.array(counts.astype(np.int32)))
