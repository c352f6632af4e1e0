"""A run's figures as Ray metrics, which Prometheus scrapes as `ray_tidegraph_<name>`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from trainers.training.progress import Status

REFRESH_SECONDS = 2
MEANINGS = {
    "loss": "The mean training loss of the epoch so far.",
    "valid_mrr": "The validation MRR of the last epoch.",
    "queries_per_second": "Training queries a second, over all workers.",
    "waiting_for_data": "The share of training time that rank 0 waits for its next batch.",
    "epoch": "The epoch of the stage, with its fraction.",
    "stage": "The snapshot or update, from 0.",
}


@contextmanager
def exporting_gauges(
    run: str, learner: str, watch: Callable[[Any], None]
) -> Iterator[Callable[[Any], None]]:
    """Yields a function that passes each message to `watch`, and exports each Status."""
    from ray.util.metrics import Gauge

    tags, finished = {"run": run, "learner": learner}, threading.Event()
    gauge = {name: Gauge(f"tidegraph_{name}", text, tuple(tags)) for name, text in MEANINGS.items()}
    values: dict[str, float] = {}

    def note(message: Any) -> None:
        if isinstance(message, Status):
            values.update({name: v for name, v in asdict(message).items() if v is not None})
        watch(message)

    def refresh() -> None:  # Ray forgets a gauge that is not set again.
        while not finished.wait(REFRESH_SECONDS):
            for name, value in list(values.items()):
                gauge[name].set(value, tags)

    threading.Thread(target=refresh, name="gauges", daemon=True).start()
    try:
        yield note
    finally:
        finished.set()
