"""The memory of all processes, Ray's own too, while each learner runs on a million entities.

The tables and the ranking decide that, so there are few facts and one epoch.

    python -m benchmarks.million
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.support.generated import event_store
from benchmarks.support.measuring import peak_gigabytes

ENTITIES, HELD_OUT = 1_000_000, 32


def write_snapshot(folder: Path, number: int) -> None:
    """In the first, every entity is in one training fact. The second carries that model on."""
    chance = np.random.default_rng(number)
    ends = chance.permutation(ENTITIES).reshape(2, -1)[:, : 10_000 if number else None]
    folder /= str(number)
    held_out = chance.integers(ENTITIES, size=(2, 2, HELD_OUT))
    folder.mkdir(parents=True)
    for name, (heads, tails) in zip(("train", "valid", "test"), (ends, *held_out), strict=True):
        facts = np.column_stack([heads, chance.integers(100, size=len(heads)), tails])
        np.savetxt(folder / f"{name}.txt", facts, fmt="e%d\tr%d\te%d")


def main(scratch: Path) -> None:
    event_store(scratch / "diffutkg", ENTITIES, [250] * 40 + [HELD_OUT] * 2)
    for number in range(2):
        write_snapshot(scratch / "clkge", number)
    os.environ["RAY_ADDRESS"] = "local"  # Only an embedded cluster's processes are the command's.
    for learner in ("diffutkg", "clkge"):
        places = ["--data", str(scratch / learner), "--run", str(scratch / f"run-{learner}")]
        command = [sys.executable, "-m", f"trainers.{learner}", "--config", "large", *places]
        started, run = time.monotonic(), subprocess.Popen([*command, "train.epochs=1"])
        peak = peak_gigabytes(run, lambda: False)
        if run.returncode:
            sys.exit(run.returncode)
        print(f"{learner}: peak {peak:.1f} GB, {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
