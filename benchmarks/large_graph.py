"""CLKGE's memory on a graph with many facts: training, an update and a prediction.

    python -m benchmarks.large_graph [MILLIONS_OF_FACTS ...]

The entities are always the same 20,000, and the rows are narrow, so only the facts grow.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.support.generated import ACTORS
from benchmarks.support.measuring import measured
from cluster.storage.folder import Folder
from data_service.core.graph import Graph
from data_service.core.growth import ROLE, TEST, VALID
from data_service.core.layouts import SnapshotSizes
from data_service.store.store import Store

RELATIONS, HELD_OUT = 100, 1000


def write_store(folder: Path, size: int) -> None:
    """One snapshot of distinct random triples."""
    shape = ACTORS, RELATIONS, ACTORS
    triples = np.random.default_rng(0).choice(np.prod(shape), size, replace=False)
    facts = np.pad(np.column_stack(np.unravel_index(triples, shape)), ((0, 0), (0, 2)))
    facts[-2 * HELD_OUT :, ROLE] = np.repeat([VALID, TEST], HELD_OUT)
    names = [f"e{n}" for n in range(ACTORS)], [f"r{n}" for n in range(RELATIONS)]
    sizes = SnapshotSizes(entities=[ACTORS], relations=[RELATIONS])
    Store.create(Folder.at(folder), Graph("snapshots", facts, *names, sizes, synthetic=True))


def main(scratch: Path, millions: int) -> None:
    write_store(scratch / "store", millions * 10**6)
    (scratch / "new.tsv").write_text("".join(f"new\tr0\te{n}\n" for n in range(1000)))
    print(f"{millions} million facts")
    clkge, run = ("-m", "trainers.clkge"), ("--run", str(scratch / "run"), "--json")
    settings = "model.width=8", "train.epochs=1"
    measured("training", *clkge, "--data", str(scratch / "store"), *run, *settings)
    measured("update", *clkge, "update", "--data", str(scratch / "new.tsv"), *run)
    measured("predict", *clkge, "predict", "--head", "new", "--relation", "r0", *run)


if __name__ == "__main__":
    for count in sys.argv[1:] or ("1", "10"):
        with TemporaryDirectory() as temporary:
            main(Path(temporary), int(count))
