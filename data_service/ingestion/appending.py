"""One ingest of raw files: parse them once, then commit, again if another writer was faster."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.runtime.sizing import require_shared
from cluster.runtime.tasks import TaskRunner, task_runner
from cluster.storage.folder import Folder
from cluster.storage.versions import Versions
from data_service.ingestion.aliases import Aliases
from data_service.ingestion.blocks import Block
from data_service.ingestion.events import EventAppend
from data_service.ingestion.ledger import Ledger, counts_of, outcomes_of
from data_service.ingestion.parsing import Parser, Report, too_many_malformed
from data_service.ingestion.triples import append_snapshots
from data_service.readers.feeds.options import FactOptions, FileOptions
from data_service.readers.syntax.files import File
from data_service.store.manifest import FORMAT
from data_service.store.store import Store, require_room

ALONE_BYTES = 32 * 2**20  # Read in this process sooner than a cluster starts.
TASK_BYTES = 512 * 2**20
NOTICE_SECONDS = 15
TIMES = {"dates": "dates", "numbers": "plain numbers for time", "none": "no time"}


@dataclass(frozen=True)
class Request:
    files: list[File]
    folder: Folder
    choices: dict[str, str]
    """Those that were given."""
    reading: FileOptions
    aliases: Folder | None


def append(request: Request) -> tuple[Store, dict[str, Any]]:
    """The store's newest version, and what this ingest did."""
    store = Store.find(request.folder)
    if store is None:
        require_room(request.folder)
    parser = _parser(request, store)
    stamps = Ledger(store).known("stamp")
    files = [file for file in request.files if parser.stamp(file) not in stamps]
    with _workers(files, request.folder) as (run_tasks, cores):
        blocks, parsed = parse(parser, files, run_tasks, cores)
        reports = _usable(parsed, store, alone=len(parsed) == len(request.files) == 1)
        while True:
            store, outcome = _commit(parser, store, blocks, parsed, reports, run_tasks)
            if store and outcome:
                break
            if _parser(request, store) != parser:
                raise InputError(
                    f"Another ingest has just changed {request.folder}. Run this again."
                )
            reports = _usable(parsed, store, alone=False)
    outcome["known_files"] += len(request.files) - len(files)
    return store, outcome


def parse(
    parser: Parser, files: list[File], run_tasks: TaskRunner, cores: int
) -> tuple[list[Block], list[Report]]:
    blocks: list[Block] = []
    reports: list[Report] = []
    noticed = time.monotonic()
    output: Any
    for output in run_tasks(parser, _groups(files, cores), "parse"):
        if isinstance(output.summary, list):
            reports += output.summary
        else:
            blocks.append(output)
        if time.monotonic() - noticed > NOTICE_SECONDS:
            noticed, rows = time.monotonic(), sum(report.rows.total() for report in reports)
            say(f"Read {rows:,} rows, in {len(reports):,} of {len(files):,} files.")
    return blocks, reports


def _parser(request: Request, store: Store | None) -> Parser:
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
    with task_runner(sum(file.size for file in files) > ALONE_BYTES, bool(files)) as workers:
        if workers[0].on_cluster:
            places = {Folder(file.url).parent for file in files if file.source.is_local}
            require_shared([*places, store if store.names() else store.parent])
        yield workers


def _groups(files: list[File], cores: int) -> list[list[File]]:
    """Consecutive files of about equal size, and as many groups for each core."""
    total = sum(file.size for file in files) + 1
    count = cores * -(-total // (cores * TASK_BYTES))
    groups: dict[int, list[File]] = {}
    done = 0
    for file in files:
        groups.setdefault((done + file.size // 2) * count // total, []).append(file)
        done += file.size
    return list(groups.values())


def _time_of(store: Store | None, reports: list[Report]) -> str:
    """Which of TIMES the store has, or will have."""
    if store:
        return "none" if store.kind == "snapshots" else "dates" if store.clock else "numbers"
    rows: Counter[str] = Counter()
    for report in reports:
        rows[report.time] += report.rows.total()
    return max(rows.keys() - {""}, key=lambda time: (time != "none", rows[time], time), default="")


def _usable(parsed: list[Report], store: Store | None, alone: bool) -> list[Report]:
    """The tables that can join the store. The others are marked as skipped, or refused."""
    time = _time_of(store, parsed)
    for report in parsed:
        if report.time and report.time != time:
            report.skipped = f"a table with {TIMES[report.time]}, and the store has {TIMES[time]}."
    usable = [report for report in parsed if not report.skipped]
    if parsed and not usable and (alone or store is None):
        others = f" None of the {len(parsed) - 1:,} other files holds facts either." * (not alone)
        raise InputError(f"{parsed[0].name} is {parsed[0].skipped}{others}")
    return usable


def _commit(
    parser: Parser,
    store: Store | None,
    blocks: list[Block],
    parsed: list[Report],
    reports: list[Report],
    run_tasks: TaskRunner,
) -> tuple[Store | None, dict[str, Any] | None]:
    """The newest version and the outcome, which is None if another writer made that version."""
    versions, ledger = parser.versions, Ledger(store)
    new, time = ledger.unknown(reports), _time_of(store, reports)
    outcome = {
        "files": len(new),
        "known_files": len(reports) - len(new),
        "skipped": {report.name: report.skipped for report in parsed if report.skipped},
    }
    if not new:
        return store, outcome | counts_of({})
    rows = sum(report.rows.total() for report in new)
    if sum(map(_malformed, new)) > parser.reading.max_malformed * rows:
        raise too_many_malformed(new, parser.reading, versions)
    if not time:
        dropped = counts_of(outcomes_of(new))["dropped"]
        raise InputError(f"{new[0].name} holds no facts. Rows dropped: {dropped or 'none'}.")

    if time == "numbers" and parser.choices.step != FactOptions().step:
        raise InputError(f"{new[0].name} has plain numbers for time, which --step cannot divide.")

    if time == "none":
        manifest, fates = append_snapshots(versions, store, blocks, new)
    else:
        passed_over = {report.name for report in parsed} - {report.name for report in new}
        manifest, fates = EventAppend(versions, store, run_tasks).write(blocks, new, passed_over)
    aliases_file = None
    if parser.aliases.names:
        aliases_file = versions.add_file("aliases", ".json", parser.aliases.as_json())
    manifest = ledger.with_entries(manifest, versions, new, fates).replace(
        synthetic=bool(store and store.synthetic),
        choices=parser.choices.model_dump(),
        clock=parser.choices.step if time == "dates" else None,
        aliases_file=aliases_file,
    )
    version = (store.version if store else 0) + 1
    if not versions.commit(version, manifest.as_json()):
        return Store.find(versions.folder), None
    if worst := max((report for report in new if report.malformed), key=_malformed, default=None):
        count = sum(map(_malformed, new))
        say(f"Set {count:,} malformed rows aside, in {versions.folder}/malformed. {worst.example}")
    return Store.find(versions.folder, version), outcome | counts_of(fates)


def _malformed(report: Report) -> int:
    return report.malformed
