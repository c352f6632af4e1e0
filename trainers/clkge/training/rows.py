"""Which facts a snapshot trains on."""

from typing import Literal

import numpy as np

from data_service.core.facts import Facts
from data_service.core.growth import REMOVED, ROLE, SNAPSHOT, TRAIN, FactLifetimes


def new_rows(facts: Facts, snapshot: int) -> Facts:
    """Return the training facts that the snapshot adds, and those that it removes."""
    rows = facts[facts[:, SNAPSHOT] == snapshot]
    return rows[np.isin(rows[:, ROLE], (TRAIN, REMOVED))]


def training_rows(
    facts: Facts, snapshot: int, replay: int | Literal["all"], unlearn: bool, seed: int
) -> Facts:
    """Return the snapshot's new rows, and up to `replay` earlier training facts that still hold."""
    rows = new_rows(facts, snapshot)
    if not unlearn:
        rows = rows[rows[:, ROLE] == TRAIN]
    if not replay:
        return rows
    is_earlier = (facts[:, SNAPSHOT] < snapshot) & (facts[:, ROLE] == TRAIN)
    replayed = np.flatnonzero(is_earlier & FactLifetimes(facts).holds(snapshot))
    if replay != "all":
        # Give each fact a fixed random number, and replay the lowest. That is reservoir sampling,
        # with no buffer to carry from one snapshot to the next.
        priorities = np.random.default_rng(seed).random(len(facts))[replayed]
        replayed = np.sort(replayed[priorities.argsort()[:replay]])
    return np.concatenate([rows, facts[replayed]])


def no_rows(facts: Facts) -> Facts:
    return facts[:0]
