"""The first stage: files become blocks of events, and every row that does not is given a reason."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from cluster.common.errors import InputError
from cluster.storage.versions import Versions
from data_service.core.clock import Clock
from data_service.ingestion.aliases import Aliases
from data_service.ingestion.blocks import BlockSummary, Piece, make_block
from data_service.readers.feeds.codebooks import root_of
from data_service.readers.feeds.dates import NO_TIME
from data_service.readers.feeds.events import Events
from data_service.readers.feeds.options import FactOptions, FileOptions
from data_service.readers.recognition import READERS, layout_of, syntax_of
from data_service.readers.syntax.blocks import BLANK
from data_service.readers.syntax.columns import Cells, Mask, holds
from data_service.readers.syntax.files import File, NotEventsError, unpacked
from data_service.readers.syntax.layout import Chunk, Feed, Malformed, TableLayout

BLOCK_ROWS = 2**19
HOPELESS = 100_000  # Malformed rows of one file, after which its share is judged at once.
KEPT = "kept"
NOT_UTF8, UNREADABLE = "not UTF-8", "\N{REPLACEMENT CHARACTER}"
MALFORMED = (NOT_UTF8, "bad date", "bad code")
REASONS = (KEPT, "no actor", "no relation", *MALFORMED)


@dataclass
class Report:
    """What became of one table: a file, or a member of an archive."""

    name: str
    stamp: str | None
    skipped: str = ""
    """What it is instead of a table of facts."""
    digest: str = ""
    feed: Feed = "table"
    time: str = ""
    """`dates`, `numbers` or `none`; nothing if it has no rows."""
    rows: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By CAMEO root and by fate: KEPT, or a reason."""
    malformed: int = 0
    example: str = ""
    side_file: str | None = None
    covered_until: int | None = None
    """The second up to which its events reach."""


@dataclass(frozen=True)
class Parser:
    choices: FactOptions
    reading: FileOptions
    aliases: Aliases
    versions: Versions

    def stamp(self, file: File) -> str | None:
        """Of a file and the way it is read."""
        way = repr([self.reading.columns, self.reading.encoding, self.reading.format])
        return file.stamp and xxhash.xxh3_128_hexdigest((file.stamp + way).encode())

    def __call__(
        self, files: list[File]
    ) -> Iterator[tuple[BlockSummary, pa.Table] | tuple[list[Report], None]]:
        reports: list[Report] = []
        pieces: list[Piece] = []
        kind: tuple[Feed, pa.Schema] = ("table", None)
        size = 0
        for report, piece in self._pieces(files, reports):
            if pieces and (size >= BLOCK_ROWS or kind != (report.feed, piece.rows.schema)):
                yield make_block(kind[0], pieces)
                pieces, size = [], 0
            kind, size = (report.feed, piece.rows.schema), size + len(piece.rows)
            pieces.append(piece)
        if pieces:
            yield make_block(kind[0], pieces)
        yield reports, None

    def _pieces(self, files: list[File], reports: list[Report]) -> Iterator[tuple[Report, Piece]]:
        for file in files:
            before = len(reports)
            with unpacked(file) as members:
                for name, stream in members:
                    reports.append(report := Report(name, self.stamp(file)))
                    try:
                        yield from ((report, piece) for piece in self._read(file, stream, report))
                    except NotEventsError as error:
                        report.skipped = str(error)
            if len(reports) == before:
                reports.append(Report(file.url, None, skipped="an empty archive."))

    def _read(self, file: File, stream: IO[bytes], report: Report) -> Iterator[Piece]:
        digest = xxhash.xxh3_128()
        syntax = syntax_of(file, report.name, stream, self.reading, digest.update)
        layout = layout_of(report.name, syntax, self.choices, self.reading)
        reader = READERS[layout.feed](report.name, layout, self.choices, self.reading)
        report.feed, malformed = layout.feed, []
        for chunk in syntax.chunks(layout):
            malformed += chunk.malformed
            report.rows.update(("", row.reason) for row in chunk.malformed)
            if len(chunk.lines):
                cells = Cells(chunk.cells, layout.missing)
                events = reader(cells, chunk)
                fates = _fates(events, cells, chunk, layout)
                _count(report, events, fates)
                for row in np.flatnonzero(fates >= REASONS.index(MALFORMED[0])).tolist():
                    line = int(chunk.lines[row])
                    malformed.append(Malformed(line, REASONS[fates[row]], chunk.text_of(line)))
                if (fates == 0).any():
                    yield self._piece(report, events, fates == 0)
            if len(malformed) > max(HOPELESS, self.reading.max_malformed * report.rows.total()):
                self._set_aside(report, malformed)
                raise too_many_malformed([report], self.reading, self.versions)
        if layout.feed == "table":  # Other columns of the same file are other facts.
            digest.update(repr(sorted(layout.columns.items())).encode())
        report.digest = digest.hexdigest()
        self._set_aside(report, malformed)

    def _piece(self, report: Report, events: Events, kept: Mask) -> Piece:
        times = np.zeros(kept.sum(), np.int64) if events.times is None else events.times[kept]
        report.time = "none" if events.times is None else "dates" if events.dated else "numbers"
        if report.time == "dates":
            end = int(times.max()) + events.lasts
            report.covered_until = max(end, report.covered_until or end)
            times = Clock.of(self.choices.step).steps(times)
        subjects, objects = events.subject, events.object
        rows = {
            "subject": subjects.codes[kept],
            "relation": events.relation.codes[kept],
            "object": objects.codes[kept] + len(subjects.values),
            "time": times,
            **({} if events.keys is None else {"key": events.keys[kept]}),
        }
        names = self.aliases.apply(pa.concat_arrays([subjects.values, objects.values]))
        return Piece(report.name, pa.table(rows), names, events.relation.values)

    def _set_aside(self, report: Report, malformed: list[Malformed]) -> None:
        if malformed:
            first = min(malformed)
            hint = " Give its --encoding." if first.reason == NOT_UTF8 else ""
            report.malformed = len(malformed)
            report.example = (
                f"{report.name}, line {first.line}: {first.reason} in {first.text[:120]!r}.{hint}"
            )
            rows = ({"source": report.name, **row._asdict()} for row in sorted(malformed))
            text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            report.side_file = self.versions.add_file("malformed", ".jsonl", text.encode())


def too_many_malformed(
    reports: list[Report], reading: FileOptions, versions: Versions
) -> InputError:
    worst = max(reports, key=lambda report: report.malformed)
    malformed, rows = sum(r.malformed for r in reports), sum(r.rows.total() for r in reports)
    return InputError(
        f"{malformed:,} of {rows:,} rows are malformed, which is more than --max-malformed "
        f"{reading.max_malformed:g}. Nothing was added. {worst.example} "
        f"That file's are listed in {versions.folder / str(worst.side_file)}"
    )


def _fates(events: Events, cells: Cells, chunk: Chunk, layout: TableLayout) -> np.ndarray:
    """For each row, its position in REASONS; -1 for an empty row or a repeated header."""
    names = (events.subject, events.relation, events.object)
    no_relation = events.relation.is_missing
    if layout.feed != "table":  # A code that is there, but that CAMEO does not have.
        no_relation = no_relation & cells.get("relation", events.relation).is_missing
    garbled = [column for column in names if holds(column.values, UNREADABLE)]
    causes = {
        NOT_UTF8: np.any([c.where(pc.match_substring(c.values, UNREADABLE)) for c in garbled], 0),
        "no actor": events.subject.is_missing | events.object.is_missing,
        "no relation": no_relation,
        "bad code": events.relation.is_missing,
        "bad date": np.False_ if events.times is None else events.times == NO_TIME,
    }
    fates = np.select(list(causes.values()), list(map(REASONS.index, causes)), 0)

    for row in np.flatnonzero(np.all([column.is_missing for column in names], 0)):
        if BLANK.fullmatch(chunk.text_of(chunk.lines[row])):
            fates[row] = -1
    if header := layout.header:
        is_header = np.ones(len(fates), bool)
        for role, at in layout.columns.items():
            heading = header[at].strip('" ').lower()
            if is_header.any():
                words = pc.utf8_ltrim(pc.utf8_lower(cells[role].values), '\ufeff"')
                is_header &= cells[role].where(pc.equal(words, heading))
        fates[is_header] = -1
    return fates


def _count(report: Report, events: Events, fates: np.ndarray) -> None:
    roots = [int(root_of(name) or 0) for name in events.relation.values.to_pylist()]
    pairs = np.array(roots)[events.relation.codes] * len(REASONS) + fates
    for pair, size in enumerate(np.bincount(pairs[fates >= 0]).tolist()):
        if size:
            root, fate = divmod(pair, len(REASONS))
            report.rows[f"{root:02d}" if root else "", REASONS[fate]] += size
