"""Events that come as files for training, validation and test keep those splits."""

from itertools import pairwise

import numpy as np

from cluster.common.errors import InputError
from data_service.core.clock import time_label
from data_service.core.facts import SPLITS
from data_service.core.histogram import add_up
from data_service.core.layouts import Layout, Timeline
from data_service.ingestion.parsing.report import Report
from data_service.store.splits import choose_splits
from data_service.store.store import Store


def layout_with_splits(store: Store, reports: list[Report]) -> Layout:
    """Return the layout of `store`, which holds the facts of these tables already."""
    times = {split: add_up(r.times for r in reports if r.split == split).times for split in SPLITS}
    times = {split: some for split, some in times.items() if len(some)}
    if "train" not in times or len(times) == 1:
        return store.layout

    def label(time: int) -> str | int:
        return time_label(time, store.clock)

    for earlier, later in pairwise(times):
        if times[later][0] <= times[earlier][-1]:
            raise InputError(
                f"The {later} split begins at {label(times[later][0])}, and the {earlier} split "
                f"goes on until {label(times[earlier][-1])}. A forecaster needs splits that follow "
                "each other in time. To pool the files and split them anew: --format table"
            )
    valid, test = (label(times[s][0]) if s in times else None for s in ("valid", "test"))
    all_times, counts = store.times()
    valid_from, test_from = choose_splits(all_times, counts, valid, test, store.clock)
    step = 1 if store.clock else int(np.gcd.reduce(np.diff(all_times)))
    return Timeline(origin=int(all_times[0]), step=step, valid_from=valid_from, test_from=test_from)
