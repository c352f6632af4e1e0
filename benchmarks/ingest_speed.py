"""Ingest against bare pyarrow.csv, on generated GDELT 2.0 files. It needs 9 GB in FOLDER.

python -m benchmarks.ingest_speed FOLDER
"""

import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

import pyarrow.csv

from benchmarks.support.generated import write_gdelt
from benchmarks.support.measuring import peak_gigabytes, seconds
from cluster.runtime.connection import ray_cluster
from cluster.runtime.head import usable_cores
from cluster.runtime.tasks import TaskRunner
from cluster.storage.folder import Folder
from cluster.storage.versions import Versions
from data_service import ingest
from data_service.ingestion.parsing.parser import Parser
from data_service.ingestion.parsing.request import parse
from data_service.provenance.aliases import Aliases
from data_service.readers.feeds.options import FactOptions, FileOptions
from data_service.readers.syntax.files import list_files

ROWS, ROUNDS = 10_000_000, 3
SETS = {"1M": (ROWS // 10, 10), "10M": (ROWS, 100), "small": (ROWS, 5000), "next": (2000, 1)}
COLUMNS = [f"f{at}" for at in (1, 6, 16, 26, 28, 59, 60)]  # Those that an ingest reads.


def bare(folder: Path) -> None:
    for file in sorted(folder.iterdir()):
        pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(autogenerate_column_names=True, use_threads=True),
            pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
            pyarrow.csv.ConvertOptions(
                include_columns=COLUMNS, column_types=dict.fromkeys(COLUMNS, "string")
            ),
        )


def parse_only(folder: Path, scratch: str) -> None:
    parser = Parser(FactOptions(), FileOptions(), Aliases(), Versions(Folder(scratch), 0))
    parse(parser, list_files([Folder.at(folder)]), TaskRunner(on_cluster=True), usable_cores())


def command(source: Path, store: str) -> "subprocess.Popen[bytes]":
    arguments = [sys.executable, "-m", "data_service", "ingest", str(source), "--to", store]
    return subprocess.Popen(arguments, stdout=subprocess.DEVNULL)


def main(folder: Path, scratch: str) -> None:
    for name, (rows, files) in SETS.items():
        if not (folder / name).exists():
            write_gdelt(folder / name, rows, files, first_row=ROWS if name == "next" else 0)

    def whole(name: str) -> None:
        ingest(folder / name, mkdtemp(dir=scratch))

    works = {
        "bare pyarrow.csv, 10M rows": partial(bare, folder / "10M"),
        "parsing, 10M rows": partial(parse_only, folder / "10M", scratch),
        "whole ingest, 10M rows": partial(whole, "10M"),
        "whole ingest, 1M rows": partial(whole, "1M"),
        "whole ingest, 10M rows in 5,000 files": partial(whole, "small"),
    }
    with ray_cluster():
        whole("1M")  # Starts Ray's workers, which belongs to the cluster's start.
        rounds = [[seconds(work) for work in works.values()] for _ in range(ROUNDS)]
    for name, times in zip(works, zip(*rounds, strict=True), strict=True):
        each = ", ".join(f"{time:.1f}" for time in times)
        print(f"{name:<40}{median(times):6.1f} s ({each})", flush=True)

    for name in ("1M", "10M"):
        store = f"{scratch}/{name}"
        peak = peak_gigabytes(command(folder / name, store), lambda: False)
        append = seconds(command(folder / "next", store).wait)
        print(f"{name} rows: peak {peak:.2f} GB with Ray's own; one more file in {append:.1f} s")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), temporary)
