"""One look at a feed: ingest what is new, so that no bad file holds up the others.

The store alone says which files are done. So a poll that is killed loses and repeats nothing.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from cluster.common.errors import InputError, RunError, message_of
from cluster.storage.errors import StorageError
from cluster.storage.folder import Folder, Url
from data_service.ingestion.appending import append
from data_service.ingestion.parsing.request import Request, make_parser
from data_service.ingestion.stamps import files_to_fetch
from data_service.live.gdelt_list import GdeltList
from data_service.live.watched_files import WatchedFiles
from data_service.provenance.ledger import Ledger
from data_service.readers.feeds.options import FileOptions
from data_service.readers.syntax.files import File
from data_service.store.store import open_store

Source = GdeltList | WatchedFiles
FILES_AN_INGEST = 96  # This bounds the memory of catching up.
LONGEST_PAUSE = 96  # In polls.
LONGEST_PAUSE_IN_OUTAGE = 2  # With 1, a file that always fails so would hold up all later ones.


@dataclass
class Polled:
    files: int = 0
    facts: int = 0
    problems: list[str] = field(default_factory=list)
    """Also of the files that wait for their next try."""


@dataclass
class _Failure:
    message: str
    pause: int
    """The polls from one try to the next. It doubles, since most bad files stay bad."""
    next_poll: int


class Poller:
    def __init__(
        self, sources: Iterable[Url], store: Folder, reading: FileOptions, catch_up: float
    ) -> None:
        self.sources: list[Source] = [
            GdeltList(place, catch_up) if GdeltList.is_at(place) else WatchedFiles(place)
            for place in map(Folder.at, sources)
        ]
        self._store, self._reading, self._polls = store, reading, 0
        # By a file's stamp, so that one which has been mended is tried at once.
        self._failures: dict[Source, dict[str, _Failure]] = {one: {} for one in self.sources}

    def poll(self) -> Polled:
        polled = Polled()
        self._polls += 1
        for source in self.sources:
            try:
                self._take_new(source, polled)
            except Exception as error:
                polled.problems.append(message_of(error))
            polled.problems += [failure.message for failure in self._failures[source].values()]
        return polled

    def _take_new(self, source: Source, polled: Polled) -> None:
        store, failures = open_store(self._store.url), self._failures[source]
        parser = make_parser(self._request([]), store)
        pending = files_to_fetch(parser, Ledger(store), source.files(store, polled.problems))
        for gone in failures.keys() - set(map(_key, pending)):
            del failures[gone]
        waiting = {key for key, failure in failures.items() if failure.next_poll > self._polls}
        due = [file for file in pending if _key(file) not in waiting]
        for start in range(0, len(due), FILES_AN_INGEST):
            files = due[start : start + FILES_AN_INGEST]
            if len(files) > 1 and not failures.keys() & set(map(_key, files)):
                with suppress(Exception):  # One at a time, they will show whose fault it was.
                    self._ingest(source, files, polled)
                    continue
            for file in files:
                try:
                    self._ingest(source, [file], polled)
                except Exception as error:
                    is_outage = isinstance(error, StorageError | RunError)
                    longest = LONGEST_PAUSE_IN_OUTAGE if is_outage else LONGEST_PAUSE
                    self._note_failure(source, file, message_of(error), longest)
                    if not isinstance(error, InputError):
                        return  # In an outage, every other file would wait as long in vain.

    def _ingest(self, source: Source, files: list[File], polled: Polled) -> None:
        _, outcome = append(self._request([source.fetched(file) for file in files]))
        polled.files += outcome.files
        polled.facts += outcome.facts
        for file in files:
            skipped = [name for name in outcome.skipped if f"{name}/".startswith(f"{file.url}/")]
            if skipped:
                self._note_failure(source, file, f"{skipped[0]} is {outcome.skipped[skipped[0]]}")
            else:
                self._failures[source].pop(_key(file), None)

    def _note_failure(
        self, source: Source, file: File, message: str, longest_pause: int = LONGEST_PAUSE
    ) -> None:
        before = self._failures[source].get(_key(file))
        pause = min(2 * before.pause, longest_pause) if before else 1
        if file.url not in message:
            message = f"{file.url}: {message}"
        self._failures[source][_key(file)] = _Failure(message, pause, self._polls + pause)

    def _request(self, files: list[File]) -> Request:
        return Request(files, self._store, {}, self._reading, aliases=None)


def _key(file: File) -> str:
    return file.stamp or file.url
