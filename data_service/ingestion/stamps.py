"""Knowing a file by its URL, size and modification time, so that it is not fetched again.

The ledger has the stamp that a file had when it was taken. A cache beside the versions has those of
copies and of files that were touched since, so that noting them publishes nothing.
"""

from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from cluster.storage.errors import MissingFileError
from cluster.storage.folder import Folder, json_bytes
from data_service.ingestion.intake import holds_reading
from data_service.ingestion.parsing.parser import Parser
from data_service.ingestion.parsing.report import Report
from data_service.provenance.ledger import Entry, Ledger
from data_service.readers.syntax.files import File

CACHE = "stamps/known.json"
Cache = dict[str, tuple[str, list[tuple[str, str | None]]]]
"""By a file's URL: its stamp with the options, and each table's digests of text and of dates."""
CACHE_JSON = TypeAdapter(Cache)


def files_to_fetch(parser: Parser, ledger: Ledger, files: list[File]) -> list[File]:
    reading = parser.reading
    by_stamp = ledger.by("stamp", map(parser.stamp, files))

    def is_read_alike(entry: Entry) -> bool:
        return reading.date_order in (None, entry.date_order) and holds_reading(entry, reading)

    files = [
        f for f in files if not any(map(is_read_alike, by_stamp.get(parser.stamp(f) or "", [])))
    ]
    cache = read_cache(parser.versions.folder) if files else {}
    cached = {
        file.url: cache[file.url][1]
        for file in files
        if file.url in cache and cache[file.url][0] == _key(parser, parser.stamp(file))
    }
    by_digest = ledger.by("digest", (digest for tables in cached.values() for digest, _ in tables))

    def is_still_held(digest: str, dates: str | None) -> bool:
        entries = by_digest.get(digest, [])
        return any(e.dates_digest == dates and holds_reading(e, reading) for e in entries)

    known = {url for url, tables in cached.items() if all(is_still_held(*one) for one in tables)}
    return [file for file in files if file.url not in known]


def remember(parser: Parser, ledger: Ledger, reports: list[Report]) -> None:
    """Note the files that were fetched in vain. Of two writers one wins, which costs a fetch."""
    by_digest = ledger.by("digest", (report.digest for report in reports))
    noted: Cache = {}
    for report in reports:
        if report.stamp and report.digest in by_digest:
            _, tables = noted.setdefault(report.file, (_key(parser, report.stamp), []))
            tables.append((report.digest, by_digest[report.digest][-1].dates_digest))
    if noted:
        folder = parser.versions.folder
        folder.write(CACHE, json_bytes(read_cache(folder) | noted))


def forget(folder: Folder, urls: set[str]) -> None:
    if urls & (cache := read_cache(folder)).keys():
        folder.write(CACHE, json_bytes({url: cache[url] for url in cache.keys() - urls}))


def read_cache(folder: Folder) -> Cache:
    with suppress(MissingFileError, ValidationError):
        return CACHE_JSON.validate_json(folder.read(CACHE))
    return {}


def _key(parser: Parser, stamp: str | None) -> str:
    return f"{stamp} {parser.reading.date_order}"
