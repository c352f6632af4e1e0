"""How long `update` takes for one more time step, from the start of the command.

    python -m benchmarks.daily_update RUN [key.path=value ...]

RUN is a finished forecaster, which is copied. Its last few steps come again, one at a time.
"""

import resource
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from benchmarks.support.measuring import seconds
from cluster.storage.folder import Folder
from data_service import ingest
from data_service.core.facts import COLUMNS, TIME
from data_service.store.store import Store
from trainers.runs.saved_model import SavedModel

STEPS = 3


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main(scratch: Path, original: str, *changes: str) -> None:
    run = shutil.copytree(original, str(scratch / "run"))
    graph = SavedModel.open(Folder.at(run) / "model", "diffutkg").store.graph()
    store = Store.create(Folder.at(scratch / "store"), graph).folder.url
    command = [sys.executable, "-m", "trainers.diffutkg", "update", "--run", run, "--data", store]
    names = [pa.array(some) for some in (graph.entities, graph.relations, graph.entities)]
    for step in np.unique(graph.facts[:, TIME])[-STEPS:]:
        *ids, times = graph.facts[graph.facts[:, TIME] == step].T
        columns = [some.take(at) for some, at in zip(names, ids, strict=True)]
        later = times + STEPS * graph.timeline.step
        ingest(pa.table([*columns, later], list(COLUMNS["events"])), store)
        cpu = cpu_seconds_of_children()
        wall = seconds(lambda: subprocess.check_output([*command, *changes]))
        cpu = cpu_seconds_of_children() - cpu
        print(f"{len(times):,} events: {wall:.1f} s, and {cpu:.1f} s of CPU", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary), *sys.argv[1:])
