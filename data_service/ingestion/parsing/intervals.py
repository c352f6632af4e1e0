"""Rows with a start and an end, which become a fact for each time step between the two."""

from dataclasses import replace

import numpy as np

from cluster.common.errors import InputError
from data_service.core.clock import Clock
from data_service.ingestion.parsing.outcomes import KEPT_CODE, OutcomeCodes
from data_service.readers.feeds.dates import NO_TIME
from data_service.readers.feeds.events import Events
from data_service.readers.syntax.layout import Chunk

MOST_STEPS_OF_A_ROW = 10_000
MOST_FACTS_OF_A_TABLE = 20_000_000


def at_each_step(
    table: str, chunk: Chunk, events: Events, codes: OutcomeCodes, clock: Clock, rows_before: int
) -> tuple[Events, OutcomeCodes]:
    """Repeat each row that is kept. One without an end stays at its start."""
    assert events.times is not None and events.ends is not None
    is_lasting = (codes == KEPT_CODE) & (events.ends != NO_TIME)
    first, last = (np.where(is_lasting, times, 0) for times in (events.times, events.ends))
    if events.dated:
        first, last = clock.steps(first), clock.steps(last)
    lengths = last - first + 1
    if lengths.max() > MOST_STEPS_OF_A_ROW:
        raise InputError(
            f"{table}, line {chunk.lines[lengths.argmax()]}: it lasts {lengths.max():,} steps, and "
            f"the limit is {MOST_STEPS_OF_A_ROW:,}. Choose a longer --step, or leave its end empty."
        )
    if rows_before + lengths.sum() > MOST_FACTS_OF_A_TABLE:
        raise InputError(
            f"{table} would give more than {MOST_FACTS_OF_A_TABLE:,} facts. Choose a longer --step."
        )

    rows = np.repeat(np.arange(len(lengths)), lengths)
    offsets = np.arange(len(rows)) - (lengths.cumsum() - lengths)[rows]
    steps = first[rows] + offsets
    later = clock.starts(steps) if events.dated else steps
    repeated = replace(
        events,
        subject=events.subject.filter(rows),
        relation=events.relation.filter(rows),
        object=events.object.filter(rows),
        times=np.where(offsets > 0, later, events.times[rows]),
        ends=None,
    )
    return repeated, codes[rows]
