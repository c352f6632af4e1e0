"""A run's figures as Ray metrics, which Prometheus scrapes as `ray_tidegraph_<name>`."""

import threading
from collections.abc import Callable, Iterator, Mapping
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
    values: dict[str, float] = {}

    def note(message: Any) -> None:
        if isinstance(message, Status):
            values.update({name: v for name, v in asdict(message).items() if v is not None})
        watch(message)

    with exporting(MEANINGS, {"run": run, "learner": learner}, values.copy):
        yield note


@contextmanager
def exporting(
    meanings: Mapping[str, str],
    tags: dict[str, str],
    read: Callable[[], Mapping[str, float | None]],
) -> Iterator[None]:
    """Keep a gauge for each of `meanings` at the value that `read` gives it, if any."""
    from ray.util.metrics import Gauge

    gauge = {name: Gauge(f"tidegraph_{name}", text, tuple(tags)) for name, text in meanings.items()}
    finished = threading.Event()

    def refresh() -> None:  # Ray forgets a gauge that is not set again.
        while not finished.wait(REFRESH_SECONDS):
            for name, value in read().items():
                if value is not None:
                    gauge[name].set(value, tags)

    threading.Thread(target=refresh, name="gauges", daemon=True).start()
    try:
        yield
    finally:
        finished.set()
