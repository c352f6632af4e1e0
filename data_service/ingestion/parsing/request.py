"""What an ingest is asked to read, and running the parser that follows from it."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.runtime.tasks import TaskRunner
from cluster.storage.folder import Folder
from cluster.storage.versions import Versions
from data_service.ingestion.blocks import Block
from data_service.ingestion.parsing.parser import Parser
from data_service.ingestion.parsing.report import Report, rows_read
from data_service.provenance.aliases import Aliases
from data_service.readers.feeds.options import FactOptions, FileOptions
from data_service.readers.id_maps import IdMaps
from data_service.readers.splits import SplitFolder
from data_service.readers.syntax.files import File
from data_service.store.manifest import FORMAT
from data_service.store.store import Store

TASK_BYTES = 512 * 2**20
PROGRESS_SECONDS = 15


@dataclass(frozen=True)
class Request:
    """Which files to add to which store, and how to read them."""

    files: list[File]
    folder: Folder
    choices: dict[str, str]
    """Those of the `FactOptions` that the user gave."""
    reading: FileOptions
    aliases: Folder | None
    replace: bool = False
    """Withdraw the files' earlier versions."""
    split_folders: Sequence[tuple[SplitFolder, IdMaps]] = ()


def make_parser(request: Request, store: Store | None) -> Parser:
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
    return Parser(
        choices,
        request.reading,
        aliases,
        Versions(request.folder, FORMAT),
        remembered=store.manifest.columns_by_header if store else {},
        split_folders=request.split_folders,
    )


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
