"""The driver's side of a Ray Train run: what the user sees of it, and how it ends."""

import logging
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import ray.train
from ray.exceptions import RayError, RayTaskError, UserCodeException
from torch.distributed import DistError

from cluster.common.errors import RunError, TidegraphError
from cluster.common.shell import say
from cluster.runtime import compat
from cluster.training.heartbeat import BEAT_SECONDS, Beat, Pulse, beating
from cluster.training.mailbox import Mailbox

NOTICE_SECONDS = 45
RESUME = "The same command resumes from the last checkpoint."
OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|MemoryError|can(no|')t allocate memory|bad_alloc", re.I
)
# Neither gloo's lost peers nor a failing GPU have an error type of their own.
LOST_PEER_OR_GPU = re.compile(
    r"gloo/transport|by peer|uncorrectable (ECC|NVLink)|busy or unavailable|fallen off the bus"
)
LESS_MEMORY = (
    "Raise train.accumulation, which a run may change as it resumes; or start a smaller one, "
    "with a higher data.min_count or a lower model.width."
)


class WorkerLostError(RunError):
    """A failure that new workers may not meet again."""


class Supervisor:
    """Prints the workers' lines, passes their other messages to `watch`, and ends a failing run."""

    def __init__(self, name: str, stall_seconds: float, watch: Callable[[Any], None]) -> None:
        self.messages = Mailbox(name)
        self._stall_seconds, self._watch = stall_seconds, watch
        self._error: TidegraphError | None = None

    def fit(self, trainer: "ray.train.torch.TorchTrainer") -> None:
        """`trainer.fit()`, with failures as one message and Ctrl-C as an interrupt."""
        logging.getLogger("ray.train").setLevel(logging.ERROR)
        controllers = compat.take_over_interrupts(trainer)
        relay = threading.Thread(target=self._relay, name="progress", daemon=True)
        relay.start()
        failure = None
        try:
            with redirect_stdout(sys.stderr):  # Ray announces a lost worker where results belong.
                trainer.fit()
        except ray.train.TrainingFailedError as error:
            failure = error
        except (KeyboardInterrupt, SystemExit):
            for controller in controllers:
                ray.kill(controller)  # Its workers end with it.
            say(f"Stopped. {RESUME}")
            raise
        finally:
            self.messages.put(None)
            relay.join()
            self.messages.close()
        if self._error:
            raise self._error
        if failure:
            raise _explained(str(failure)) from failure

    def _relay(self) -> None:
        pulse, noticed = Pulse(), (since := time.monotonic())
        while True:
            message = self.messages.get(BEAT_SECONDS)
            if message is None:
                return
            if isinstance(message, Beat):
                pulse.note(message)
            elif isinstance(message, TidegraphError):
                self._end(message, pulse)
            elif not isinstance(message, str):
                self._watch(message)
            elif message:
                say(message)
            if not pulse.beats and time.monotonic() - noticed > NOTICE_SECONDS:
                noticed = time.monotonic()
                say(f"Waiting for the workers to start: {noticed - since:.0f} s")
            if not self._error and (stall := pulse.stall(self._stall_seconds)):
                cause = f"The run has stalled for {self._stall_seconds:g} s: {stall}."
                self._end(
                    RunError(f"{cause} If it is only slow, raise cluster.stall_seconds."), pulse
                )

    def _end(self, error: TidegraphError, pulse: Pulse) -> None:
        self._error = self._error or error
        for _, beat in pulse.beats.values():  # They may be waiting for the one that failed.
            if beat.actor:
                ray.kill(beat.actor)


@contextmanager
def supervised(rank: int, messages: Mailbox) -> Iterator[None]:
    """Around a worker's work: its heartbeat, and the failures that a restart would meet again."""
    try:
        with beating(rank, messages.put, ray.get_runtime_context().current_actor):
            yield
    except Exception as error:
        if (failure := lasting_failure(rank, error)) is None:
            raise
        traceback.print_exc()  # For the worker's log.
        messages.put(failure)


def lasting_failure(rank: int, error: Exception) -> TidegraphError | None:
    """What to tell the user of a worker's error, or None if it only follows from a lost process."""
    if isinstance(error, TidegraphError):
        return error
    if isinstance(error, MemoryError | RuntimeError) and OUT_OF_MEMORY.search(repr(error)):
        cause = (str(error).splitlines() or ["MemoryError"])[0][:300]
        return RunError(f"Rank {rank} ran out of memory ({cause}). {LESS_MEMORY}")
    if _follows_from_loss(error):
        return None
    while isinstance(error, RayTaskError):  # It failed in a Ray Data task.
        error = error.cause
    frames = traceback.extract_tb(error.__traceback__)
    place = "".join(f" in {f.name} ({Path(f.filename).name}:{f.lineno})" for f in frames[-1:])
    return RunError(
        f"Rank {rank} failed{place} with {type(error).__name__}: {error}\n"
        "Trying again would not help. The worker's log has the whole trace."
    )


def _follows_from_loss(error: BaseException | None) -> bool:
    """When a process dies, its peers' collectives fail, and so do reads of what it held."""
    if error is None:
        return False
    if isinstance(error, RayTaskError):
        return _follows_from_loss(error.cause)
    if isinstance(error, RuntimeError) and LOST_PEER_OR_GPU.search(str(error)):
        return True
    is_rays = isinstance(error, RayError) and not isinstance(error, UserCodeException)
    if is_rays or isinstance(error, DistError | ConnectionError):
        return True
    return _follows_from_loss(error.__cause__)


def _explained(failure: str) -> RunError:
    if OUT_OF_MEMORY.search(failure) or "running low on memory" in failure:
        return RunError(f"A node ran out of memory, and Ray ended a worker. {LESS_MEMORY}")
    if "node preemption" in failure:
        return WorkerLostError("A worker's node was taken away.")
    if re.search("ActorDiedError|ActorUnavailable|health check|node has died|by peer", failure):
        return WorkerLostError(
            f"A worker or its node has died. If the system killed it for its memory: {LESS_MEMORY}"
        )
    return WorkerLostError(failure)
