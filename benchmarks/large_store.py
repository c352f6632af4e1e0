"""The memory of all processes, Ray's own too, while training starts on 20 million events.

python -m benchmarks.large_store FOLDER
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.support.generated import write_events
from benchmarks.support.measuring import peak_gigabytes
from data_service import ingest

ROWS = 20_700_000  # Repeats leave just over 20 million.


def main(folder: Path, scratch: Path) -> None:
    if not (folder / "events").exists():
        write_events(folder / "events", ROWS)
    facts = ingest(folder / "events", folder / "store")["facts"]
    log, started = scratch / "log", time.monotonic()
    places = ["--data", str(folder / "store"), "--run", str(scratch / "run")]
    with log.open("wb") as output:
        train = subprocess.Popen(
            [sys.executable, "-m", "trainers.diffutkg", *places], stderr=output
        )
    peak = peak_gigabytes(train, lambda: log.read_text().count(", step ") >= 2)
    seconds = time.monotonic() - started
    train.terminate()
    train.wait()
    print(log.read_text())
    print(
        f"{facts:,} events: peak {peak:.1f} GB up to the second progress line, at {seconds:.0f} s"
    )


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
