"""A small growing graph with every awkward case in it, and settings to match."""

import random

from data_service.core.growth import Snapshot, SnapshotBuilder
from trainers.clkge.settings import CLKGESettings

SMALL = {"model.width": 16, "loss.negatives": 8, "train.batch_size": 8, "train.epochs": 2}
EVERYTHING = {"retention.entities": 0.05, "retention.relations": 0.005}  # Eq. 25, beside the rest.


def small(*changes, config="default"):
    overrides = dict(SMALL)
    for change in changes:
        overrides |= change
    return CLKGESettings.load(config, overrides)


def snapshots():
    generator = random.Random(0)

    def facts(count, entities, relations):
        drawn = (map(generator.randrange, (entities, relations, entities)) for _ in range(count))
        return [(f"e{h}", f"r{r}", f"e{t}") for h, r, t in drawn]

    first = Snapshot(facts(60, 12, 2), facts(10, 12, 2), [*facts(10, 12, 2), ("cold", "r0", "e1")])
    return [
        first,  # `cold` is only in a test file.
        Snapshot([*facts(50, 18, 3), ("lone", "r0", "other lone")], [], facts(10, 18, 3)),
        Snapshot(),
        Snapshot(
            facts(110, 24, 4),
            facts(12, 24, 4),
            facts(12, 24, 4),
            removed=[first.train[0], first.test[0], ("lone", "*", "*")],
        ),
    ]


def graph_of(parts):
    builder = SnapshotBuilder()
    for part in parts:
        builder.add(part)
    return builder.graph()
