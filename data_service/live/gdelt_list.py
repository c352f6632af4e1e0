"""GDELT 2.0's own lists of files, over HTTP.

`lastupdate.txt` names the newest quarter-hour's files, and `masterfilelist.txt` beside it all of
them, oldest first. A line has a file's size, its MD5 sum and its URL.
"""

import calendar
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from time import strptime

import requests

from cluster.common.errors import InputError, RunError, TidegraphError, message_of
from cluster.common.shell import say
from cluster.storage.folder import Folder
from data_service.provenance.coverage import QUARTER_HOUR, gdelt_stretches
from data_service.provenance.ledger import Ledger
from data_service.readers.syntax.files import File
from data_service.store.store import Store

LATEST_LIST, WHOLE_LIST = "lastupdate.txt", "masterfilelist.txt"
EVENT_FILE = re.compile(rb"(\d+) ([0-9a-f]{32}) \S*/((\d{14})\.export\.CSV\.zip)\s*")
LIST_BYTES_A_QUARTER_HOUR = 1024  # Its three lines take about a third of that.
LARGEST_FILE = 256 * 2**20
PIECE_BYTES, WAIT_SECONDS = 2**16, 60


@dataclass(frozen=True)
class GdeltList:
    """The files are fetched from beside the list, whatever host it names. So a mirror works."""

    place: Folder
    catch_up: float
    """How many seconds before the newest file a missed one is still fetched."""

    @staticmethod
    def is_at(place: Folder) -> bool:
        return place.url.startswith(("http://", "https://")) and place.name == LATEST_LIST

    def files(self, store: Store, problems: list[str]) -> list[File]:
        """List the files that the store lacks, oldest first. A partial failure joins `problems`."""
        listed = self._read(LATEST_LIST)
        if not listed:
            raise RunError(f"{self.place} names no file of events.")
        newest = max(listed)
        lacking = self._lacking(store, newest)
        if lacking and lacking != [newest]:
            # Only the end is needed, of some hundred megabytes. It may have grown meanwhile.
            last_bytes = ((newest - lacking[0]) // QUARTER_HOUR + 8) * LIST_BYTES_A_QUARTER_HOUR
            try:
                listed = self._read(WHOLE_LIST, last_bytes, since=lacking[0]) | listed
            except TidegraphError as error:
                problems.append(f"Missed files have to wait. {message_of(error)}")
        return [listed[time] for time in lacking if time in listed]

    def fetched(self, file: File) -> File:
        """Download a listed file, and check its sum."""
        content = bytearray()
        with _reply_of(file.source) as reply:
            for piece in reply.iter_content(PIECE_BYTES):
                content += piece
                if len(content) > LARGEST_FILE:
                    raise InputError(f"{file.source} has more than {LARGEST_FILE >> 20} MiB.")
        if _stamp(file.url, hashlib.md5(content, usedforsecurity=False).hexdigest()) != file.stamp:
            raise InputError(f"{file.source} does not have the MD5 sum that is listed for it.")
        return replace(file, content=bytes(content), size=len(content))

    def _lacking(self, store: Store, newest: int) -> list[int]:
        """The quarter-hours that no file of GDELT covers, from the store's first one on."""
        covered, end = gdelt_stretches(Ledger(store).table), store.manifest.covered_until or newest
        reach = int(newest - self.catch_up)
        if end < reach:
            say(f"Warning: {store.folder} ends before --catch-up reaches, and keeps a gap.")
        start = max(reach, int(covered[0, 0]) if len(covered) else min(end, newest))
        return [
            time
            for time in reversed(range(newest, start - 1, -QUARTER_HOUR))
            if not ((covered[:, 0] <= time) & (time < covered[:, 1])).any()
        ]

    def _read(self, name: str, last_bytes: int = 0, since: int = 0) -> dict[int, File]:
        """A list's files of events, by their Unix time. A server may ignore `last_bytes`."""
        files, folder = {}, self.place.parent
        with _reply_of(folder / name, last_bytes) as reply:
            for line in reply.iter_lines(PIECE_BYTES):
                if (match := EVENT_FILE.fullmatch(line)) and (time := _time(match[4])) >= since:
                    source = folder / match[3].decode()
                    url = str(source)  # Without a password, since the store keeps it.
                    size, stamp = int(match[1]), _stamp(url, match[2].decode())
                    files[time] = File(source, url, url, size, stamp)
        return files


@contextmanager
def _reply_of(place: Folder, last_bytes: int = 0) -> Iterator[requests.Response]:
    """An InputError concerns this one file, and a RunError the server."""
    headers = {"Accept-Encoding": "identity", "Cache-Control": "no-cache"}
    if last_bytes:
        headers["Range"] = f"bytes=-{last_bytes}"
    try:
        with requests.get(place.url, headers=headers, timeout=WAIT_SECONDS, stream=True) as reply:
            if not reply.ok:
                kind = InputError if reply.status_code in (403, 404, 410) else RunError
                raise kind(f"Cannot fetch {place}: {reply.status_code} {reply.reason}.")
            yield reply
    except requests.RequestException as error:
        raise RunError(f"Cannot fetch {place}: {error}") from error


def _stamp(url: str, md5: str) -> str:
    return f"{url} {md5}"


def _time(digits: bytes) -> int:
    """The Unix time of a file's name, or -1 if that is no date."""
    try:
        return calendar.timegm(strptime(digits.decode(), "%Y%m%d%H%M%S"))
    except ValueError:
        return -1
