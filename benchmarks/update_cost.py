"""Does an update's cost follow its new facts, or the size of the graph?

Trains a graph and one that is ten times larger, gives both the same new facts, and prints the
seconds that each update spent, by part.

    python -m benchmarks.update_cost
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from cluster.runtime.connection import ray_cluster
from trainers import clkge

ENTITIES, RELATIONS, NEW_FACTS = 10_000, 100, 20_000
FACTS_AN_ENTITY = 2  # Few, so that the first training is short.


def write_facts(file: Path, heads: np.ndarray, entities: int, seed: int) -> Path:
    chance = np.random.default_rng(seed)
    relations, tails = (chance.integers(0, n, len(heads)) for n in (RELATIONS, entities))
    np.savetxt(file, np.column_stack([heads, relations, tails]), fmt="e%d\tr%d\te%d")
    return file


def measure(folder: Path, entities: int, new: Path) -> dict[str, float]:
    heads = np.arange(entities * FACTS_AN_ENTITY) % entities
    old, run = write_facts(folder / "old.txt", heads, entities, seed=0), folder / str(entities)
    clkge.train(data=old, run=run, overrides={"train.epochs": 1})
    started = time.monotonic()
    seconds = clkge.update(run, new, overrides={"train.epochs": 3})["snapshots"][-1]["seconds"]
    total = time.monotonic() - started
    return {
        "training steps": seconds["train"],
        "growing the tables": seconds["prepare"],
        "validation and evaluation": seconds["valid"] + seconds["evaluate"],
        "checkpoints": seconds["checkpoints"],
        "loading, starting workers, publishing": total - sum(seconds.values()),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as name, ray_cluster():
        folder = Path(name)
        # The heads are newcomers and the first graph's entities, half and half.
        heads = np.random.default_rng(1).integers(-ENTITIES // 10, ENTITIES // 10, NEW_FACTS)
        new = write_facts(folder / "new.txt", heads, ENTITIES, seed=2)
        small, large = (measure(folder, ENTITIES * scale, new) for scale in (1, 10))
    print(f"| Seconds | {ENTITIES:,} entities | {10 * ENTITIES:,} entities | Ratio |")
    for part in small:
        print(
            f"| {part} | {small[part]:.1f} | {large[part]:.1f} | {large[part] / small[part]:.2f} |"
        )


if __name__ == "__main__":
    main()
