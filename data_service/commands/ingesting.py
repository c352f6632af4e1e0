"""The function behind `python -m data_service ingest`."""

import os
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, Protocol

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Folder, Url
from cluster.storage.lease import shared_writer
from cluster.storage.versions import outlasts_clean
from data_service.commands.description import description, description_or_newest
from data_service.core.facts import SPLITS
from data_service.datasets.benchmark import ROLES
from data_service.datasets.sources import read_files
from data_service.datasets.staging import as_folder, is_benchmark
from data_service.ingestion.appending import IngestOutcome, append
from data_service.ingestion.parsing.request import Request
from data_service.ingestion.readings import example_text
from data_service.readers.feeds.options import FileOptions
from data_service.readers.id_maps import IdMaps
from data_service.readers.splits import find_split_folders, table_names
from data_service.readers.syntax.files import File, list_files
from data_service.store.store import Store

SKIPPED_FILES_SHOWN = 20


class ArrowTable(Protocol):
    """What pandas, Polars and Arrow tables have in common."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Source = Url | ArrowTable


def ingest(
    source: Source | Iterable[Source],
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
    relation: str | None = None,
    na: str | None = None,
    header: bool | None = None,
    each_step: bool = False,
) -> dict[str, Any]:
    """Add files, folders, globs or data frames to the store at `to`, which is made if need be.

    Returns what `describe` does and, for raw files, this call's own counts as `ingested`.
    docs/ingest.md explains the options. None stands for the store's choice, or the default.
    """
    folder = Folder.for_results(to)
    sources: list[Any] = [source] if _is_url(source) or _is_table(source) else list(source)  # type: ignore[arg-type]
    if not sources:
        raise InputError("Name at least one file, folder or glob to ingest.")
    if not all(_is_url(one) or _is_table(one) for one in sources):
        raise InputError("A source is a path, a URL, or a pandas, Polars or Arrow table.")
    choices = _given(step=step, date=date, actors=actors, cameo=cameo)
    file_options = _given(
        format=format,
        columns=columns,
        date_order=date_order,
        encoding=encoding,
        max_malformed=max_malformed,
        keep_far_dates=keep_far_dates,
        relation=relation,
        na=na,
        header=header,
        each_step=each_step,
    )
    reading = FileOptions.checked(file_options)
    files = _files_to_read(sources, folder)
    tables = [] if reading.format == "table" else table_names(files)  # That pools any splits.
    is_as_given = not (reading.format or reading.columns or reading.further_readings)
    if reading.format == "benchmark" or (is_as_given and is_benchmark(files, tables)):
        unusable = _given(aliases=aliases, columns=columns, replace=replace or None)
        return _ingest_benchmark(files, folder, [*choices, *unusable])

    alias_file = Folder.at(aliases) if aliases else None
    splits = [(one, IdMaps.of(one, files)) for one in find_split_folders(tables)]
    store, outcome = append(Request(files, folder, choices, reading, alias_file, replace, splits))
    result = description_or_newest(store)
    _mention_unused_files(outcome)
    _mention_shared_actors(store)
    if store.kind == "events" and (steps := result["time"]["steps"]) < len(SPLITS):
        say(
            f"Too few time steps to train a forecaster on: the store has {steps}, and training, "
            "validation and test need one each. Ingest more, or choose a shorter --step."
        )
    return result | {"ingested": outcome.as_json()}


def _ingest_benchmark(files: list[File], folder: Folder, unusable: list[str]) -> dict[str, Any]:
    if unusable:
        raise InputError(f"A benchmark's layout is taken as it is, without --{unusable[0]}.")
    with as_folder(files) as unpacked:
        graph = read_files(unpacked)
    subject, relation, target, time = graph.facts[0, :4].tolist()
    example = [graph.entities[subject], graph.relations[relation], graph.entities[target], time]
    count = 4 if graph.kind == "events" else 3
    say(f"Read {files[0].source} as a benchmark with its splits: {', '.join(ROLES[:count])}.")
    say(f"  For example: {example_text(example[:count])}")
    with shared_writer(folder) if outlasts_clean(Store.find)(folder) else nullcontext():
        return description(Store.create(folder, graph, may_extend=True))


def _is_url(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_table(source: object) -> bool:
    """A Series has the same method, and is a list of files."""
    is_series = len(getattr(source, "shape", (0, 0))) == 1
    return hasattr(source, "__arrow_c_stream__") and not is_series


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _files_to_read(sources: list[Any], store: Folder) -> list[File]:
    """List the sources' files, but not the store's, which may lie in the folder that feeds it."""
    places = [Folder.at(source) for source in sources if not _is_table(source)]
    files, prefix = list_files(places), f"{store}/"
    if not any(f"{place}/".startswith(prefix) for place in places):  # Unless they are named.
        files = [file for file in files if not file.url.startswith(prefix)]
    return files + [File.of_table(source) for source in sources if _is_table(source)]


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
