"""Which of the parsed tables are new to a store, and which earlier versions they replace."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cluster.common.errors import InputError
from data_service.ingestion.parsing.report import Report
from data_service.provenance.accounts import KEPT, RowOutcomes, nested, reclassify
from data_service.provenance.ledger import Entry, Ledger, require_traced
from data_service.provenance.reports import compare, no_reports
from data_service.readers.feeds.options import FileOptions
from data_service.store.manifest import StoreManifest


@dataclass(frozen=True)
class Sources:
    """The numbers under which new tables report their facts."""

    numbers: dict[str, int]
    """By the table's name."""
    changed: dict[int, tuple[int, int]]
    """For a source that the store has a version of, the last one's first and last time."""

    @classmethod
    def of(cls, ledger: Ledger, names: list[str], reuse: bool) -> "Sources":
        """With `reuse`, a file whose name is known continues its earlier versions."""
        numbers, changed, next_number = {}, {}, ledger.next_number
        earlier = ledger.by("source", names if reuse else ())
        for name in dict.fromkeys(names):
            last = earlier[name][-1] if name in earlier else None
            if last and last.number is not None:
                numbers[name], changed[last.number] = last.number, last.times
            else:
                numbers[name], next_number = next_number, next_number + 1
        return cls(numbers, changed)

    def beyond_earlier_versions(
        self, arrived: pa.Table, stored: Iterable[pa.Table]
    ) -> tuple[pa.Table, Counter[int]]:
        """Return what the files report anew, and how many facts each changed one has lost."""
        own = [table.filter(np.isin(table["source"], list(self.changed))) for table in stored]
        added, lacking = compare(arrived, pa.concat_tables([no_reports(), *own]))
        sources, times = lacking["source"].to_numpy(), lacking["time"].to_numpy()
        lost: Counter[int] = Counter()
        for number, (first, last) in self.changed.items():
            lost[number] = int(((sources == number) & (times >= first) & (times <= last)).sum())
        return added, +lost


@dataclass(frozen=True)
class Appended:
    """The facts of the next version, written but not yet accounted for."""

    manifest: StoreManifest
    by_table: dict[str, RowOutcomes]
    """Rows that became facts are still counted as repeats here."""
    new_facts: Counter[str]
    """By CAMEO root."""
    lost: Counter[int]
    """How many facts each changed source no longer states, by its number."""

    def outcomes(self) -> RowOutcomes:
        outcomes: RowOutcomes = Counter()
        for of_table in self.by_table.values():
            outcomes.update(of_table)
        for root, count in self.new_facts.items():
            reclassify(outcomes, root, KEPT, count)
        return outcomes


def holds_reading(entry: Entry, reading: FileOptions) -> bool:
    """Whether the entry has all the rows that these options would take from the same text."""
    return not (reading.keep_far_dates and entry.far_dates)


def unknown(ledger: Ledger, reports: list[Report], reading: FileOptions) -> list[Report]:
    """Select the tables whose content is neither in the store nor earlier in `reports`."""
    known = ledger.by("digest", (report.digest for report in reports))
    new: dict[str, Report] = {}
    for report in reports:
        entries = known.get(report.digest, [])
        if reading.date_order and any(_has_other_dates(entry, report) for entry in entries):
            raise InputError(
                f"{report.name} was ingested with other dates than --date-order "
                f"{reading.date_order} gives. Add --replace to withdraw those, and read it again."
            )
        if not any(holds_reading(entry, reading) for entry in entries):
            new.setdefault(report.digest, report)
    return list(new.values())


def require_same_standing(ledger: Ledger, reports: list[Report], replaces: bool) -> None:
    """Refuse a table that would lose its facts by being skipped, or its split by coming alone."""
    earlier = ledger.by("source", (report.name for report in reports))
    for report in (report for report in reports if report.name in earlier):
        last = earlier[report.name][-1]
        if report.skipped and replaces:
            raise InputError(
                f"{report.name} cannot replace its earlier version: it is {report.skipped}"
            )
        if last.split and not (report.split or report.skipped) and last.digest != report.digest:
            raise InputError(
                f"{report.name} is the {last.split} split of a data set. Ingest all its splits."
            )


def replaced_by(ledger: Ledger, reports: list[Report], reading: FileOptions) -> list[Entry]:
    """Find the entries of these tables' files, and of copies that were read as other dates."""
    files, by_digest = {r.file for r in reports}, {r.digest: r for r in reports}

    def is_replaced(entry: Entry) -> bool:
        same_text = by_digest.get(entry.digest)
        if same_text and entry.number is None:  # It cannot be withdrawn, and need not be.
            return False
        is_misread = same_text and reading.date_order and _has_other_dates(entry, same_text)
        return entry.is_in(files) or bool(is_misread)

    entries = ledger.entries()
    chosen = [entry for entry in entries if is_replaced(entry)]
    require_traced(chosen)
    numbers = {entry.number for entry in chosen}
    return [entry for entry in entries if entry.number in numbers]


def entry_of(report: Report, number: int, outcomes: RowOutcomes, reading: FileOptions) -> Entry:
    times = report.times.times.tolist() or [None]
    return Entry(
        source=report.name,
        digest=report.digest,
        stamp=report.stamp,
        feed=report.feed,
        rows=report.rows.total(),
        malformed=report.malformed,
        side_file=report.side_file,
        number=number,
        first=times[0],
        last=times[-1],
        covered_until=report.covered_until,
        far_dates=report.far_dates,
        date_order=reading.date_order,
        dates_digest=report.dates_digest,
        outcomes=json.dumps(nested(outcomes), separators=(",", ":")),
        covers=report.covers.tolist(),
        split=report.split,
    )


def _has_other_dates(entry: Entry, report: Report) -> bool:
    return entry.dates_digest not in (None, report.dates_digest)
