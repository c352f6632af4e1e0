"""From parsed files to the next version of a store, with its ledger and its accounts."""

from collections import Counter
from dataclasses import dataclass, field, replace

import pyarrow.compute as pc

from cluster.common.errors import InputError
from cluster.runtime.tasks import TaskRunner
from data_service.corrections.applying import corrected
from data_service.corrections.changes import WithdrawSources
from data_service.ingestion import intake
from data_service.ingestion.blocks import Block
from data_service.ingestion.events.held_out import layout_with_splits
from data_service.ingestion.events.next_version import EventAppend
from data_service.ingestion.intake import Appended, Sources
from data_service.ingestion.parsing.far_dates import FEW_ROWS
from data_service.ingestion.parsing.parser import Parser
from data_service.ingestion.parsing.report import Report, TimeFormat, rows_read
from data_service.ingestion.triples import append_snapshots
from data_service.provenance.accounts import (
    RowOutcomes,
    before_merging,
    counts_of,
    outcomes_in,
    with_outcomes,
)
from data_service.provenance.ledger import OTHER_WAYS, Entry, Ledger, with_untraced_end
from data_service.readers.feeds.options import FactOptions
from data_service.store.manifest import StoreManifest
from data_service.store.store import Store


@dataclass(frozen=True)
class Taken:
    """What one ingest has changed."""

    new: list[Report] = field(default_factory=list)
    outcomes: RowOutcomes = field(default_factory=Counter)
    replaced: list[str] = field(default_factory=list)
    """The tables whose earlier versions were withdrawn."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ParsedFiles:
    """The result of parsing. It holds no ids yet, so it can join any version of the store."""

    parser: Parser
    blocks: list[Block]
    reports: list[Report]
    run_tasks: TaskRunner

    @property
    def usable(self) -> list[Report]:
        return [report for report in self.reports if not report.skipped]

    def added_to(self, store: Store | None) -> tuple[Store, Taken]:
        """Return the next version, unpublished, or the store itself if nothing is new."""
        ledger = Ledger(store)
        new = intake.unknown(ledger, self.usable, self.parser.reading)
        if store and self.parser.reading.date_order:
            self._check_untraced_dates(store, ledger)
        if new:
            return self._append(store, ledger, new, continues=True)
        if store is None:
            folder = self.parser.versions.folder
            raise InputError(f"There are no files to ingest but those in {folder}.")
        return store, Taken()

    def replacing_in(self, store: Store | None) -> tuple[Store, Taken]:
        """Do as `added_to`, and withdraw the files' earlier versions in the same step."""
        ledger = Ledger(store)
        earlier = intake.replaced_by(ledger, self.usable, self.parser.reading)
        if not (store and earlier):
            return self.added_to(store)
        withdrawal = WithdrawSources(earlier)
        if store.kind == "events":
            # First, or a corrected ICEWS event would be dropped as a revision of the wrong one.
            changed, taken = self.added_to(corrected(store, withdrawal))
        else:  # Last, so that the facts that stay are not removed and stated again.
            new = intake.unknown(ledger.without(earlier), self.usable, self.parser.reading)
            changed, taken = self._append(store, ledger, new, False) if new else (store, Taken())
            changed = corrected(changed, withdrawal)
        if not changed.manifest.counts.facts:
            raise InputError(f"That would leave {store.folder} without facts.")
        if changed.fingerprint == store.fingerprint and _texts(Ledger(changed)) == _texts(ledger):
            return store, Taken()
        version = store.version + 1
        manifest = changed.manifest.replace(last_correction=version)
        replaced = list(dict.fromkeys(entry.source for entry in earlier))
        return Store(store.folder, version, manifest), replace(taken, replaced=replaced)

    def _append(
        self, store: Store | None, ledger: Ledger, new: list[Report], continues: bool
    ) -> tuple[Store, Taken]:
        parser, time_format = self.parser, time_format_of(store, self.usable)
        versions = store.versions if store else parser.versions
        self._check(new, time_format)
        sources = Sources.of(ledger, [report.name for report in new], continues)
        if time_format == "none":
            appended = append_snapshots(versions, store, self.blocks, new, sources)
        else:
            appended = EventAppend(versions, store, self.run_tasks).write(self.blocks, new, sources)
        entries = [
            intake.entry_of(r, sources.numbers[r.name], appended.by_table[r.name], parser.reading)
            for r in new
        ]
        manifest = _accounted(store, appended, entries).replace(
            source_files=ledger.append(versions, entries),
            choices=parser.choices.model_dump(),
            clock=parser.choices.step if time_format == "dates" else None,
            aliases_file=parser.aliases.write(versions),
            columns_by_header=self._remembered_columns(store),
        )
        changed = Store(versions.folder, store.version + 1 if store else 1, manifest)
        if changed.kind == "events" and any(report.split for report in new):
            manifest = manifest.replace(layout=layout_with_splits(changed, self.usable))
            changed = replace(changed, manifest=manifest)
        warnings = _lost_rows(ledger, sources, appended.lost) if continues else []
        return changed, Taken(new, appended.outcomes(), warnings=warnings)

    def _remembered_columns(self, store: Store | None) -> dict[str, str]:
        remembered = dict(store.manifest.columns_by_header if store else {})
        if columns := self.parser.reading.columns:
            remembered |= {r.header_key: columns for r in self.usable if r.header_key}
        return remembered

    def _check(self, new: list[Report], time_format: TimeFormat | None) -> None:
        malformed = sum(report.malformed for report in new)
        if any(report.time for report in new):  # A mistyped year does not refuse a short file.
            malformed -= min(sum(report.far_dates for report in new), FEW_ROWS)
        if malformed > self.parser.reading.max_malformed * rows_read(new):
            raise self.parser.too_many_malformed(new)
        name = new[0].name
        if time_format is None:
            dropped = counts_of(before_merging(report.rows for report in new)).dropped
            raise InputError(f"{name} holds no facts. Rows dropped: {dropped or 'none'}.")
        if time_format == "numbers" and self.parser.choices.step != FactOptions().step:
            raise InputError(f"{name} has plain numbers for time, which --step cannot divide.")

    def _check_untraced_dates(self, store: Store, ledger: Ledger) -> None:
        """An earlier release did not record a file's dates. Other ones would give new facts."""
        known = ledger.by("digest", (report.digest for report in self.usable))
        for report in self.usable:
            is_untraced = report.digest in known and known[report.digest][-1].number is None
            if is_untraced and report.time == "dates":
                sources = Sources({report.name: ledger.next_number}, {})
                trial = EventAppend(store.versions, store, self.run_tasks)
                if trial.write(self.blocks, [report], sources).new_facts.total():
                    raise InputError(
                        f"{report.name} was ingested with other dates than --date-order gives, "
                        f"by a release that did not record which facts are from it. {OTHER_WAYS}"
                    )


def time_format_of(store: Store | None, reports: list[Report]) -> TimeFormat | None:
    """Return the store's time format or, for a new store, the one that most rows have.

    Tables with time win over any without. The result is None if no table has a fact.
    """
    if store:
        if store.kind == "snapshots":
            return "none"
        return "dates" if store.clock else "numbers"
    rows: Counter[TimeFormat] = Counter()
    for report in reports:
        if report.time:
            rows[report.time] += report.rows.total()
    if not rows:
        return None
    return max(rows, key=lambda name: (name != "none", rows[name], name))


def _accounted(store: Store | None, appended: Appended, entries: list[Entry]) -> StoreManifest:
    """Add the new rows and files to the store's totals, and keep what an append does not change."""
    outcomes, files = appended.outcomes(), len(entries)
    malformed = sum(entry.malformed for entry in entries)
    manifest = appended.manifest.replace(untraced_until=None)
    if store:
        old = with_untraced_end(store.manifest)
        outcomes.update(outcomes_in(old))
        files, malformed = files + (old.files or 0), malformed + (old.malformed or 0)
        manifest = manifest.replace(
            synthetic=old.synthetic,
            untraced_until=old.untraced_until,
            last_correction=old.last_correction,
        )
    return with_outcomes(manifest, outcomes).replace(files=files, malformed=malformed)


def _lost_rows(ledger: Ledger, sources: Sources, lost: Counter[int]) -> list[str]:
    warnings = []
    for name, entries in ledger.by("source", sources.numbers).items():
        if any(entry.number is None for entry in entries):
            warnings.append(
                f"{name} has changed since an earlier release ingested it. If it has lost rows, "
                "their facts stay. `retract --facts FILE` takes them back."
            )
        elif count := lost[sources.numbers[name]]:
            warnings.append(
                f"{name} has lost rows: it no longer states {count:,} of its facts, which stay in "
                "the store. To withdraw them, ingest it again with --replace."
            )
    return warnings


def lost_tables(ledger: Ledger, reports: list[Report], new: list[Report]) -> list[str]:
    """Warn of a file that now has another known text, and of a member that an archive has lost."""
    names = {report.name for report in reports}
    latest = {name: entries[-1] for name, entries in ledger.by("source", names).items()}
    known = latest.keys() - {report.name for report in new}
    lost = [
        report.name
        for report in reports
        if report.name in known and latest[report.name].digest != report.digest
    ]
    for archive in {report.file for report in reports if report.file != report.name}:
        sources = ledger.table["source"]
        members = sources.filter(pc.starts_with(sources, f"{archive}/")).to_pylist()
        lost += sorted(set(members) - names)
    return [
        f"{name} has lost rows or gone, and its facts stay in the store. To withdraw them, ingest "
        "it again with --replace."
        for name in lost
    ]


def _texts(ledger: Ledger) -> list[tuple[str, str]]:
    return sorted((entry.source, entry.digest) for entry in ledger.entries())
