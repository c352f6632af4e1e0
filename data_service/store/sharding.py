"""Where a stream of events is cut into shards."""

from collections.abc import Iterable, Iterator

import numpy as np

from data_service.core.facts import TIME, Facts
from data_service.core.layouts import Timeline

SHARD_EVENTS = 2**20


def cut_into_shards(chunks: Iterable[Facts], timeline: Timeline) -> Iterator[Facts]:
    """Regroup events that are in order of time. A shard ends with the time step that fills it.

    So the cuts follow from the events alone, not from the chunks or from the number of workers,
    and later events leave the earlier cuts where they are.
    """
    waiting: list[Facts] = []
    for chunk in chunks:
        waiting.append(chunk)
        if sum(map(len, waiting)) <= SHARD_EVENTS:
            continue
        events = np.concatenate(waiting)
        while len(events) > SHARD_EVENTS:
            steps = timeline.step_of(events[:, TIME])  # Several times may lie in one step.
            stop = np.searchsorted(steps, steps[SHARD_EVENTS - 1], side="right")
            if stop == len(events):  # The next chunk may hold more of this time step.
                break
            yield events[:stop]
            events = events[stop:]
        waiting = [events]
    if waiting:
        yield np.concatenate(waiting)
