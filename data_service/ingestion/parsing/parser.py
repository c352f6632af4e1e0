"""Files become blocks of events, and every row that does not is given a reason."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO

import numpy as np
import pyarrow as pa
import xxhash

from cluster.common.errors import InputError
from cluster.storage.versions import Versions
from data_service.core.clock import Clock, time_label
from data_service.core.histogram import Histogram, add_up
from data_service.ingestion.blocks import BlockSummary, Piece, make_block
from data_service.ingestion.parsing.intervals import at_each_step
from data_service.ingestion.parsing.outcomes import (
    FAR_DATE,
    FIRST_MALFORMED_CODE,
    KEPT_CODE,
    NOT_UTF8,
    PARSING_OUTCOMES,
    OutcomeCodes,
    classify_rows,
    count_by_root,
)
from data_service.ingestion.parsing.report import Report, most_malformed, rows_read
from data_service.provenance.accounts import NO_ROOT
from data_service.provenance.aliases import Aliases
from data_service.provenance.coverage import as_stretches, joined, within
from data_service.readers import recognition
from data_service.readers.feeds.events import Events
from data_service.readers.feeds.options import FactOptions, FileOptions
from data_service.readers.id_maps import IdMaps
from data_service.readers.plain.doubts import notes_on_names
from data_service.readers.splits import SplitFolder
from data_service.readers.syntax.archives import unpacked
from data_service.readers.syntax.blocks import UNDECODED
from data_service.readers.syntax.columns import Cells, Mask
from data_service.readers.syntax.files import File, NotEventsError
from data_service.readers.syntax.layout import Chunk, Malformed, TableLayout
from data_service.store.manifest import EARLIEST, LATEST

BLOCK_ROWS = 2**19
# Malformed rows wait in memory. Past this many, a file's share of them is checked as it is read.
EARLY_CHECK_MALFORMED = 100_000
HINTS = {NOT_UTF8: " Give its --encoding.", FAR_DATE: " If it is right, give --keep-far-dates."}
PARTIAL_DATE_HINT = " An unknown month needs --step year, and an unknown day --step month or year."


@dataclass(frozen=True)
class Parser:
    """The task that parses a group of files. It writes only their malformed rows to the store."""

    choices: FactOptions
    reading: FileOptions
    aliases: Aliases
    versions: Versions
    plausible: tuple[int, int] = (EARLIEST, LATEST)
    """A date outside this stretch of Unix time is far off."""
    remembered: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The store's earlier `--columns`, by the hash of the header that they were given for."""
    split_folders: Sequence[tuple[SplitFolder, IdMaps]] = field(default=(), compare=False)

    def stamp(self, file: File) -> str | None:
        """Hash a file's URL, size and modification time, and the options that change its text."""
        options = repr([self.reading.columns, self.reading.encoding, self.reading.format])
        options += self.reading.further_readings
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
        name, reading, id_maps = report.name, self.reading, None
        for folder, maps in self.split_folders:
            if folder.holds(name):
                report.split, report.split_folder, id_maps = (
                    folder.split_of(name),
                    folder.path,
                    maps,
                )
                if folder.is_openke and not reading.columns:
                    reading = reading.model_copy(update={"columns": "1,3,2"})
        digest, dates_digest = xxhash.xxh3_128(), xxhash.xxh3_64()
        syntax = recognition.syntax_of(file, name, stream, reading, digest.update)
        layout = recognition.layout_of(name, syntax, self.choices, reading, self.remembered)
        if report.split in ("valid", "test"):  # They may be too short to show their relations.
            layout = replace(layout, sure=layout.sure | {"relation"})
        reader = recognition.reader_of(name, layout, self.choices, reading)
        self._note_layout(report, layout)
        malformed: list[Malformed] = []
        for chunk in recognition.chunks_of(name, syntax, layout):
            malformed += chunk.malformed
            report.rows.update((NO_ROOT, row.reason) for row in chunk.malformed)
            report.rows.update({(NO_ROOT, reason): n for reason, n in chunk.dropped.items() if n})
            if len(chunk.lines):
                cells = Cells(chunk.cells, layout.missing)
                events = reader(cells, chunk)
                codes = classify_rows(events, cells, chunk, layout)
                if events.times is not None and events.dated:
                    dates_digest.update(events.times[codes == KEPT_CODE].tobytes())
                    self._mark_far_dates(events.times, codes)
                malformed += _malformed_rows(chunk, codes)
                if layout.feed == "table":
                    report.notes += notes_on_names(cells, reading)
                events = id_maps.named(name, events) if id_maps else events
                yield from self._kept_rows(report, layout, chunk, events, codes)
            allowed = reading.max_malformed * report.rows.total()
            if len(malformed) > max(EARLY_CHECK_MALFORMED, allowed):
                self._set_aside(report, malformed)
                raise self.too_many_malformed([report])
        if layout.feed == "table":  # Other columns of the same file are other facts.
            digest.update(repr(sorted(layout.columns.items())).encode())
        digest.update(reading.further_readings.encode())
        report.digest, report.dates_digest = digest.hexdigest(), dates_digest.hexdigest()
        self._set_aside(report, malformed)

    def _note_layout(self, report: Report, layout: TableLayout) -> None:
        report.feed, report.notes = layout.feed, list(layout.notes)
        report.columns = recognition.columns_taken(layout, self.choices)
        report.header_key = recognition.header_key(layout.header) if layout.header else None

    def _kept_rows(
        self, report: Report, layout: TableLayout, chunk: Chunk, events: Events, codes: OutcomeCodes
    ) -> Iterator[Piece]:
        """Count the classified rows, and yield those that are kept."""
        if events.ends is not None:
            clock, before = Clock.of(self.choices.step), report.rows.total()
            events, codes = at_each_step(report.name, chunk, events, codes, clock, before)
        is_kept = codes == KEPT_CODE
        if events.times is not None and events.dated:
            self._note_coverage(report, layout, events, events.times[is_kept])
        report.rows.update(count_by_root(events.relation, codes))
        if is_kept.any():
            piece = self._piece(report, events, is_kept)
            report.example = report.example or self._first_fact(report, piece)
            yield piece

    def _first_fact(self, report: Report, piece: Piece) -> list[str | int]:
        subject, relation, target, time = (column[0].as_py() for column in piece.rows.columns[:4])
        names = piece.entities[subject], piece.relations[relation], piece.entities[target]
        clock = self.choices.step if report.time == "dates" else None
        times = [] if report.time == "none" else [time_label(time, clock)]
        return [*(name.as_py() for name in names), *times]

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
        malformed = [row._replace(text=row.text.replace(UNDECODED, "\ufffd")) for row in malformed]
        first = min(malformed)
        hint = HINTS.get(first.reason, "")
        if first.reason == "bad date" and re.search(r"\d{4}(-\d\d)?-(##|00)", first.text):
            hint = PARTIAL_DATE_HINT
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


def _malformed_rows(chunk: Chunk, codes: OutcomeCodes) -> Iterator[Malformed]:
    for row in np.flatnonzero(codes >= FIRST_MALFORMED_CODE).tolist():
        line = int(chunk.lines[row])
        yield Malformed(line, PARSING_OUTCOMES[codes[row]], chunk.text_of(line))
