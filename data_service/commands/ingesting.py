"""The function behind `python -m data_service ingest`."""

import os
from collections.abc import Iterable
from typing import Any

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Folder, Url
from data_service.commands.description import description
from data_service.datasets.sources import read_files
from data_service.datasets.staging import as_folder, is_benchmark
from data_service.ingestion.appending import Request, append
from data_service.readers.feeds.options import FileOptions
from data_service.readers.syntax.files import list_files
from data_service.store.store import Store

SKIPS_SHOWN = 20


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
    reading = FileOptions.checked(
        _given(format=format, columns=columns, date_order=date_order, encoding=encoding)
        | _given(max_malformed=max_malformed)
    )
    places = [Folder.at(place) for place in sources]
    # A store may lie in the folder that feeds it.
    files = [file for file in list_files(places) if not _lies_in(file.url, folder, places)]
    if reading.format == "benchmark" or (not reading.format and is_benchmark(files)):
        if options := [*choices, *_given(aliases=aliases, columns=columns)]:
            raise InputError(f"A benchmark's layout is taken as it is, without --{options[0]}.")
        with as_folder(files) as layout:
            graph = read_files(layout)
        return description(Store.create(folder, graph, may_extend=True))

    request = Request(files, folder, choices, reading, Folder.at(aliases) if aliases else None)
    store, outcome = append(request)
    result = description(store)
    _remark_on(outcome, result)
    return result | {"ingested": outcome}


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _lies_in(url: str, store: Folder, sources: list[Folder]) -> bool:
    return url.startswith(f"{store}/") and not any(f"{s}/".startswith(f"{store}/") for s in sources)


def _remark_on(outcome: dict[str, Any], store: dict[str, Any]) -> None:
    skipped = list(outcome["skipped"].items())
    for name, what in skipped[:SKIPS_SHOWN]:
        say(f"Skipped {name}: it is {what}")
    if skipped[SKIPS_SHOWN:]:
        say(f"Skipped {len(skipped) - SKIPS_SHOWN:,} more files, which --json lists.")
    if not outcome["files"]:
        say("Nothing is new. The store stays as it is.")
    feeds = dict(store.get("entities_by_feed", {}))
    if (shared := feeds.pop("shared", None)) is not None:
        sizes = " and ".join(f"{count:,} in {feed}" for feed, count in feeds.items())
        advice = " --aliases joins more, and so does a store made with --actors country."
        advice *= 2 * shared < min(feeds.values())
        say(f"The feeds share {shared:,} actors, of {sizes}.{advice}")
