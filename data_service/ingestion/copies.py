"""When a file is withdrawn, its facts stay if another file has the same text."""

from dataclasses import replace

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.runtime.tasks import TaskRunner
from cluster.storage.folder import Folder
from data_service.ingestion import stamps
from data_service.ingestion.committing import ParsedFiles
from data_service.ingestion.parsing.request import Request, make_parser, parse
from data_service.provenance.accounts import REVISED
from data_service.provenance.ledger import Ledger
from data_service.readers.feeds.options import FileOptions
from data_service.readers.syntax.files import list_files
from data_service.store.store import Store


def with_copies(before: Store, after: Store, withdrawn_files: set[str]) -> Store:
    """Take again the texts that a withdrawal has dropped, from other files that have them too.

    A copy has no reports of its own, so it is read in place of the file that it was a copy of.
    """
    ledger = Ledger(after)
    left = {entry.digest for entry in ledger.entries()}
    gone = [entry for entry in Ledger(before).entries() if entry.digest not in left]
    digests = {entry.digest for entry in gone}
    cache = stamps.read_cache(before.folder)
    copies = {url for url, (_, tables) in cache.items() if digests & dict(tables).keys()}
    copies |= {entry.source for entry in gone if not entry.is_in(withdrawn_files)}
    changed = after
    for url in sorted(copies - withdrawn_files):
        try:
            request = Request(list_files([Folder.at(url)]), before.folder, {}, FileOptions(), None)
            parser, here = make_parser(request, changed), TaskRunner(on_cluster=False)
            blocks, reports = parse(parser, request.files, here, cores=1)
            if same := [report for report in reports if report.digest in digests]:
                changed, _ = ParsedFiles(parser, blocks, same, here).added_to(changed)
                say(f"{url} has the same text, so its facts stay.")
        except InputError as error:
            say(f"Warning: {url} had the same text, but its facts go. {error}")

    for entry in ledger.entries():
        overlaps = any(
            a <= entry.times[1] and b >= entry.times[0] for a, b in (e.times for e in gone)
        )
        if overlaps and any(outcome == REVISED for _, outcome in entry.row_outcomes):
            say(f"{entry.source} may revise events that are gone now. --replace would take those.")
    return replace(changed, version=after.version)
