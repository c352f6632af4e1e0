"""A run's newest version, which is replaced whole when the run or its store has a newer one."""

import asyncio
import gc
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from cluster.common.errors import TidegraphError, redacted
from cluster.common.memory import release_freed_memory
from cluster.common.shell import say
from cluster.storage.errors import MissingFileError
from trainers.serve.answering.clkge_version import CLKGEVersion
from trainers.serve.answering.forecaster_version import ForecasterVersion
from trainers.serve.answering.version import Version
from trainers.serve.questions import Forecast, Names, Question, Status
from trainers.serve.replies import Reply, Result
from trainers.serve.source import Source

CHECK_SECONDS = 2
SLOWER_AFTER_FAILURE = 5  # Each try is then a whole load.
STALE = "The newest version cannot be loaded, so an earlier one answers."


class Service:
    """A new version is loaded beside the old one, which answers until then."""

    def __init__(self, source: Source, check_seconds: float = CHECK_SECONDS) -> None:
        self._source = source
        self._version, self._has_swapped = self._load(), False
        self._checked_at, self._problem = time.time(), ""
        self._loading, self._closed = threading.Lock(), threading.Event()
        # One thread each, so that a slow question holds up neither forecasts nor a person typing.
        self._forecasts, self._searches, self._others = (ThreadPoolExecutor(1) for _ in range(3))
        self._watcher = threading.Thread(target=self._watch, args=[check_seconds], daemon=True)
        self._watcher.start()

    async def ask(self, questions: Sequence[Question]) -> list[Reply]:
        """See `Ask`."""
        match questions[0]:
            case Status():
                return [Reply.of(self._status())]
            case Forecast(at=None):
                thread = self._forecasts
            case Names():
                thread = self._searches
            case _:
                thread = self._others
        return await asyncio.get_running_loop().run_in_executor(thread, self._answer, questions)

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()
        for thread in (self._forecasts, self._searches, self._others):
            thread.shutdown()

    def _answer(self, questions: Sequence[Question]) -> list[Reply]:
        while True:
            version = self._version
            try:
                return [Reply.of(outcome) for outcome in version.answer_all(questions)]
            except TidegraphError as error:
                # `clean` may have deleted this version's files. Then there is a newer one.
                if isinstance(error, MissingFileError):
                    self._check()
                    if self._version is not version:
                        continue
                return [Reply.of(error)] * len(questions)

    def _status(self) -> Result:
        status = self._version.status()
        about = {
            "learner": self._source.learner,
            "run": self._source.run.name,
            **status["about"],
            "checked_seconds_ago": round(time.time() - self._checked_at),
            "problem": self._problem or None,
        }
        return status | {"about": about}

    def _load(self) -> Version:
        kind = ForecasterVersion if self._source.learner == "diffutkg" else CLKGEVersion
        return kind.newest(self._source)

    def _watch(self, seconds: float) -> None:
        while not self._closed.wait(seconds * (SLOWER_AFTER_FAILURE if self._problem else 1)):
            # This comes a round after a swap, when the old version's requests have ended.
            if self._has_swapped:
                self._has_swapped = False
                gc.collect()
                release_freed_memory()
            self._check()

    def _check(self) -> None:
        """Swap in the newest version, if this is not it. After a failure, the old one stays."""
        with self._loading:
            try:
                # While it could not be read, a run may have been replaced, numbers and all.
                if self._problem or self._version.is_outdated():
                    self._version, self._has_swapped = self._load(), True
            except Exception as error:  # Whatever it is, the watch must go on.
                problem = redacted(f"{STALE} {error}")
                if problem != self._problem:
                    say(f"Warning: {problem}")
                self._problem = problem
            else:
                self._checked_at, self._problem = time.time(), ""
