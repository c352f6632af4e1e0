"""The function behind `python -m data_service ingest`."""

import os
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Folder, Url
from cluster.storage.lease import shared_writer
from cluster.storage.versions import outlasts_clean
from data_service.commands.description import description, description_or_newest
from data_service.datasets.sources import read_files
from data_service.datasets.staging import as_folder, is_benchmark
from data_service.ingestion.appending import IngestOutcome, Request, append
from data_service.readers.feeds.options import FileOptions
from data_service.readers.syntax.files import File, list_files
from data_service.store.store import Store

SKIPPED_FILES_SHOWN = 20


def ingest(
    source: Url | Iterable[Url],
    to: Url,
    *,
    step: str | None = None,
    date: str | None = None,
    actors: str | None = None,
    cameo: str | None = None,
    aliases: Url | None = None,
    format: str | None = None,
    columns: str | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    max_malformed: float | None = None,
    keep_far_dates: bool = False,
    replace: bool = False,
) -> dict[str, Any]:
    """Add files, folders or globs to the store at `to`, which is created if need be.

    Returns what `describe` does and, for raw files, this call's own counts as `ingested`.
    docs/ingest.md explains the options. None stands for the store's choice, or the default.
    """
    folder = Folder.for_results(to)
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not sources:
        raise InputError("Name at least one file, folder or glob to ingest.")
    choices = _given(step=step, date=date, actors=actors, cameo=cameo)
    file_options = _given(
        format=format,
        columns=columns,
        date_order=date_order,
        encoding=encoding,
        max_malformed=max_malformed,
        keep_far_dates=keep_far_dates,
    )
    reading = FileOptions.checked(file_options)
    files = _files_to_read([Folder.at(url) for url in sources], folder)
    if reading.format == "benchmark" or (not reading.format and is_benchmark(files)):
        if unusable := [
            *choices,
            *_given(aliases=aliases, columns=columns, replace=replace or None),
        ]:
            raise InputError(f"A benchmark's layout is taken as it is, without --{unusable[0]}.")
        with as_folder(files) as unpacked:
            graph = read_files(unpacked)
        with shared_writer(folder) if outlasts_clean(Store.find)(folder) else nullcontext():
            return description(Store.create(folder, graph, may_extend=True))

    alias_file = Folder.at(aliases) if aliases else None
    store, outcome = append(Request(files, folder, choices, reading, alias_file, replace))
    result = description_or_newest(store)
    _mention_unused_files(outcome)
    _mention_shared_actors(store)
    return result | {"ingested": outcome.as_json()}


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _files_to_read(sources: list[Folder], store: Folder) -> list[File]:
    """List the sources' files, but not the store's, which may lie in the folder that feeds it."""
    files = list_files(sources)
    prefix = f"{store}/"
    if any(f"{source}/".startswith(prefix) for source in sources):
        return files  # The user has named something inside the store.
    return [file for file in files if not file.url.startswith(prefix)]


def _mention_unused_files(outcome: IngestOutcome) -> None:
    skipped = list(outcome.skipped.items())
    for name, reason in skipped[:SKIPPED_FILES_SHOWN]:
        say(f"Skipped {name}: it is {reason}")
    if len(skipped) > SKIPPED_FILES_SHOWN:
        say(f"Skipped {len(skipped) - SKIPPED_FILES_SHOWN:,} more files, which --json lists.")
    if not (outcome.files or outcome.replaced):
        say("Nothing is new. The store stays as it is.")


def _mention_shared_actors(store: Store) -> None:
    """Say how far the feeds overlap, because each spells its actors in its own way."""
    by_feed = dict(store.manifest.entities_by_feed or {})
    shared = by_feed.pop("shared", None)
    if shared is None:  # The store has a single feed.
        return
    sizes = " and ".join(f"{count:,} in {feed}" for feed, count in by_feed.items())
    message = f"The feeds share {shared:,} actors, of {sizes}."
    if 2 * shared < min(by_feed.values()):
        message += " `merge --aliases` joins more, and so does a store made with --actors country."
    say(message)
