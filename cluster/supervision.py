"""The driver's side of a Ray Train run: what the user sees of it, and how it ends."""

import logging
import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import ray.train
from ray.util.queue import Empty, Queue

from cluster.errors import RunError
from cluster.settings import ClusterSettings
from cluster.shell import say

STARTED = ""
"""What a worker sends first, to end the waiting notices."""
NOTICE_SECONDS = 45
RAY_START_SECONDS = 60  # How long Ray Train waits for room in one attempt.
RESUME = "The same command resumes from the last checkpoint."


def failure_config(settings: ClusterSettings) -> ray.train.FailureConfig:
    # Room that was free a moment ago may go to another job. Ray would then retry for ever.
    attempts = math.ceil(settings.wait_seconds / RAY_START_SECONDS)
    return ray.train.FailureConfig(max_failures=settings.retries, controller_failure_limit=attempts)


def fit_to_end(trainer: "ray.train.torch.TorchTrainer") -> None:
    """`trainer.fit()`, with failures as one message and Ctrl-C as an interrupt."""
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    # Ray's own handler would train on for many seconds after Ctrl-C, and never be removed.
    controllers: list[Any] = []
    trainer._register_sigint_handler = controllers.append
    try:
        with redirect_stdout(sys.stderr):  # Ray announces a lost worker where results belong.
            trainer.fit()
    except ray.train.TrainingFailedError as error:
        raise RunError(f"{error}\n{RESUME}") from error
    except (KeyboardInterrupt, SystemExit):
        for controller in controllers:
            ray.kill(controller)  # Its workers end with it.
        say(f"Stopped. {RESUME}")
        raise


@contextmanager
def messages_to_driver() -> Iterator[Queue]:
    """A queue whose lines are printed here as they come, and whose error is raised here."""
    here = ray.get_runtime_context().get_node_id()
    messages = Queue(actor_options={"num_cpus": 0, "label_selector": {"ray.io/node-id": here}})
    errors = []

    def relay() -> None:
        since, started = time.monotonic(), False
        while True:
            try:
                message = messages.get(timeout=None if started else NOTICE_SECONDS)
            except Empty:
                say(f"Waiting for the workers to start: {time.monotonic() - since:.0f} s")
                continue
            if message is None:
                return
            started = True
            if isinstance(message, RunError):
                errors.append(message)
            elif message != STARTED:
                say(message)

    relaying = threading.Thread(target=relay, name="progress", daemon=True)
    relaying.start()
    try:
        yield messages
    finally:
        messages.put(None)
        relaying.join()
        messages.shutdown(force=True)
    if errors:
        raise errors[0]
