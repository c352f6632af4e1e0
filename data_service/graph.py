"""A data set in memory, as the readers deliver it and the store keeps it."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Kind = Literal["events", "snapshots"]
Facts = NDArray[np.int64]
"""One row for each fact, with the columns of its kind."""

SUBJECT, RELATION, OBJECT, TIME = range(4)
COLUMNS: dict[Kind, tuple[str, ...]] = {
    "events": ("subject", "relation", "object", "time"),
    "snapshots": ("subject", "relation", "object", "snapshot", "role"),
}
SPLITS = ("train", "valid", "test")


@dataclass(frozen=True, eq=False)
class Graph:
    kind: Kind
    facts: Facts
    entities: list[str]
    """Names; a name's position is its id."""
    relations: list[str]
    layout: dict[str, Any]
    """How the facts divide into time steps and splits, or how large each snapshot is."""
    dropped: dict[str, int] = field(default_factory=dict)
    """Rows that were read but not kept, by reason."""
    synthetic: bool = False

    @cached_property
    def fingerprint(self) -> str:
        """Equal for equal content, however the files spelled it."""
        digest = hashlib.sha256(self.facts.astype("<i8").tobytes())
        digest.update(json.dumps([self.kind, self.entities, self.relations, self.layout]).encode())
        return digest.hexdigest()[:16]


def with_inverses(facts: Facts) -> Facts:
    """Every fact in both directions: (s, 2r, o, ...) and then (o, 2r + 1, s, ...).

    Interleaving the directed relations keeps their ids fixed when relations are added.
    """
    directed = np.repeat(facts, 2, axis=0)
    directed[:, RELATION] *= 2
    directed[1::2, RELATION] += 1
    directed[1::2, SUBJECT], directed[1::2, OBJECT] = facts[:, OBJECT], facts[:, SUBJECT]
    return directed
