"""One ingest of raw files: parse them once, then commit, again if another writer was faster."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cluster.common.errors import InputError
from cluster.common.records import Record
from cluster.common.shell import say
from cluster.runtime.sizing import require_shared
from cluster.runtime.tasks import TaskRunner, task_runner
from cluster.storage.folder import Folder
from cluster.storage.versions import Versions
from data_service.ingestion.aliases import Aliases
from data_service.ingestion.blocks import Block
from data_service.ingestion.events import EventAppend
from data_service.ingestion.ledger import Ledger
from data_service.ingestion.outcomes import RowCounts, RowOutcomes, before_merging, counts_of
from data_service.ingestion.parsing import Parser, Report, TimeFormat, most_malformed, rows_read
from data_service.ingestion.triples import append_snapshots
from data_service.readers.feeds.options import FactOptions, FileOptions
from data_service.readers.syntax.files import File
from data_service.store.manifest import FORMAT, StoreManifest
from data_service.store.store import Store, require_room

IN_PROCESS_BYTES = 32 * 2**20  # This process reads so much sooner than a cluster starts.
TASK_BYTES = 512 * 2**20
PROGRESS_SECONDS = 15
TIME_FORMAT_WORDS: dict[TimeFormat, str] = {
    "dates": "dates",
    "numbers": "plain numbers for time",
    "none": "no time",
}


@dataclass(frozen=True)
class Request:
    """Which files to add to which store, and how to read them."""

    files: list[File]
    folder: Folder
    choices: dict[str, str]
    """Those of the `FactOptions` that the user gave."""
    reading: FileOptions
    aliases: Folder | None


class FileCounts(Record):
    """What became of the files of one ingest. Each member of an archive counts as a file."""

    files: int
    """How many were new to the store."""
    known_files: int
    skipped: dict[str, str]
    """The reason for each file that could not be used."""


class IngestOutcome(RowCounts, FileCounts):
    """What one ingest did with its files and their rows."""


def append(request: Request) -> tuple[Store, IngestOutcome]:
    """Add the files to the store. Return its resulting version, and what this ingest did."""
    store = Store.find(request.folder)
    if store is None:
        require_room(request.folder)
    parser = _make_parser(request, store)
    stamps = Ledger(store).stamps()
    files = [file for file in request.files if parser.stamp(file) not in stamps]
    with _workers(files, request.folder) as (run_tasks, cores):
        blocks, reports = parse(parser, files, run_tasks, cores)
        _skip_misfits(reports, store, is_only_table=len(reports) == len(request.files) == 1)
        parsed = _ParsedFiles(parser, blocks, reports, run_tasks)
        while (committed := parsed.commit_onto(store)) is None:
            store = Store.find(request.folder)
            # The blocks are of no use if the faster writer brought other choices or aliases.
            if _make_parser(request, store) != parser:
                raise InputError(
                    f"Another ingest has just changed {request.folder}. Run this again."
                )
            _skip_misfits(reports, store, is_only_table=False)
    store, outcome = committed
    unread_files = len(request.files) - len(files)
    return store, outcome.replace(known_files=outcome.known_files + unread_files)


def parse(
    parser: Parser, files: list[File], run_tasks: TaskRunner, cores: int
) -> tuple[list[Block], list[Report]]:
    """Run the first stage. The blocks and the reports are in the order of the files."""
    blocks: list[Block] = []
    reports: list[Report] = []
    last_progress = time.monotonic()
    output: Any
    for output in run_tasks(parser, _group_files(files, cores), "parse"):
        if isinstance(output.summary, list):
            reports += output.summary
        else:
            blocks.append(output)
        if time.monotonic() - last_progress > PROGRESS_SECONDS:
            last_progress = time.monotonic()
            say(f"Read {rows_read(reports):,} rows, in {len(reports):,} of {len(files):,} files.")
    return blocks, reports


@dataclass(frozen=True)
class _ParsedFiles:
    """The result of parsing. It holds no ids yet, so it can join any version of the store."""

    parser: Parser
    blocks: list[Block]
    reports: list[Report]
    run_tasks: TaskRunner

    def commit_onto(self, store: Store | None) -> tuple[Store, IngestOutcome] | None:
        """Publish the version after `store`. Return None if another writer has done so first."""
        versions, ledger = self.parser.versions, Ledger(store)
        usable = [report for report in self.reports if not report.skipped]
        new = ledger.unknown(usable)
        skipped = {report.name: report.skipped for report in self.reports if report.skipped}
        files = FileCounts(files=len(new), known_files=len(usable) - len(new), skipped=skipped)
        if not new:
            if store is None:
                raise InputError(f"There are no files to ingest but those in {versions.folder}.")
            return store, IngestOutcome.of(files, counts_of({}))

        time_format = _time_format(store, usable)
        self._check(new, time_format)
        manifest, outcomes = self._write_facts(store, new, time_format)
        manifest = ledger.with_entries(manifest, versions, new, outcomes).replace(
            synthetic=bool(store and store.synthetic),
            choices=self.parser.choices.model_dump(),
            clock=self.parser.choices.step if time_format == "dates" else None,
            aliases_file=self._write_aliases(),
        )
        version = store.version + 1 if store else 1
        if not versions.commit(version, manifest.as_json()):
            return None
        _mention_malformed(new, versions.folder)
        published = Store.find(versions.folder, version)
        assert published is not None
        return published, IngestOutcome.of(files, counts_of(outcomes))

    def _check(self, new: list[Report], time_format: TimeFormat | None) -> None:
        malformed = sum(report.malformed for report in new)
        if malformed > self.parser.reading.max_malformed * rows_read(new):
            raise self.parser.too_many_malformed(new)
        name = new[0].name
        if time_format is None:
            dropped = counts_of(before_merging(report.rows for report in new)).dropped
            raise InputError(f"{name} holds no facts. Rows dropped: {dropped or 'none'}.")
        if time_format == "numbers" and self.parser.choices.step != FactOptions().step:
            raise InputError(f"{name} has plain numbers for time, which --step cannot divide.")

    def _write_facts(
        self, store: Store | None, new: list[Report], time_format: TimeFormat | None
    ) -> tuple[StoreManifest, RowOutcomes]:
        versions = self.parser.versions
        if time_format == "none":
            return append_snapshots(versions, store, self.blocks, new)
        ignored_tables = {report.name for report in self.reports} - {report.name for report in new}
        return EventAppend(versions, store, self.run_tasks).write(self.blocks, new, ignored_tables)

    def _write_aliases(self) -> str | None:
        if not self.parser.aliases.names:
            return None
        return self.parser.versions.add_file("aliases", ".json", self.parser.aliases.as_json())


def _make_parser(request: Request, store: Store | None) -> Parser:
    """Combine the request with the store's choices and aliases, and refuse a contradiction."""
    fixed = (store.manifest.choices if store else None) or {}
    choices = FactOptions.checked(fixed | request.choices)
    for name, value in fixed.items():
        if getattr(choices, name) != value:
            raise InputError(
                f"{request.folder} was created with --{name} {value!r}, and cannot take "
                f"{getattr(choices, name)!r}. Leave the option out, or start a new store."
            )
    aliases = Aliases.of(store, request.aliases)
    return Parser(choices, request.reading, aliases, Versions(request.folder, FORMAT))


@contextmanager
def _workers(files: list[File], store: Folder) -> Iterator[tuple[TaskRunner, int]]:
    """Provide a task runner and its number of cores. On a cluster, all nodes must see the files."""
    is_large = sum(file.size for file in files) > IN_PROCESS_BYTES
    with task_runner(is_large, bool(files)) as (run_tasks, cores):
        if run_tasks.on_cluster:
            sources = {Folder(file.url).parent for file in files if file.source.is_local}
            destination = store if store.names() else store.parent  # It may not exist yet.
            require_shared([*sources, destination])
        yield run_tasks, cores


def _group_files(files: list[File], cores: int) -> list[list[File]]:
    """Cut the files into consecutive groups of about equal size, equally many for each core."""
    total_bytes = sum(file.size for file in files) + 1  # So that every file's middle lies below.
    group_count = cores * math.ceil(total_bytes / (cores * TASK_BYTES))
    groups: dict[int, list[File]] = {}
    bytes_before = 0
    for file in files:
        middle = bytes_before + file.size // 2
        groups.setdefault(middle * group_count // total_bytes, []).append(file)
        bytes_before += file.size
    return list(groups.values())


def _time_format(store: Store | None, reports: list[Report]) -> TimeFormat | None:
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


def _skip_misfits(reports: list[Report], store: Store | None, is_only_table: bool) -> None:
    """Mark the tables as skipped whose time format is not the store's.

    If no table is left, that is an error for a new store, and for a table that was given alone.
    """
    time_format = _time_format(store, reports)
    for report in reports:
        if report.time and time_format and report.time != time_format:
            report.skipped = (
                f"a table with {TIME_FORMAT_WORDS[report.time]}, "
                f"and the store has {TIME_FORMAT_WORDS[time_format]}."
            )
    if reports and all(report.skipped for report in reports):
        problem = f"{reports[0].name} is {reports[0].skipped}"
        if is_only_table:
            raise InputError(problem)
        if store is None:
            others = len(reports) - 1
            raise InputError(f"{problem} None of the {others:,} other files holds facts either.")


def _mention_malformed(reports: list[Report], store: Folder) -> None:
    if count := sum(report.malformed for report in reports):
        example = most_malformed(reports).first_malformed
        say(f"Set {count:,} malformed rows aside, in {store}/malformed. {example}")
