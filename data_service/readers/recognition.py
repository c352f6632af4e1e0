"""Recognising what a stream holds: first its syntax, then which feed it is."""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import IO

import pyarrow as pa
import xxhash

from cluster.common.errors import InputError
from data_service.readers.feeds import gdelt, icews
from data_service.readers.feeds.events import HEADER_ROWS, Events, plain_name
from data_service.readers.feeds.options import FactOptions, FileOptions
from data_service.readers.plain import declared, doubts
from data_service.readers.plain import layout as plain
from data_service.readers.plain.reader import Reader
from data_service.readers.plain.several_actors import one_pair_a_row
from data_service.readers.plain.values import are_dates, column_of
from data_service.readers.syntax import blocks
from data_service.readers.syntax.columns import Cells
from data_service.readers.syntax.delimited import Delimited, is_error_page
from data_service.readers.syntax.files import File, NotEventsError
from data_service.readers.syntax.layout import Chunk, Sample, Syntax, TableLayout
from data_service.readers.syntax.rdf import RDF_START, Rdf
from data_service.readers.syntax.records import JsonLines, Parquet, json_lines_of

CAMEO_FEEDS = {"gdelt": gdelt, "icews": icews}
PARQUET_START = b"PAR1\x15"  # With the first page header's byte, since PAR1 is also a gene's name.
# An array of objects, an indented object, or an object on one line that has such an array.
JSON_DOCUMENT = rb'\s*(\[\s*\{|\{\s*\n|\{[^\n]*":\s*\[\s*\{[^\n]*$)'
RDF_NAME = re.compile(r"(?i)\.(nt|ttl)(\.\w+)?$")
HXL_TAG = re.compile(r"(#[a-z]\w*( ?\+\w+)*)?")
EMPTY = "empty, or has no row near its start."
START_BYTES = 4096


def syntax_of(
    file: File,
    name: str,
    stream: IO[bytes],
    reading: FileOptions,
    on_read: Callable[[bytes], None] = lambda _: None,
    min_width: int = 3,
) -> Syntax:
    """Open the stream as Parquet, RDF, JSON or delimited text.

    Once the chunks have been read, `on_read` has seen the whole content, with text decoded.
    """
    if re.match(r"(?i)readme\b|licen[cs]e(\.\w+)?$", name.rpartition("/")[2]):
        raise NotEventsError("a note for people.")
    start = stream.read(START_BYTES).removeprefix(codecs.BOM_UTF8)
    stream.seek(0)
    if is_error_page(start):
        raise NotEventsError("a web page or a server's error message. Download it again.")

    is_parquet = start.startswith(PARQUET_START) or reading.format == "parquet"
    is_rdf = not reading.format and (RDF_NAME.search(name) or re.match(RDF_START, start))
    if is_parquet or is_rdf or reading.format == "rdf":
        while piece := stream.read(blocks.BLOCK_BYTES):
            file.check_size(stream.tell())
            on_read(piece)
        stream.seek(0)
        try:
            return (Parquet if is_parquet else Rdf)(name, stream, file.check_size)
        except pa.ArrowException as error:
            raise InputError(f"{name} is not a whole Parquet file: {error}") from None

    if re.match(JSON_DOCUMENT, start.replace(b"\0", b"").lstrip(b"\xff\xfe")):
        document = blocks.whole_text(name, stream, reading.encoding, file.check_size)
        stream = blocks.Utf8Text(json_lines_of(document))
    text = _reported(blocks.text_blocks(name, stream, reading.encoding, file.check_size), on_read)
    first = next(text, b"")
    if blocks.is_binary(first):
        raise NotEventsError(
            "not UTF-8 text, Parquet, xlsx or an archive. For UTF-16, give --encoding utf-16."
        )
    if re.match(rb'\s*\[\s*[\["].*\],?\s*(\n|$)', first):
        raise NotEventsError("JSON without keys. Write each row as an object.")
    is_json = re.match(rb'\s*(.*\n\s*)?\{\s*"[^"]*"\s*:', first)  # The first line may be cut.
    if reading.format == "jsonl" or (is_json and not reading.format):
        return JsonLines(first, text)
    is_sheet = isinstance(stream, blocks.Utf8Text)
    return Delimited(first, text, min_width - bool(reading.relation), has_tabs=is_sheet)


def layout_of(
    name: str,
    syntax: Syntax,
    choices: FactOptions,
    reading: FileOptions,
    remembered: Mapping[str, str],
) -> TableLayout:
    """Return the layout under the first way of cutting the rows that gives facts.

    `remembered` are the store's earlier `--columns`, by `header_key`.
    """
    refusals = []
    for sample in syntax.samples():
        options = reading
        if remembered and not reading.columns:
            keys = (header_key(row) for row in sample[:HEADER_ROWS])
            columns = next((remembered[key] for key in keys if key in remembered), None)
            options = reading.model_copy(update={"columns": columns})
        try:
            layout = _recognise(sample, syntax.has_header, choices, options)
        except NotEventsError as error:
            refusals.append(error)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        else:
            layout = _with_options(_without_tag_row(layout, sample), sample, choices, options)
            if options.columns != reading.columns:
                note = f"The store remembers --columns {options.columns} for this header."
                layout = replace(layout, notes=(note, *layout.notes))
            return replace(
                layout, takes_longer_rows=_may_be_longer(layout, sample, syntax, options)
            )
    raise refusals[0]  # It is about the likeliest way.


def header_key(header: list[str]) -> str:
    return xxhash.xxh3_64_hexdigest(",".join(map(plain_name, header)).rstrip(",").encode())


def columns_taken(layout: TableLayout, choices: FactOptions) -> dict[str, str]:
    """Return the heading, or else the number, of the column that each part of a fact is from."""
    columns = dict(layout.columns)
    if layout.feed in CAMEO_FEEDS:
        is_known_date = layout.feed == "gdelt" and choices.date == "known"
        columns["time"] = columns["added" if is_known_date else "day"]
        columns.setdefault("relation", columns.get("text", 0))
        columns = {role: at for role, at in columns.items() if role.split()[0] in plain.ROLES}
    ordered = sorted(columns, key=lambda role: (*plain.ROLES, role).index(role))
    return {role: layout.heading(columns[role]) for role in ordered}


def chunks_of(name: str, syntax: Syntax, layout: TableLayout) -> Iterator[Chunk]:
    declaration = declared.DECLARED.get(layout.feed)
    separator = declaration.actor_separator if declaration else None
    for chunk in syntax.chunks(layout):
        yield one_pair_a_row(name, chunk, separator) if separator else chunk


def reader_of(
    name: str, layout: TableLayout, choices: FactOptions, reading: FileOptions
) -> Callable[[Cells, Chunk], Events]:
    reader = CAMEO_FEEDS[layout.feed].Reader if layout.feed in CAMEO_FEEDS else Reader
    return reader(name, layout, choices, reading)


def _reported(text: Iterator[bytes], on_read: Callable[[bytes], None]) -> Iterator[bytes]:
    mark, replacement = blocks.UNDECODED.encode(), "\N{REPLACEMENT CHARACTER}".encode()
    for block in text:
        # Stores know a file by the hash of its text with U+FFFD. Looking for one byte is fast.
        on_read(block.replace(mark, replacement) if mark[:1] in block else block)
        yield block


def _recognise(
    sample: Sample, has_header: bool, choices: FactOptions, reading: FileOptions
) -> TableLayout:
    if not any(sample):
        raise NotEventsError(EMPTY)
    is_feed = reading.format in (*CAMEO_FEEDS, *declared.DECLARED)
    if is_feed and (reading.relation or reading.each_step):
        raise InputError(f"--relation and --each-step are not for --format {reading.format}.")
    is_open = not (reading.format or reading.columns or reading.relation or reading.each_step)
    for feed, module in CAMEO_FEEDS.items():
        if (is_open or reading.format == feed) and (layout := module.recognise(sample, choices)):
            return layout
    for feed in declared.DECLARED:
        if (is_open or reading.format == feed) and (layout := declared.recognise(feed, sample)):
            return layout
    if is_feed:
        raise NotEventsError(f"not in the format {reading.format}.")
    return plain.recognise(sample, has_header, reading)


def _without_tag_row(layout: TableLayout, sample: Sample) -> TableLayout:
    """The Humanitarian Data Exchange puts a row of HXL tags under the header: `#date+occurred`."""
    rows = sample[layout.first_row : layout.first_row + 1] if layout.header else []
    tags = [cell.strip('" ').lower() for row in rows for cell in row]
    if all(map(HXL_TAG.fullmatch, tags)) and any("+" in tag or tag == "#date" for tag in tags):
        return replace(layout, first_row=layout.first_row + 1)
    return layout


def _with_options(
    layout: TableLayout, sample: Sample, choices: FactOptions, reading: FileOptions
) -> TableLayout:
    layout = doubts.with_missing_marks(layout, sample, reading)
    if layout.feed in CAMEO_FEEDS:  # Their other columns are known, and their files are many.
        return layout
    if choices.actors != FactOptions().actors:
        note = f"--actors {choices.actors} is for GDELT and ICEWS. These names stay as they are."
        layout = replace(layout, notes=(*layout.notes, note))
    return doubts.with_unused_columns(layout, sample)


def _may_be_longer(
    layout: TableLayout, sample: Sample, syntax: Syntax, reading: FileOptions
) -> bool:
    """A row may have further fields unless a separator in a name is likely to have made them."""
    if layout.feed in CAMEO_FEEDS or not isinstance(syntax, Delimited):
        return False
    if not (layout.header or reading.columns):
        return False
    is_chosen = not layout.header and syntax.separator != " "
    if syntax.separator in "\t|" or is_chosen:
        return True
    last = max(layout.columns.values())  # A date there would show that a row has shifted.
    return layout.columns.get("time") == last and are_dates(
        column_of(sample[layout.first_row :], last)
    )
