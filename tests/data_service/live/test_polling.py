"""Taking in a folder's new files, and GDELT's from a local server that has its lists."""

import hashlib
import io
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service import describe, ingest
from data_service.core.clock import DAY, seconds_in
from data_service.live import watched_files
from data_service.live.polling import Poller
from data_service.readers.feeds.options import FileOptions
from tests.data_service.feeds import gdelt_row, named_facts, named_reports, text_of, write

HEADER = ["subject", "relation", "object", "time"]


def day(number):
    return [HEADER, *([f"A{n}", "meets", f"B{number}", f"2025-01-{number:02d}"] for n in range(3))]


def poller(source, store, catch_up=DAY):
    return Poller([source], Folder.at(store), FileOptions(), catch_up)


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(watched_files, "SETTLING_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def store(tmp_path):
    ingest(write(tmp_path / "feed/01.tsv", day(1)), tmp_path / "store")
    return tmp_path / "store"


def test_bad_files_hold_up_no_others_and_are_taken_once_mended(store, tmp_path):
    feed = tmp_path / "feed"
    polling = poller(feed / "*", store)
    (feed / "02.tsv").write_bytes(b"PK\x03\x04 cut short")
    write(feed / "03.tsv", day(3))
    write(feed / "04.tsv", [*day(4), ["A", "meets", "B", "soon"]])
    write(feed / ".05.tsv", day(5))
    (feed / "notes.txt").write_text("Nothing to see here.\n")
    for files in (1, 0, 0):
        polled = polling.poll()
        assert (polled.files, polled.facts) == (files, 3 * files)
        names = ("02.tsv", "04.tsv", "notes.txt")
        assert all(name in text for name, text in zip(names, polled.problems, strict=True))

    write(feed / "02.tsv", day(2))
    write(feed / "04.tsv", day(4))
    (feed / "notes.txt").unlink()
    polled = polling.poll()
    assert (polled.files, polled.problems) == (2, [])
    ingest(feed, tmp_path / "single")
    assert named_reports(store) == named_reports(tmp_path / "single")


def test_a_file_without_facts_is_reported_among_good_ones_too(store, tmp_path):
    write(tmp_path / "feed/02.tsv", day(2))
    (tmp_path / "feed/notes.txt").write_text("Nothing to see here.\n")
    polled = poller(tmp_path / "feed", store).poll()
    assert (polled.files, ["notes.txt is" in text for text in polled.problems]) == (1, [True])


def test_a_file_that_is_still_being_written_waits(store, tmp_path, monkeypatch):
    file, polling = tmp_path / "feed/02.tsv", poller(tmp_path / "feed", store)
    file.write_text(text_of(day(2)[:2]))
    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", lambda _: write(file, day(2)))
        assert polling.poll().files == 0
    assert polling.poll().facts == 3


def test_an_empty_feed_is_no_problem_and_the_store_may_lie_in_it(store, tmp_path):
    assert poller(tmp_path / "nothing/*.csv", store).poll().problems == []
    polled = poller(tmp_path, store).poll()
    assert (polled.files, polled.problems) == (0, [])


class Gdelt(ThreadingHTTPServer):
    """Publishes files as GDELT does. `faults` has a status or other bytes for some of them."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.files, self.faults, self.asked = folder, {}, {}, []
        self.has_ranges, self.url = True, f"http://127.0.0.1:{self.server_port}/v2/lastupdate.txt"
        self.files["masterfilelist.txt"] = b"a line that is none\n" * 20_000

    def publish(self, *quarter_hours):
        for number in quarter_hours:
            stamp = f"20250103{number // 4:02d}{number % 4 * 15:02d}00"
            rows = [gdelt_row(f"ACTOR {n}", "042", f"HOST {number}", stamp) for n in range(4)]
            with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
                archive.writestr(f"{stamp}.export.CSV", text_of(rows))
            name, packed = f"{stamp}.export.CSV.zip", content.getvalue()
            (self.folder / name).write_bytes(packed)
            # The files must come from beside the list, and not from this folder.
            start = f"{len(packed)} {hashlib.md5(packed).hexdigest()} {self.url}/elsewhere/{stamp}"
            kinds = ("export.CSV.zip", "mentions.CSV.zip", "gkg.csv.zip")
            lines = "".join(f"{start}.{kind}\n" for kind in kinds).encode()
            self.files |= {name: packed, "lastupdate.txt": lines}
            self.files["masterfilelist.txt"] += lines
        return name


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name, server = self.path.removeprefix("/v2/"), self.server
        answer, status = server.faults.get(name, server.files.get(name, 404)), 200
        if isinstance(answer, int):
            answer, status = b"", answer
        elif server.has_ranges and (asked := self.headers["Range"]):
            answer, status = answer[int(asked.removeprefix("bytes=")) :], 206
        server.asked.append((name, len(answer)))
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


@pytest.fixture
def gdelt(tmp_path):
    """The server, and beside it a store that has its quarter-hour 2 but not the earlier ones."""
    (tmp_path / "files").mkdir()
    with Gdelt(tmp_path / "files") as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        ingest(server.folder / server.publish(0, 1, 2), tmp_path / "world", step="15min")
        yield server
        server.shutdown()


@pytest.mark.parametrize("has_ranges", [True, False])
def test_gdelts_latest_and_missed_files_are_each_fetched_once(gdelt, tmp_path, has_ranges):
    gdelt.has_ranges, world = has_ranges, tmp_path / "world"
    name = gdelt.publish(3)
    assert poller(gdelt.url, world).poll().files == 1
    assert [asked for asked, _ in gdelt.asked] == ["lastupdate.txt", name]

    gdelt.publish(4, 5, 7, 8)  # GDELT has never made 6.
    for files in (4, 0):
        polled = poller(gdelt.url, world).poll()
        assert (polled.files, polled.problems) == (files, [])
    assert sum(asked.endswith(".zip") for asked, _ in gdelt.asked) == 5
    assert (max(size for _, size in gdelt.asked) < 20_000) == has_ranges
    single = ingest(sorted(gdelt.folder.iterdir())[2:], tmp_path / "single", step="15min")
    assert describe(world)["fingerprint"] == single["fingerprint"]
    assert named_reports(world) == named_reports(tmp_path / "single")


def test_a_wrong_sum_or_a_missing_file_is_tried_again_ever_more_seldom(gdelt, tmp_path):
    wrong, missing, good = (gdelt.publish(number) for number in (3, 4, 5))
    gdelt.faults = {wrong: gdelt.files[good], missing: 404}
    polling, tries = poller(gdelt.url, tmp_path / "world"), []
    for number in range(1, 8):
        gdelt.asked.clear()
        first, second = polling.poll().problems
        assert "MD5" in first and "404" in second
        tries += [number] * (missing in dict(gdelt.asked))
    assert (tries, len(named_facts(tmp_path / "world"))) == ([1, 2, 4], 8)
    gdelt.faults = {}
    polled = polling.poll()
    assert (polled.files, polled.problems) == (2, [])


@pytest.mark.parametrize(
    ("name", "fault", "files", "problem"),
    [
        ("lastupdate.txt", 503, 0, "503"),
        ("lastupdate.txt", b"<html>Maintenance</html>", 0, "names no file"),
        ("masterfilelist.txt", 500, 1, "Missed files have to wait"),
        ("20250103004500.export.CSV.zip", 502, 0, "502"),
    ],
)
def test_an_outage_is_reported_and_made_up_for(gdelt, tmp_path, name, fault, files, problem):
    gdelt.publish(3, 4, 5)
    gdelt.faults, polling = {name: fault}, poller(gdelt.url, tmp_path / "world")
    polled = polling.poll()
    assert (polled.files, [problem in text for text in polled.problems]) == (files, [True])
    gdelt.faults = {}
    polled = polling.poll()
    assert (polled.files, polled.problems) == (3 - files, [])


def test_a_long_outage_does_not_delay_its_files_afterwards(gdelt, tmp_path):
    gdelt.publish(3)
    gdelt.faults = {"20250103004500.export.CSV.zip": 502}
    polling = poller(gdelt.url, tmp_path / "world")
    assert sum(polling.poll().files for _ in range(9)) == 0
    gdelt.faults = {}
    assert polling.poll().files + polling.poll().files == 1


def test_a_server_that_is_away_is_a_problem_without_its_password(gdelt, tmp_path):
    url = gdelt.url.replace("://", "://me:hunter2@")
    gdelt.publish(3)
    assert poller(url, tmp_path / "world").poll().files == 1
    assert not any(b"hunter2" in f.read_bytes() for f in (tmp_path / "world/sources").iterdir())
    gdelt.shutdown()
    gdelt.server_close()
    (problem,) = poller(url, tmp_path / "world").poll().problems
    assert "Cannot fetch" in problem and "hunter2" not in problem


def test_catching_up_has_a_limit(gdelt, tmp_path, capsys):
    gdelt.publish(*range(3, 12))
    assert poller(gdelt.url, tmp_path / "world", seconds_in("30min")).poll().files == 3
    assert "keeps a gap" in capsys.readouterr().err


def test_lengths_of_time():
    lengths = {"30s": 30, "0.5": 0.5, 2: 2, "5 secs": 5, "15min": 900, "hour": 3600, "2d": 2 * DAY}
    assert {text: seconds_in(text) for text in lengths} == lengths
    for text in ("", "0s", "-1h", "soon", "month", "5ms", float("nan")):
        with pytest.raises(InputError, match="not a length of time"):
            seconds_in(text)
