"""One ingest of raw files: parse them once, then commit, again if another writer was faster."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from cluster.common.errors import InputError
from cluster.common.records import Record
from cluster.common.shell import say, say_warnings
from cluster.runtime.sizing import require_shared
from cluster.runtime.tasks import TaskRunner, task_runner
from cluster.storage.folder import Folder
from cluster.storage.lease import shared_writer
from cluster.storage.versions import outlasts_clean
from data_service.core.clock import Clock
from data_service.core.histogram import add_up
from data_service.ingestion import intake, stamps
from data_service.ingestion.committing import ParsedFiles, Taken, lost_tables, time_format_of
from data_service.ingestion.copies import with_copies
from data_service.ingestion.parsing.far_dates import plausible_seconds
from data_service.ingestion.parsing.parser import Parser
from data_service.ingestion.parsing.report import Report, TimeFormat, most_malformed
from data_service.ingestion.parsing.request import Request, make_parser, parse
from data_service.ingestion.readings import Reading, mention_readings, readings_of
from data_service.provenance.accounts import RowCounts, counts_of
from data_service.provenance.ledger import Ledger
from data_service.readers.recognition import EMPTY
from data_service.readers.syntax.files import File
from data_service.store.store import Store, publish_change, require_room

IN_PROCESS_BYTES = 32 * 2**20  # This process reads so much sooner than a cluster starts.
TIME_FORMAT_WORDS: dict[TimeFormat, str] = {
    "dates": "dates",
    "numbers": "plain numbers for time",
    "none": "no time",
}


class FileCounts(Record):
    """What became of the files of one ingest. Each member of an archive counts as a file."""

    files: int
    """How many were new to the store."""
    known_files: int
    skipped: dict[str, str]
    """The reason for each file that could not be used."""
    replaced: list[str] | None = None
    """With `--replace`, the files whose earlier versions were withdrawn."""
    read_as: list[Reading]


class IngestOutcome(RowCounts, FileCounts):
    """What one ingest did with its files and their rows."""


def append(request: Request) -> tuple[Store, IngestOutcome]:
    """Add the files to the store. Return its resulting version, and what this ingest did."""
    with ExitStack() as stack:
        # A first ingest announces itself only once it has facts, so that a refusal leaves nothing.
        exists = outlasts_clean(Store.find)(request.folder) is not None
        if not exists:
            require_room(request.folder)
        confirm = stack.enter_context(shared_writer(request.folder)) if exists else None
        store = Store.find(request.folder)
        parser, files = make_parser(request, store), request.files
        if not (request.replace or request.split_folders):  # Splits are judged together.
            files = stamps.files_to_fetch(parser, Ledger(store), files)
        parsed = _parse_all(parser, files, store, stack, is_only_file=len(request.files) == 1)
        confirm = confirm or stack.enter_context(shared_writer(request.folder))

        def change(newest: Store | None) -> tuple[Store, Taken]:
            # The blocks are of no use if a faster writer has brought other choices or aliases.
            if make_parser(request, newest) != parser:
                raise InputError(
                    f"Another ingest has just changed {request.folder}. Run this again."
                )
            _skip_misfits(parsed.reports, newest, is_only_table=False)
            ledger = Ledger(newest)
            intake.require_same_standing(ledger, parsed.reports, request.replace)
            if not request.replace:
                changed, taken = parsed.added_to(newest)
                lost = lost_tables(ledger, parsed.reports, taken.new)
                return changed, replace(taken, warnings=taken.warnings + lost)
            changed, taken = parsed.replacing_in(newest)
            if newest and taken.replaced:
                changed = with_copies(newest, changed, {file.url for file in request.files})
            return changed, taken

        store, taken = publish_change(request.folder, change, confirm, known=store)
        new = {report.name for report in taken.new}
        if in_vain := {report.file for report in parsed.usable if report.name not in new}:
            stamps.remember(parser, Ledger(store), [r for r in parsed.usable if r.file in in_vain])
    readings = readings_of(taken.new)
    mention_readings(readings)
    _mention(taken, request.folder)
    counts = FileCounts(
        files=len(taken.new),
        known_files=len(parsed.usable) - len(taken.new) + len(request.files) - len(files),
        skipped={report.name: report.skipped for report in parsed.reports if report.skipped},
        read_as=readings,
    )
    if request.replace:
        counts = counts.replace(replaced=taken.replaced)
    return store, IngestOutcome.of(counts, counts_of(taken.outcomes))


def _parse_all(
    parser: Parser, files: list[File], store: Store | None, stack: ExitStack, is_only_file: bool
) -> ParsedFiles:
    """Parse the files, and once more if that shows far-off dates, whose lines must be listed."""
    run_tasks, cores = stack.enter_context(_workers(files, parser.versions.folder))

    def parsed_by(parser: Parser) -> ParsedFiles:
        blocks, reports = parse(parser, files, run_tasks, cores)
        _skip_misfits(reports, store, is_only_table=is_only_file and len(reports) == 1)
        return ParsedFiles(parser, blocks, reports, run_tasks)

    parsed = parsed_by(parser)
    arrived = add_up(report.times for report in parsed.usable if report.time == "dates")
    if parser.reading.keep_far_dates or not len(arrived.times):
        return parsed
    clock = Clock.of(parser.choices.step)
    start, end = plausible_seconds(add_up([arrived, store.times()]) if store else arrived, clock)
    first, last = clock.starts(arrived.times[[0, -1]])
    if start <= first and last < end:
        return parsed
    del parsed  # Its blocks would stay in memory beside the next ones.
    return parsed_by(replace(parser, plausible=(start, end)))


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


def _skip_misfits(reports: list[Report], store: Store | None, is_only_table: bool) -> None:
    """Mark the tables as skipped whose time format is not the store's.

    If no table is left, that is an error for a new store, and for a table that was given alone.
    """
    time_format = time_format_of(store, reports)
    for report in reports:
        if report.time and time_format and report.time != time_format:
            report.skipped = (
                f"a table with {TIME_FORMAT_WORDS[report.time]}, "
                f"and the store has {TIME_FORMAT_WORDS[time_format]}."
            )
    for report in reports:
        # The other splits alone would be another data set.
        if report.split and report.skipped not in ("", EMPTY):
            raise InputError(f"{report.name} is {report.skipped}")
    if reports and all(report.skipped for report in reports):
        problem = f"{reports[0].name} is {reports[0].skipped}"
        if is_only_table:
            raise InputError(problem)
        if store is None:
            others = len(reports) - 1
            raise InputError(f"{problem} None of the {others:,} other files holds facts either.")


def _mention(taken: Taken, store: Folder) -> None:
    if count := sum(report.malformed for report in taken.new):
        example = most_malformed(taken.new).first_malformed
        say(f"Set {count:,} malformed rows aside, in {store}/malformed. {example}")
    if names := taken.replaced:
        others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        say(f"Withdrew the earlier version of {names[0]}{others}.")
    say_warnings(taken.warnings)
