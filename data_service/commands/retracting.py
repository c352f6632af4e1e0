"""The function behind `python -m data_service retract`."""

import os
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pyarrow as pa

from cluster.common.errors import InputError, did_you_mean
from cluster.common.shell import say
from cluster.runtime.tasks import TaskRunner
from cluster.storage.folder import Folder, Url
from data_service.commands.correcting import publish_correction
from data_service.core.clock import Clock, time_of
from data_service.core.facts import OBJECT, RELATION, SUBJECT, TIME, Facts, no_events
from data_service.core.growth import UNKNOWN_ID
from data_service.corrections.applying import corrected
from data_service.corrections.changes import Correction, RetractFacts, RetractTimes, WithdrawSources
from data_service.ingestion import stamps
from data_service.ingestion.appending import TIME_FORMAT_WORDS
from data_service.ingestion.blocks import Block
from data_service.ingestion.committing import time_format_of
from data_service.ingestion.copies import with_copies
from data_service.ingestion.parsing.request import Request, make_parser, parse
from data_service.provenance.coverage import QUARTER_HOUR
from data_service.provenance.ledger import OTHER_WAYS, Entry, Ledger, require_traced
from data_service.provenance.reports import facts_of
from data_service.readers.feeds.options import FileOptions
from data_service.readers.syntax.files import list_files
from data_service.readers.vocabulary import Vocabulary
from data_service.store.manifest import EARLIEST, LATEST
from data_service.store.store import Store

MOST_UNKNOWN = 50  # With more, it is likely to be a file for another store.
Moment = str | int | None


def retract(
    url: Url,
    *,
    source: Url | None = None,
    facts: Url | None = None,
    since: Moment = None,
    until: Moment = None,
    columns: str | None = None,
    date_order: str | None = None,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Take back what a source has stated, the facts that a file lists, or a range of time.

    The last three options say how to read `facts`. Returns what `describe` does, and as
    `correction` the number of `facts_removed`.
    """
    has_range = since is not None or until is not None
    if (source is not None) + (facts is not None) + has_range != 1:
        raise InputError("Give one of --source FILE, --facts FILE, or --since and --until.")
    reading = FileOptions.checked(
        {"columns": columns, "date_order": date_order, "encoding": encoding}
    )

    def correction_for(store: Store) -> Correction:
        if source is not None:
            return WithdrawSources(_entries_of(store, _files_named(store, source)))
        if facts is not None:
            return _listed_facts(store, Folder.at(facts), reading)
        return _time_range(store, since, until)

    def change(store: Store) -> Store:
        changed = corrected(store, correction_for(store))
        if changed is store:
            raise InputError(f"{store.folder} holds no such fact. Nothing was changed.")
        if source is None:
            return changed
        named = _files_named(store, source)
        stamps.forget(store.folder, named)
        return with_copies(store, changed, named)

    result = publish_correction(url, change)
    if source is not None:
        say(f"The store has forgotten {os.fspath(source)}. An ingest would take it again.")
    return result


def _files_named(store: Store, source: Url) -> set[str]:
    """Find a file, the files in an archive or folder, or those of a glob. They need not exist."""
    sources = [entry.source for entry in Ledger(store).entries()]
    if not sources:
        raise InputError(f"{store.folder} was made from a benchmark, not from files. {OTHER_WAYS}")
    known, place = [*sources, *stamps.read_cache(store.folder)], Folder.at(source).url
    if inside := {name for name in known if f"{name}/".startswith(f"{place}/")}:
        return inside
    if matching := {name for name in known if fnmatchcase(f"{name}/", f"{place}/*")}:
        return matching

    # It may be named without its folder, if only one has that name.
    tail = f"/{os.fspath(source).strip('/')}/"
    matching = {name for name in known if tail in f"{name}/"}
    files = sorted({f"{name}/".partition(tail)[0] + tail[:-1] for name in matching})
    if len(files) > 1:
        raise InputError(f"{source} could be {files[0]} or {files[1]}. Give its whole path.")
    if not files:
        hint = did_you_mean(place, sources[-1000:])
        raise InputError(f"{store.folder} has not ingested {source}.{hint}")
    return matching


def _entries_of(store: Store, files: set[str]) -> list[Entry]:
    """All versions of these files or, for a copy, of the file that it is a copy of."""
    entries, cache = Ledger(store).entries(), stamps.read_cache(store.folder)
    copied = {digest for name in files & cache.keys() for digest, _ in cache[name][1]}
    chosen = [entry for entry in entries if entry.source in files or entry.digest in copied]
    if not chosen:
        raise InputError(f"{store.folder} no longer has any fact from {min(files)}.")
    require_traced(chosen)
    numbers = {entry.number for entry in chosen}
    return [entry for entry in entries if entry.number in numbers]


def _time_range(store: Store, since: Moment, until: Moment) -> RetractTimes:
    if store.kind != "events":
        raise InputError(f"{store.folder} holds snapshots, whose facts have no time.")
    first = EARLIEST if since is None else time_of(since, store.clock)
    last = LATEST if until is None else time_of(until, store.clock, end=True)
    if first > last:
        raise InputError(f"--since {since} lies after --until {until}.")
    start, end = EARLIEST, LATEST
    if store.clock:
        clock = Clock.of(store.clock)
        start = start if since is None else int(clock.starts(np.array(first)))
        end = end if until is None else int(clock.starts(np.array(last + 1)))
        for moment, is_end in ((since, False), (until, True)):
            if moment is not None and not _names_whole_steps(moment, clock, is_end):
                raise InputError(
                    f"{moment} lies within a time step of {clock}, and only whole steps can be "
                    "retracted. Name the start of a step, or use --source."
                )
    return RetractTimes(first, last, (start, end))


def _names_whole_steps(moment: str | int, clock: Clock, is_end: bool) -> bool:
    """Whether the moment begins a step, as a step's label does, or as `until` ends one."""
    edges = [time_of(moment, "15min"), time_of(moment, "15min", end=True) + 1][: 1 + is_end]
    seconds = np.array(edges) * QUARTER_HOUR
    return bool((clock.starts(clock.steps(seconds)) == seconds).any())


def _listed_facts(store: Store, file: Folder, reading: FileOptions) -> RetractFacts:
    """Read the file as `ingest` would. A row without a time stands for its triple at all times."""
    files = list_files([file])
    parser = make_parser(Request(files, store.folder, {}, reading, aliases=None), store)
    blocks, reports = parse(parser, files, TaskRunner(on_cluster=False), cores=1)
    stored_format, is_timeless = time_format_of(store, []), {}
    for report in reports:
        if report.skipped or report.malformed:
            raise InputError(report.first_malformed or f"{report.name} is {report.skipped}")
        if report.time and report.time not in (stored_format, "none"):
            raise InputError(
                f"{report.name} has {TIME_FORMAT_WORDS[report.time]}, unlike the store."
            )
        is_timeless[report.name] = report.time == "none"

    entities = Vocabulary(store.entities, "entity", owner="store")
    relations = Vocabulary(store.relations, "relation", owner="store")
    events, triples = [no_events()], [no_events()]
    for block in blocks:
        facts = _in_store_ids(block, entities, relations)
        timeless = block.summary.rows_of({name for name, value in is_timeless.items() if value})
        triples.append(facts[timeless])
        events.append(np.delete(facts, timeless, axis=0))
    return RetractFacts(np.concatenate(events), np.concatenate(triples)[:, :TIME])


def _in_store_ids(block: Block, entities: Vocabulary, relations: Vocabulary) -> Facts:
    def ids(vocabulary: Vocabulary, names: pa.Array) -> np.ndarray:
        found = np.full(len(names), UNKNOWN_ID)
        for position, name in enumerate(names.to_pylist()):
            try:
                found[position] = vocabulary.id_of_spelling(name)
            except InputError as error:
                say(f"Warning: rows with {name!r} are passed over. {error}")
                if (found[: position + 1] == UNKNOWN_ID).sum() > MOST_UNKNOWN:
                    raise InputError(
                        f"The store lacks more than {MOST_UNKNOWN} of the names."
                    ) from None
        return found

    facts = facts_of(block.rows())
    ends = [SUBJECT, OBJECT]
    facts[:, ends] = ids(entities, block.summary.entities)[facts[:, ends]]
    facts[:, RELATION] = ids(relations, block.summary.relations)[facts[:, RELATION]]
    return facts
