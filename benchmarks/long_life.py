"""A live feed: 3,000 appends of a quarter-hour each, an update after every tenth, and `clean`.

    python -m benchmarks.long_life [APPENDS]

The files have 100 rows, so that whatever grows with the store is not hidden by parsing. Updates run
in this process, so they leave out the start of the workers, which does not grow. Compaction makes
single steps uneven, so "the tenth" and "the last" are each the median of nine.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import psutil

import data_service
from benchmarks.support.generated import write_gdelt
from cluster.storage.folder import Folder
from trainers import diffutkg, runs
from trainers.diffutkg.updates import update_run
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel

ROWS, FIRST_FILES, APPENDS_AN_UPDATE = 100, 96, 10
HERE = {"cluster.workers": 0, "cluster.cpus": 1}
TENTH, LAST = slice(5, 14), slice(-9, None)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    kilobytes_written: float


def cost_of(work: Callable[[], object]) -> Cost:
    def counters() -> np.ndarray:
        written = psutil.Process().io_counters().write_chars / 1e3
        return np.array([time.perf_counter(), time.process_time(), written])

    before = counters()
    work()
    return Cost(*(counters() - before))


def print_costs(name: str, costs: list[Cost]) -> None:
    for unit, values in zip(Cost._fields, np.array(costs).T, strict=True):
        tenth, last = np.median(values[TENTH]), np.median(values[LAST])
        figures = f"{tenth:.3f} | {last:.3f} | {last / tenth:.2f} | {values.mean():.3f}"
        print(f"| {name}, {unit.replace('_', ' ')} | {figures} |", flush=True)


def print_size(name: str, folder: Path) -> None:
    sizes = [file.stat().st_size for file in folder.rglob("*") if file.is_file()]
    print(f"{name:<32}{len(sizes):8,} files {sum(sizes) / 1e6:10.1f} MB", flush=True)


def main(scratch: Path, append_count: int = 3000) -> None:
    feed, store, run = scratch / "feed", scratch / "store", scratch / "run"
    count = FIRST_FILES + append_count
    write_gdelt(feed, ROWS * count, count, rows_a_quarter_hour=ROWS)
    files = sorted(feed.iterdir())
    data_service.ingest(files[:FIRST_FILES], store, step="15min")
    diffutkg.train(data=store, run=run, overrides={"train.epochs": 1, **HERE})

    appends, updates, folder = [], [], RunFolder(Folder.at(run))
    for number, file in enumerate(files[FIRST_FILES:], 1):
        appends.append(cost_of(partial(data_service.ingest, file, store)))
        if number % APPENDS_AN_UPDATE == 0:
            updates.append(cost_of(partial(update_run, folder, None, HERE)))
    print("| | The tenth | The last | Ratio | Mean of all |")
    print_costs("An append", appends)
    print_costs("An update", updates)
    last = SavedModel.open(folder.model, "diffutkg")
    for saved in (last.at(11), last):
        weights = (run / "model" / str(saved.manifest.weights_file)).stat().st_size / 1e3
        sizes = saved.store.manifest.counts
        print(f"{sizes.facts:,} facts, {sizes.entities:,} actors, {weights:,.0f} kB of weights")

    for name, folder_path, clean in (
        ("store", store, data_service.clean),
        ("run", run, runs.clean),
    ):
        print_size(f"The {name}", folder_path)
        clean(folder_path)
        print_size("... after clean", folder_path)
    data_service.ingest(feed, scratch / "single", step="15min")
    print_size("A single ingest", scratch / "single")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary), *map(int, sys.argv[1:]))
