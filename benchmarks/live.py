"""The tutorial's live feed, on a local S3 server: `follow` and `serve`, each killed once.

    python -m benchmarks.live icews-2022.tsv.gz [--days 30] [--no-serve]

It trains on January and February, and drops in the next days one file at a time. After each it
waits until the served model has learned that day. It needs SeaweedFS's `weed` on PATH.
"""

import gzip
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count, groupby
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import requests
import typer

import data_service
from benchmarks.support.local_s3 import local_s3
from benchmarks.support.two_nodes import wait_until
from cluster.runtime.connection import environment
from cluster.runtime.head import is_listening
from cluster.storage.folder import Folder
from cluster.storage.lease import is_leased
from trainers import runs

STORE, FEED, RUN = "s3://events/icews", "s3://events/feed", "s3://runs/icews"
FIRST_LIVE_DAY = "2022-03-01"
SHORT_TRAINING = ("train.epochs=1", "model.width=64", "cluster.workers=0")
RESTING_SECONDS = 5  # A round cleans up after its update, and only then returns freed memory.
free_port = filter(lambda port: not is_listening(f"127.0.0.1:{port}"), count(23000)).__next__


class Service:
    """A command that is meant to run for ever."""

    def __init__(self, *arguments: str) -> None:
        self._command = [sys.executable, "-m", *arguments]
        self.megabytes: list[list[float]] = []  # For each of its lives, after each day.
        self.start()

    def start(self) -> None:
        self._process = subprocess.Popen(self._command, stdout=sys.stderr)
        self.megabytes.append([])

    def kill_and_restart(self) -> None:
        children = self._family()[1:]
        self._process.kill()
        self._process.wait()
        _, orphans = psutil.wait_procs(children, timeout=60)
        print(f"Killed {self._command[2]}. Processes left after 60 s: {len(orphans)}.", flush=True)
        _kill(orphans)
        self.start()

    def stop(self) -> None:
        with suppress(psutil.NoSuchProcess):
            family = self._family()
            self._process.terminate()
            _kill(psutil.wait_procs(family, timeout=60)[1])

    def require_running(self) -> None:
        if self._process.poll() is not None:
            sys.exit(f"{self._command[2]} has ended with status {self._process.returncode}.")

    def measure(self) -> float:
        """Its own memory and its children's, without the libraries that others share."""
        total = 0
        for member in self._family():
            with suppress(psutil.Error):
                memory = member.memory_info()
                total += memory.rss - memory.shared
        self.megabytes[-1].append(total / 1e6)
        return total / 1e6

    def _family(self) -> list[psutil.Process]:
        root = psutil.Process(self._process.pid)
        return [root, *root.children(recursive=True)]


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def split(events: Path, folder: Path, days: int) -> list[Path]:
    """Write the first months as one file, and then a file for each day."""
    with gzip.open(events, "rt") as lines:
        header, files = next(lines), []
        for day, rows in groupby(
            lines, lambda line: line[:10] if line >= FIRST_LIVE_DAY else "first"
        ):
            files.append(folder / f"{day}.tsv")
            files[-1].write_text(header + "".join(rows))
    return files[: days + 1]


def learned_days() -> list[str]:
    return [update["last"] for update in Folder(RUN).read_json("metrics.json").get("online", [])]


def served(port: int) -> dict[str, Any]:
    """Empty while nothing listens. Any other failure ends the drill."""
    try:
        reply = requests.get(f"http://127.0.0.1:{port}/api/status", timeout=240)
    except requests.ConnectionError:
        return {}
    reply.raise_for_status()
    return reply.json()["about"]


def drop_in(days: list[Path], follow: Service, serve: Service | None, port: int) -> None:
    def seconds_until(condition: Callable[[], object]) -> float:
        def is_met() -> object:
            for service in filter(None, (follow, serve)):
                service.require_running()
            return condition()

        started = time.monotonic()
        wait_until(is_met, 600)
        return time.monotonic() - started

    def shows(day: str, version: int) -> bool:
        about = served(port)
        return (about.get("last_event"), about.get("model_version")) == (day, version)

    print("| Day | Learned after, s | Served after another, s | follow, MB | serve, MB |")
    for number, file in enumerate(days, 1):
        Folder(FEED).write(file.name, file.read_bytes())
        if number == len(days) // 3:
            seconds_until(lambda: (Folder(RUN) / "checkpoints").names()[-1].startswith("update-"))
            follow.kill_and_restart()
        if serve and number == 2 * len(days) // 3:
            serve.kill_and_restart()
        learning = seconds_until(lambda: file.stem in learned_days())  # noqa: B023
        serving = seconds_until(lambda: not serve or shows(file.stem, number + 1))  # noqa: B023
        seconds_until(lambda: not is_leased(Folder(RUN)))
        time.sleep(RESTING_SECONDS)
        sizes = f"{follow.measure():.0f} | {serve.measure() if serve else 0:.0f}"
        print(f"| {file.stem} | {learning:.0f} | {serving:.0f} | {sizes} |", flush=True)


def check(files: list[Path], scratch: Path) -> None:
    single, live = data_service.ingest(files, scratch / "single"), data_service.describe(STORE)
    same = ("fingerprint", "rows_read", "facts", "dropped", "entities", "relations", "time")
    online = Folder(RUN).read_json("metrics.json")["online"]
    new_facts = single["facts"] - data_service.ingest(files[0], scratch / "first")["facts"]
    checks = {
        "The store equals a single ingest": all(live[key] == single[key] for key in same),
        "Each day was one update": learned_days() == [file.stem for file in files[1:]],
        "Each event was learned once": sum(update["events"] for update in online) == new_facts,
        "No file is damaged": not any(runs.verify(url)["problems"] for url in (STORE, RUN)),
    }
    for claim, holds in checks.items():
        print(f"{claim}: {'yes' if holds else 'NO'}")
    scores = runs.compare(RUN, RUN)["scores"]
    print(f"{live['facts']:,} facts. Online MRR {scores['online.mrr'][0]:.3f}.")
    if not all(checks.values()):
        sys.exit(1)


def main(events: Path, days: int = 30, serve: bool = True) -> None:
    with ExitStack() as stack:
        scratch, port = Path(stack.enter_context(TemporaryDirectory())), free_port()
        # So that no command joins a cluster that is running on this machine.
        stack.enter_context(environment({"RAY_TMPDIR": str(scratch), "no_proxy": "127.0.0.1"}))
        (scratch / "s3").mkdir()
        stack.enter_context(local_s3(scratch / "s3", free_port))
        files = split(events, scratch, days)
        data_service.ingest(files[0], STORE)
        train = ["trainers.diffutkg", "--data", STORE, "--run", RUN, *SHORT_TRAINING]
        subprocess.run([sys.executable, "-m", *train], check=True, stdout=sys.stderr)

        feed = ("--source", f"{FEED}/*.tsv", "--every", "2s")
        services = {"follow": Service("trainers.diffutkg", "follow", "--run", RUN, *feed)}
        stack.callback(services["follow"].stop)
        if serve:
            services["serve"] = Service("trainers.serve", "--run", RUN, "--port", str(port))
            stack.callback(services["serve"].stop)
        drop_in(files[1:], services["follow"], services.get("serve"), port)
        for name, service in services.items():
            longest = max(service.megabytes, key=len)
            early, late = median(longest[:5]), median(longest[-5:])
            print(f"{name}, over {len(longest)} days: from {early:.0f} MB to {late:.0f} MB")
        check(files, scratch)


if __name__ == "__main__":
    typer.run(main)
