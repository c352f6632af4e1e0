"""The first stage: files become blocks of events, and every row that does not is given a reason."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Literal

import numpy as np
import pyarrow as pa
import xxhash

from cluster.common.errors import InputError
from cluster.storage.versions import Versions
from data_service.core.clock import Clock
from data_service.core.histogram import Histogram, add_up
from data_service.ingestion.blocks import BlockSummary, Piece, make_block
from data_service.ingestion.outcomes import (
    FAR_DATE,
    FIRST_MALFORMED_CODE,
    KEPT_CODE,
    NOT_UTF8,
    PARSING_OUTCOMES,
    OutcomeCodes,
    classify_rows,
    count_by_root,
)
from data_service.provenance.accounts import NO_ROOT, RowOutcomes
from data_service.provenance.aliases import Aliases
from data_service.provenance.coverage import Stretches, as_stretches, joined, within
from data_service.readers.feeds.events import Events
from data_service.readers.feeds.options import FactOptions, FileOptions
from data_service.readers.recognition import READERS, layout_of, syntax_of
from data_service.readers.syntax.columns import Cells, Mask
from data_service.readers.syntax.files import File, NotEventsError, unpacked
from data_service.readers.syntax.layout import Chunk, Feed, Malformed, TableLayout
from data_service.store.manifest import EARLIEST, LATEST

BLOCK_ROWS = 2**19
# Malformed rows wait in memory. Past this many, a file's share of them is checked as it is read.
EARLY_CHECK_MALFORMED = 100_000
HINTS = {NOT_UTF8: " Give its --encoding.", FAR_DATE: " If it is right, give --keep-far-dates."}

TimeFormat = Literal["dates", "numbers", "none"]
"""How a table or a store tells time. Triples without time have `none`."""


@dataclass
class Report:
    """What parsing found in one table, which is a file or a member of an archive."""

    name: str
    file: str
    """The URL of its file."""
    stamp: str | None
    """Identifies its file without reading it. See `Parser.stamp`."""
    skipped: str = ""
    """If it cannot be used, the reason, as the end of a sentence that begins "It is"."""
    digest: str = ""
    """A hash of its text, by which a copy under another name is recognised."""
    feed: Feed = "table"
    time: TimeFormat | None = None
    """None until a row has been kept."""
    rows: RowOutcomes = field(default_factory=Counter)
    malformed: int = 0
    first_malformed: str = ""
    """A sentence for messages, which quotes the first malformed row."""
    side_file: str | None = None
    """The file in the store that lists its malformed rows."""
    covered_until: int | None = None
    """The second up to which its events reach."""
    covers: Stretches = field(default_factory=lambda: as_stretches([]))
    times: Histogram = field(default_factory=lambda: add_up([]))
    """Of the rows that were kept, in the store's unit."""
    dates_digest: str = ""
    """A hash of the rows' times, far-off ones too, which tells two orders of dates apart."""

    @property
    def far_dates(self) -> int:
        return sum(count for (_, outcome), count in self.rows.items() if outcome == FAR_DATE)


@dataclass(frozen=True)
class Parser:
    """The task that parses a group of files. It writes only their malformed rows to the store."""

    choices: FactOptions
    reading: FileOptions
    aliases: Aliases
    versions: Versions
    plausible: tuple[int, int] = (EARLIEST, LATEST)
    """A date outside this stretch of Unix time is far off."""

    def stamp(self, file: File) -> str | None:
        """Hash a file's URL, size and modification time, and the options that change its text."""
        options = repr([self.reading.columns, self.reading.encoding, self.reading.format])
        return file.stamp and xxhash.xxh3_128_hexdigest((file.stamp + options).encode())

    def __call__(
        self, files: list[File]
    ) -> Iterator[tuple[BlockSummary, pa.Table] | tuple[list[Report], None]]:
        """Yield the files' rows in blocks, and then the reports on all their tables."""
        reports: list[Report] = []
        pieces: list[Piece] = []
        row_count = 0
        for piece in self._read_files(files, reports):
            if pieces and (row_count >= BLOCK_ROWS or not piece.can_follow(pieces[-1])):
                yield make_block(pieces)
                pieces, row_count = [], 0
            pieces.append(piece)
            row_count += len(piece.rows)
        if pieces:
            yield make_block(pieces)
        yield reports, None

    def _read_files(self, files: list[File], reports: list[Report]) -> Iterator[Piece]:
        """Yield the rows that are kept, and add a report on each table to `reports`."""
        for file in files:
            is_empty = True
            with unpacked(file) as members:
                for name, stream in members:
                    is_empty = False
                    report = Report(name, file.url, self.stamp(file))
                    reports.append(report)
                    try:
                        yield from self._read_table(file, stream, report)
                    except NotEventsError as error:
                        report.skipped = str(error)
            if is_empty:
                reports.append(Report(file.url, file.url, stamp=None, skipped="an empty archive."))

    def _read_table(self, file: File, stream: IO[bytes], report: Report) -> Iterator[Piece]:
        digest, dates_digest = xxhash.xxh3_128(), xxhash.xxh3_64()
        syntax = syntax_of(file, report.name, stream, self.reading, digest.update)
        layout = layout_of(report.name, syntax, self.choices, self.reading)
        reader = READERS[layout.feed](report.name, layout, self.choices, self.reading)
        report.feed = layout.feed
        malformed: list[Malformed] = []
        for chunk in syntax.chunks(layout):
            malformed += chunk.malformed
            report.rows.update((NO_ROOT, row.reason) for row in chunk.malformed)
            if len(chunk.lines):
                cells = Cells(chunk.cells, layout.missing)
                events = reader(cells, chunk)
                codes = classify_rows(events, cells, chunk, layout)
                if events.times is not None and events.dated:
                    dates_digest.update(events.times[codes == KEPT_CODE].tobytes())
                    self._mark_far_dates(events.times, codes)
                    self._note_coverage(report, layout, events, events.times[codes == KEPT_CODE])
                report.rows.update(count_by_root(events.relation, codes))
                malformed += _malformed_rows(chunk, codes)
                is_kept = codes == KEPT_CODE
                if is_kept.any():
                    yield self._piece(report, events, is_kept)
            allowed = self.reading.max_malformed * report.rows.total()
            if len(malformed) > max(EARLY_CHECK_MALFORMED, allowed):
                self._set_aside(report, malformed)
                raise self.too_many_malformed([report])
        if layout.feed == "table":  # Other columns of the same file are other facts.
            digest.update(repr(sorted(layout.columns.items())).encode())
        report.digest, report.dates_digest = digest.hexdigest(), dates_digest.hexdigest()
        self._set_aside(report, malformed)

    def _mark_far_dates(self, seconds: np.ndarray, codes: OutcomeCodes) -> None:
        start, end = self.plausible
        is_far = (codes == KEPT_CODE) & ((seconds < start) | (seconds >= end))
        codes[is_far] = PARSING_OUTCOMES.index(FAR_DATE)

    def _note_coverage(
        self, report: Report, layout: TableLayout, events: Events, seconds: np.ndarray
    ) -> None:
        """`seconds` are the times of the rows that are kept."""
        covers = as_stretches([])
        if len(seconds):
            end = int(seconds.max()) + events.duration
            report.covered_until = max(end, report.covered_until or end)
            covers = as_stretches([seconds.min(), end])
        if events.covers is not None:
            is_dated_alike = self.choices.date == "known"
            covers = within(events.covers, *self.plausible) if is_dated_alike else events.covers
        covers = joined(np.concatenate([report.covers, covers]))
        # Only GDELT's own files, which may have been joined, have rows in every stretch that they
        # cover. Any other table stands for all the time between its rows.
        if len(covers) and (layout.feed != "gdelt" or layout.header):
            covers = as_stretches([covers[0, 0], covers[-1, 1]])
        report.covers = covers

    def _piece(self, report: Report, events: Events, is_kept: Mask) -> Piece:
        subjects, objects = events.subject, events.object
        # Subjects and objects share one list of names, in which the objects' come second.
        entities = self.aliases.apply(pa.concat_arrays([subjects.values, objects.values]))
        columns = {
            "subject": subjects.codes[is_kept],
            "relation": events.relation.codes[is_kept],
            "object": objects.codes[is_kept] + len(subjects.values),
            "time": self._times(report, events, is_kept),
        }
        if events.keys is not None:
            columns["key"] = events.keys[is_kept]
        if links := events.links:
            has_none = links.is_missing[is_kept]
            indices = pa.array(links.codes[is_kept], mask=has_none)
            columns["link"] = pa.DictionaryArray.from_arrays(indices, links.values.fill_null(""))
        report.times = add_up([report.times, Histogram.of(columns["time"])])
        return Piece(report.name, report.feed, pa.table(columns), entities, events.relation.values)

    def _times(self, report: Report, events: Events, is_kept: Mask) -> np.ndarray:
        """Return the kept rows' times in the store's unit, and note their format."""
        if events.times is None:
            report.time = "none"
            return np.zeros(is_kept.sum(), np.int64)
        if not events.dated:
            report.time = "numbers"
            return events.times[is_kept]
        report.time = "dates"
        return Clock.of(self.choices.step).steps(events.times[is_kept])

    def _set_aside(self, report: Report, malformed: list[Malformed]) -> None:
        """Write a table's malformed rows to the store, for the user to look at."""
        if not malformed:
            return
        first = min(malformed)
        hint = HINTS.get(first.reason, "")
        report.malformed = len(malformed)
        report.first_malformed = (
            f"{report.name}, line {first.line}: {first.reason} in {first.text[:120]!r}.{hint}"
        )
        rows = ({"source": report.name, **row._asdict()} for row in sorted(malformed))
        text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        report.side_file = self.versions.add_file("malformed", ".jsonl", text.encode())

    def too_many_malformed(self, reports: list[Report]) -> InputError:
        malformed = sum(report.malformed for report in reports)
        worst = most_malformed(reports)
        return InputError(
            f"{malformed:,} of {rows_read(reports):,} rows are malformed, which is more than "
            f"--max-malformed {self.reading.max_malformed:g}. Nothing was added. "
            f"{worst.first_malformed} "
            f"That file's are listed in {self.versions.folder / str(worst.side_file)}"
        )


def rows_read(reports: list[Report]) -> int:
    return sum(report.rows.total() for report in reports)


def most_malformed(reports: list[Report]) -> Report:
    return max(reports, key=lambda report: report.malformed)


def _malformed_rows(chunk: Chunk, codes: OutcomeCodes) -> Iterator[Malformed]:
    for row in np.flatnonzero(codes >= FIRST_MALFORMED_CODE).tolist():
        line = int(chunk.lines[row])
        yield Malformed(line, PARSING_OUTCOMES[codes[row]], chunk.text_of(line))
