"""Recognising what a stream holds: first its syntax, then which feed it is."""

import re
from collections.abc import Callable
from typing import IO

import pyarrow as pa

from cluster.common.errors import InputError
from data_service.readers.feeds import gdelt, icews, plain, plain_layout
from data_service.readers.feeds.events import Events
from data_service.readers.feeds.options import FactOptions, FileOptions
from data_service.readers.syntax.blocks import BLOCK_BYTES, is_binary, text_blocks
from data_service.readers.syntax.columns import Cells
from data_service.readers.syntax.delimited import Delimited
from data_service.readers.syntax.files import File, NotEventsError, starts_with
from data_service.readers.syntax.layout import Chunk, Feed, Sample, Syntax, TableLayout
from data_service.readers.syntax.records import JsonLines, Parquet

FEEDS = {"gdelt": gdelt.recognise, "icews": icews.recognise}
ChunkReader = Callable[[Cells, Chunk], Events]
READERS: dict[Feed, Callable[[str, TableLayout, FactOptions, FileOptions], ChunkReader]] = {
    "gdelt": gdelt.Reader,
    "icews": icews.Reader,
    "table": plain.Reader,
}
PARQUET_START = b"PAR1\x15"  # With the first page header's byte, since PAR1 is also a gene's name.


def syntax_of(
    file: File, name: str, stream: IO[bytes], reading: FileOptions, on_read: Callable[[bytes], None]
) -> Syntax:
    """Open the stream as Parquet, JSON Lines or delimited text.

    Once the chunks have been read, `on_read` has seen the whole content, with text decoded.
    """
    if re.match(r"(?i)(readme|licen[cs]e)\b", name.rpartition("/")[2]):
        raise NotEventsError("a note for people.")
    if starts_with(stream, PARQUET_START) or reading.format == "parquet":
        while piece := stream.read(BLOCK_BYTES):
            file.check_size(stream.tell())
            on_read(piece)
        try:
            return Parquet(name, stream, file.check_size)
        except pa.ArrowException as error:
            raise InputError(f"{name} is not a whole Parquet file: {error}") from None

    def reported(block: bytes) -> bytes:
        on_read(block)
        return block

    blocks = map(reported, text_blocks(name, stream, reading.encoding, file.check_size))
    first = next(blocks, b"")
    if is_binary(first):
        raise NotEventsError(
            "not UTF-8 text, Parquet, zip or gzip. Save a spreadsheet as CSV; "
            "for UTF-16, give --encoding utf-16."
        )
    if re.match(rb"\s*\[\s*\{", first):
        raise NotEventsError("one JSON array. Write an object on each line (JSON Lines).")
    is_json = re.match(rb'\s*(.*\n\s*)?\{\s*"[^"]*"\s*:', first)  # The first line may be cut.
    if reading.format == "jsonl" or (is_json and not reading.format):
        return JsonLines(first, blocks)
    return Delimited(first, blocks)


def layout_of(name: str, syntax: Syntax, choices: FactOptions, reading: FileOptions) -> TableLayout:
    """Return the layout under the first way of cutting the rows that gives facts."""
    refusals = []
    for sample in syntax.samples():
        try:
            return _recognise(name, sample, syntax.has_header, choices, reading)
        except NotEventsError as error:
            refusals.append(error)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    raise refusals[0]  # It is about the likeliest way.


def _recognise(
    name: str, sample: Sample, has_header: bool, choices: FactOptions, reading: FileOptions
) -> TableLayout:
    if not any(sample):
        raise NotEventsError("empty, or has no row near its start.")
    for feed, recognise in FEEDS.items():
        is_wanted = reading.format == feed or not (reading.format or reading.columns)
        if is_wanted and (layout := recognise(sample, choices)):
            return layout
    if reading.format in FEEDS:
        raise NotEventsError(f"not in the format {reading.format}.")
    return plain_layout.recognise(name, sample, has_header, reading)
