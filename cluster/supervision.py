"""The driver's side of a Ray Train run: what the user sees of it, and how it ends."""

import logging
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import ray.train

from cluster.errors import RunError, TidegraphError
from cluster.heartbeat import BEAT_SECONDS, Beat, Pulse, beating
from cluster.mailbox import Mailbox
from cluster.shell import say

NOTICE_SECONDS = 45
RESUME = "The same command resumes from the last checkpoint."
OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|MemoryError|can(no|')t allocate memory|bad_alloc", re.I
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
        # Ray's own handler would train on for many seconds after Ctrl-C, and never be removed.
        controllers: list[Any] = []
        trainer._register_sigint_handler = controllers.append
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
    except TidegraphError as error:
        messages.put(error)
    except (MemoryError, RuntimeError) as error:
        if not OUT_OF_MEMORY.search(repr(error)):
            raise
        cause = (str(error).splitlines() or ["MemoryError"])[0][:300]
        messages.put(RunError(f"Rank {rank} ran out of memory ({cause}). {LESS_MEMORY}"))


def _explained(failure: str) -> RunError:
    if OUT_OF_MEMORY.search(failure) or "running low on memory" in failure:
        return RunError(f"A node ran out of memory, and Ray ended a worker. {LESS_MEMORY}")
    if re.search("ActorDiedError|ActorUnavailable|health check|node has died|by peer", failure):
        return WorkerLostError(
            f"A worker or its node has died. If the system killed it for its memory: {LESS_MEMORY}"
        )
    return WorkerLostError(failure)
