"""The driver's side of a Ray Train run: what the user sees of it, and how it ends."""

import logging
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import ray.train
from ray.exceptions import RayError, RayTaskError, UserCodeException
from torch.distributed import DistError

from cluster.common.errors import RunError, TidegraphError
from cluster.common.shell import say
from cluster.runtime import compat
from cluster.training.failures import LESS_MEMORY, OUT_OF_MEMORY, lack_of_memory, unexpected
from cluster.training.heartbeat import (
    HEARTBEAT_SECONDS,
    Heartbeat,
    StallDetector,
    sending_heartbeats,
)
from cluster.training.mailbox import Mailbox

NOTICE_SECONDS = 45  # Between two lines that say that the workers have not started yet.
RESUME = "The same command resumes from the last checkpoint."
# Neither gloo's lost peers nor a failing GPU have an error type of their own.
LOST_PEER_OR_GPU = re.compile(
    r"gloo/transport|by peer|uncorrectable (ECC|NVLink)|busy or unavailable|fallen off the bus"
)
DEAD_WORKER = re.compile("ActorDiedError|ActorUnavailable|health check|node has died|by peer")


class WorkerLostError(RunError):
    """A worker's process or node was lost, so a restart with new workers may succeed."""


class Supervisor:
    """The driver's listener to the workers, which also ends a run that fails or stalls.

    It prints the workers' strings, keeps their heartbeats and errors, and passes every other
    message to `watch`.
    """

    def __init__(self, name: str, stall_seconds: float, watch: Callable[[Any], None]) -> None:
        self.messages = Mailbox(name)
        self._stall_seconds = stall_seconds
        self._watch = watch
        self._detector = StallDetector()
        self._error: TidegraphError | None = None

    def fit(self, trainer: "ray.train.torch.TorchTrainer") -> None:
        """Call `trainer.fit()`, with failures as one message and Ctrl-C as an interrupt."""
        logging.getLogger("ray.train").setLevel(logging.ERROR)
        controllers = compat.take_over_interrupts(trainer)
        relay = threading.Thread(target=self._relay, name="progress", daemon=True)
        relay.start()
        failure = None
        try:
            with redirect_stdout(sys.stderr):  # Ray reports a lost worker on standard output.
                trainer.fit()
        except ray.train.TrainingFailedError as error:
            failure = error
        except (KeyboardInterrupt, SystemExit):
            for controller in controllers:
                ray.kill(controller)  # Its workers end with it.
            say(f"Stopped. {RESUME}")
            raise
        finally:
            self.messages.put(None)  # This ends the relay.
            relay.join()
            self.messages.close()
        if self._error:
            raise self._error
        if failure:
            raise _explain_training_failure(str(failure)) from failure

    def _relay(self) -> None:
        """Handle the workers' messages until `fit` ends, and check on the workers after each."""
        started = last_notice = time.monotonic()
        while (message := self.messages.get(HEARTBEAT_SECONDS)) is not None:
            self._handle(message)
            now = time.monotonic()
            if not self._detector.latest and now - last_notice > NOTICE_SECONDS:
                say(f"Waiting for the workers to start: {now - started:.0f} s")
                last_notice = now
            if not self._error:
                self._end_if_stalled()

    def _handle(self, message: Any) -> None:
        if isinstance(message, Heartbeat):
            self._detector.record(message)
        elif isinstance(message, TidegraphError):
            self._end_run(message)
        elif not isinstance(message, str):
            self._watch(message)
        elif message:  # An empty string means that no message came.
            say(message)

    def _end_if_stalled(self) -> None:
        if stall := self._detector.describe_stall(self._stall_seconds):
            cause = f"The run has stalled for {self._stall_seconds:g} s: {stall}."
            self._end_run(RunError(f"{cause} If it is only slow, raise cluster.stall_seconds."))

    def _end_run(self, error: TidegraphError) -> None:
        """Keep the first error, and kill the workers, which may be waiting for the failed one."""
        self._error = self._error or error
        for heartbeat in self._detector.latest.values():
            if heartbeat.actor:
                ray.kill(heartbeat.actor)


@contextmanager
def supervised(rank: int, messages: Mailbox) -> Iterator[None]:
    """Send heartbeats while a worker runs the block, and report a lasting failure to the driver.

    Any other error is left to Ray Train, and leads to a restart.
    """
    try:
        with sending_heartbeats(rank, messages.put, ray.get_runtime_context().current_actor):
            yield
    except Exception as error:
        failure = lasting_failure(rank, error)
        if failure is None:
            raise
        traceback.print_exc()  # For the worker's log.
        messages.put(failure)


def lasting_failure(rank: int, error: Exception) -> TidegraphError | None:
    """Describe a worker's error that a restart would meet again.

    Return None for an error that only follows from the loss of another process.
    """
    if isinstance(error, TidegraphError):
        return error
    if failure := lack_of_memory(f"Rank {rank}", error):
        return failure
    if _follows_from_loss(error):
        return None
    while isinstance(error, RayTaskError):  # It failed in a Ray Data task.
        error = error.cause
    advice = "Trying again would not help. The worker's log has the whole trace."
    return unexpected(f"Rank {rank}", error, advice)


def _follows_from_loss(error: BaseException | None) -> bool:
    """Tell whether the error, or one of its causes, comes from a process that has died.

    Its peers' collectives then fail, and so do reads of the objects that it held.
    """
    if error is None:
        return False
    if isinstance(error, RayTaskError):
        return _follows_from_loss(error.cause)
    if isinstance(error, RuntimeError) and LOST_PEER_OR_GPU.search(str(error)):
        return True
    is_from_ray = isinstance(error, RayError) and not isinstance(error, UserCodeException)
    if is_from_ray or isinstance(error, DistError | ConnectionError):
        return True
    return _follows_from_loss(error.__cause__)


def _explain_training_failure(failure: str) -> RunError:
    """Turn Ray Train's report of a failed run into one message. Only its text tells the cause."""
    if OUT_OF_MEMORY.search(failure) or "running low on memory" in failure:
        return RunError(f"A node ran out of memory, and Ray ended a worker. {LESS_MEMORY}")
    if "node preemption" in failure:
        return WorkerLostError("A worker's node was taken away.")
    if DEAD_WORKER.search(failure):
        return WorkerLostError(
            f"A worker or its node has died. If the system killed it for its memory: {LESS_MEMORY}"
        )
    return WorkerLostError(failure)
