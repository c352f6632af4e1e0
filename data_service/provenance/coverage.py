"""Which stretches of time a store's files cover. Time outside them is unknown, not quiet."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_service.core.clock import MINUTE, Clock, time_label
from data_service.core.graph import Graph
from data_service.provenance.ledger import Ledger
from data_service.store.store import Store

Stretches = NDArray[np.int64]
"""[stretches, 2] in Unix time: each one's first second, and the second after its last."""
QUARTER_HOUR = 15 * MINUTE
MOST_LISTED = 100


def as_stretches(pairs: Any) -> Stretches:
    return np.array(pairs, np.int64).reshape(-1, 2)


def joined(stretches: Stretches) -> Stretches:
    """Sort the stretches, and join those that touch or overlap."""
    starts, ends = stretches[stretches[:, 0].argsort()].T
    reach = np.maximum.accumulate(ends)
    gaps = np.flatnonzero(starts[1:] > reach[:-1])
    firsts, lasts = np.append(starts[:1], starts[gaps + 1]), np.append(reach[gaps], reach[-1:])
    return np.column_stack([firsts, lasts])


def within(stretches: Stretches, start: int, end: int) -> Stretches:
    clipped = stretches.clip(start, end)
    return clipped[clipped[:, 0] < clipped[:, 1]]


def covered_stretches(data: Store | Graph, step: int = 1) -> Stretches:
    """Return all that the files cover. Without dates, that is in plain times, `step` apart.

    Where nothing records it, as in a benchmark, a run's copy or the files of an earlier release,
    the time steps that have any event count as covered.
    """
    entries = Ledger(data if isinstance(data, Store) else None).table
    times, _ = data.times()
    with_events = np.column_stack([times, times + step]).astype(np.int64)
    if not data.clock:
        ranges = entries.select(["first", "last"]).drop_null()
        recorded = np.column_stack([ranges["first"], ranges["last"].to_numpy() + step])
        return joined(np.concatenate([recorded, with_events]))
    assert isinstance(data, Store)
    recorded = _covered_by(entries)
    with_events = Clock.of(data.clock).starts(with_events)
    if len(entries) and not entries["covers"].null_count:
        return recorded
    if until := data.manifest.untraced_until or data.manifest.covered_until:
        with_events = within(with_events, with_events[0, 0], until)
    return joined(np.concatenate([recorded, with_events]))


def describe_coverage(store: Store) -> dict[str, Any]:
    """Return the `covered` stretches and, if any are GDELT's, its missing quarter-hours."""
    entries = Ledger(store).table
    covered = _covered_by(entries)
    if not (store.clock and len(covered)):
        return {}
    latest = covered[-MOST_LISTED:].astype("datetime64[s]").astype(str).tolist()
    result: dict[str, Any] = {"covered": [{"from": start, "until": end} for start, end in latest]}
    of_gdelt = gdelt_stretches(entries)
    if len(of_gdelt):
        result["gdelt"] = _missing(of_gdelt, Clock.of(store.clock), store.manifest.untraced_until)
    return result


def gdelt_stretches(entries: pa.Table) -> Stretches:
    """Return the time that the GDELT files among a ledger's entries cover."""
    return _covered_by(entries.filter(pc.field("feed") == "gdelt"))


def _covered_by(entries: pa.Table) -> Stretches:
    return joined(as_stretches(pc.list_flatten(entries["covers"], recursive=True)))


def _missing(covered: Stretches, clock: Clock, untraced_until: int | None) -> dict[str, Any]:
    """Count from the start of the first time step. The rest of the last one may be yet to come."""
    first, end = covered[0, 0], covered[-1, 1]
    steps = clock.steps(np.array([first, end - 1]))
    start, end_of_step = clock.starts(steps + np.arange(2)).tolist()
    start = start if untraced_until is None else untraced_until
    gaps = np.column_stack([np.append(start, covered[:-1, 1]), covered[:, 0]])
    gaps = within(gaps, start, end) // QUARTER_HOUR
    lengths = gaps[:, 1] - gaps[:, 0]
    longest = np.sort(np.argsort(-lengths, kind="stable")[:MOST_LISTED])
    return {
        "missing_quarter_hours": int(lengths.sum()),
        "missing": [
            {
                "from": time_label(gaps[at, 0], "15min"),
                "to": time_label(gaps[at, 1] - 1, "15min"),
                "quarter_hours": int(lengths[at]),
            }
            for at in longest
        ],
        "quarter_hours_to_come": int(end_of_step - end) // QUARTER_HOUR,
    }
