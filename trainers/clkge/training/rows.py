"""Which facts a snapshot trains on."""

import numpy as np

from data_service.core.facts import Facts
from data_service.core.growth import REMOVED, ROLE, SNAPSHOT, TRAIN, FactLifetimes


def new_rows(facts: Facts, snapshot: int) -> Facts:
    """The snapshot's own training facts, and the ones that it removes."""
    own = facts[facts[:, SNAPSHOT] == snapshot]
    return own[np.isin(own[:, ROLE], (TRAIN, REMOVED))]


def training_rows(
    facts: Facts, snapshot: int, replay: int | str, unlearn: bool, seed: int
) -> Facts:
    """`new_rows`, and up to `replay` earlier training facts that still hold, or `all`."""
    rows = new_rows(facts, snapshot)
    rows = rows if unlearn else rows[rows[:, ROLE] == TRAIN]
    if not replay:
        return rows
    earlier = (facts[:, SNAPSHOT] < snapshot) & (facts[:, ROLE] == TRAIN)
    positions = np.flatnonzero(earlier & FactLifetimes(facts).holds(snapshot))
    if isinstance(replay, int):
        # Each fact draws one ticket for life, and the lowest stay: a reservoir, with no state.
        tickets = np.random.default_rng(seed).random(len(facts))[positions]
        positions = np.sort(positions[tickets.argsort()[:replay]])
    return np.concatenate([rows, facts[positions]])


def no_rows(facts: Facts) -> Facts:
    return facts[:0]
