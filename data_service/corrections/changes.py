"""The kinds of correction, each as what it does to reports and to the ledger."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from data_service.core.facts import OBJECT, SUBJECT, TIME, Facts, are_among
from data_service.provenance.accounts import REPEAT, RETRACTED
from data_service.provenance.coverage import as_stretches, within
from data_service.provenance.ledger import Entry
from data_service.provenance.reports import facts_of, reports_table, tally
from data_service.store.manifest import EARLIEST, LATEST, StoreManifest


class Correction:
    """The base class, which changes nothing."""

    first: int = EARLIEST
    """It changes no report before this time, or after `last`."""
    last: int = LATEST
    reason: str = RETRACTED
    """What the facts that it removes are counted as."""

    def reports(self, reports: pa.Table) -> pa.Table:
        return reports

    def entities(self, ids: np.ndarray) -> np.ndarray:
        """Return the ids that stand for these entities afterwards."""
        return ids

    def entry(self, entry: Entry) -> Entry | None:
        """Return what becomes of an entry of the ledger. None withdraws it."""
        return entry

    def manifest(self, manifest: StoreManifest) -> StoreManifest:
        return manifest

    def renamed(self, facts: Facts) -> Facts:
        facts = facts.copy()
        facts[:, [SUBJECT, OBJECT]] = self.entities(facts[:, [SUBJECT, OBJECT]])
        return facts


class WithdrawSources(Correction):
    """As if these tables had never been ingested. Give the entries of all their versions."""

    reason = REPEAT  # Their rows leave the accounts altogether.

    def __init__(self, entries: Collection[Entry]) -> None:
        self._numbers = {entry.number for entry in entries if entry.number is not None}
        self._stamps = {entry.stamp for entry in entries}
        self.first = min(entry.times[0] for entry in entries)
        self.last = max(entry.times[1] for entry in entries)

    def reports(self, reports: pa.Table) -> pa.Table:
        return reports.filter(~np.isin(reports["source"], list(self._numbers)))

    def entry(self, entry: Entry) -> Entry | None:
        if entry.number in self._numbers:
            return None
        # An archive that has lost a member is no longer known without reading it.
        return replace(entry, stamp=None) if entry.stamp in self._stamps else entry


@dataclass
class RetractFacts(Correction):
    events: Facts
    triples: Facts
    """These are retracted at every time."""

    def __post_init__(self) -> None:
        if len(self.events) and not len(self.triples):
            self.first, self.last = int(self.events[:, TIME].min()), int(self.events[:, TIME].max())

    def reports(self, reports: pa.Table) -> pa.Table:
        facts = facts_of(reports)
        is_listed = are_among(facts, self.events) | are_among(facts[:, :TIME], self.triples)
        return reports.filter(~is_listed)


class RetractTimes(Correction):
    """The files stay known, but no longer cover these `seconds`, if the times are dates."""

    def __init__(self, first: int, last: int, seconds: tuple[int, int]) -> None:
        self.first, self.last = first, last
        self._start, self._end = seconds

    def reports(self, reports: pa.Table) -> pa.Table:
        times = reports["time"].to_numpy()
        return reports.filter((times < self.first) | (times > self.last))

    def entry(self, entry: Entry) -> Entry:
        if entry.covers is None:
            return entry
        covers = as_stretches(entry.covers)
        left = [*within(covers, EARLIEST, self._start), *within(covers, self._end, LATEST)]
        until = entry.covered_until
        if until is not None and self._start < until <= self._end:
            until = self._start if left else None
        return replace(entry, covers=as_stretches(left).tolist(), covered_until=until)

    def manifest(self, manifest: StoreManifest) -> StoreManifest:
        until = manifest.untraced_until
        is_cut = until is not None and self._start < until <= self._end
        return manifest.replace(untraced_until=self._start) if is_cut else manifest


@dataclass
class MergeEntities(Correction):
    new_ids: np.ndarray
    """For each entity, its own id or that of the one that it joins."""
    aliases_file: str | None
    reason = REPEAT

    def entities(self, ids: np.ndarray) -> np.ndarray:
        return self.new_ids[ids]

    def reports(self, reports: pa.Table) -> pa.Table:
        facts = facts_of(reports)
        if np.array_equal(renamed := self.renamed(facts), facts):
            return reports
        sources, counts = reports["source"].to_numpy(), reports["count"].to_numpy()
        return tally(reports_table(renamed, sources, counts, reports["link"]))

    def manifest(self, manifest: StoreManifest) -> StoreManifest:
        return manifest.replace(aliases_file=self.aliases_file)
