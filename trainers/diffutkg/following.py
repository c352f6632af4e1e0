"""Keeping a run current: ingest, update and clean, round after round. See docs/following.md.

Each of the three is atomic and finds its own work, so nothing here has to outlive a kill.
"""

import gc
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import data_service
from cluster.common.errors import InputError, message_of
from cluster.common.memory import release_freed_memory
from cluster.common.shell import say, say_warnings
from cluster.runtime.connection import has_cluster, ray_cluster
from cluster.storage.cleaning import KEPT_BY_DEFAULT, newest
from cluster.storage.errors import StorageFailedError
from cluster.storage.folder import Folder, Url
from data_service.core.clock import seconds_in
from data_service.live.polling import Poller
from data_service.live.watched_files import WatchedFiles
from data_service.readers.feeds.options import FileOptions
from data_service.store.store import open_store
from trainers import runs
from trainers.config.recipes import Overrides, parse_overrides
from trainers.diffutkg.forecasting.new_events import followed_store
from trainers.diffutkg.metrics import ForecastMetrics
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.updates import newest_model, update_run, update_settings
from trainers.diffutkg.verdict import online_doubts
from trainers.runs.run_folder import RunFolder
from trainers.training.gauges import exporting

GAUGES = {
    "follow_lag_seconds": "From the end of the time that the store's files cover, until now.",
    "follow_problems": "The files and steps that failed in the last round, or wait for a retry.",
    "follow_model_version": "The newest version of the model.",
    "follow_online_mrr": "The MRR on the latest update's events, before learning from them.",
    "follow_online_hits_at_10": "Hits@10 on the same events.",
    "follow_baseline_mrr": "The baseline's MRR on the same events.",
}


@dataclass
class Round:
    """What one round has done, and how the run stands after it."""

    files: int = 0
    facts: int = 0
    new_events: int = 0
    problems: list[str] = field(default_factory=list)
    store_version: int | None = None
    model_version: int | None = None
    lag_seconds: float | None = None
    """None if the data has no dates."""
    online_mrr: float | None = None
    online_hits_at_10: float | None = None
    baseline_mrr: float | None = None


def follow(
    run: Url,
    source: Url | Iterable[Url],
    *,
    every: str | float = "15min",
    once: bool = False,
    keep: int = KEPT_BY_DEFAULT,
    catch_up: str | float = "30days",
    data: Url | None = None,
    overrides: Overrides = (),
    on_round: Callable[[dict[str, Any]], None] = lambda _: None,
    **reading: Any,
) -> dict[str, Any]:
    """Ingest the sources' new files into the run's store, update the run and clean both, for ever.

    A source is a folder, a glob, or the URL of GDELT's `lastupdate.txt`. `reading` takes the
    options of `ingest` that say how files are read. `on_round` gets the account of each round,
    whose `problems` are tried again. With `once`, the first round's account is returned.
    """
    period = seconds_in(every)
    sources = [source] if isinstance(source, str | os.PathLike) else source
    follower = _Follower(
        RunFolder(Folder.for_results(run)),
        list(sources),
        data,
        FileOptions.checked({name: value for name, value in reading.items() if value is not None}),
        seconds_in(catch_up),
        keep,
        parse_overrides(overrides),
    )
    with ExitStack() as stack:
        if not once and has_cluster():  # Ray's metrics need a connection that lasts.
            stack.enter_context(ray_cluster())
            tags = {"run": follower.run.folder.name, "learner": DiffuTKGSettings.learner}
            stack.enter_context(exporting(GAUGES, tags, follower.gauges))
        while True:
            started, account = time.monotonic(), asdict(follower.round())
            on_round(account)
            if once:
                return account
            gc.collect()  # An update's engine and its report's figures are full of cycles.
            release_freed_memory()
            time.sleep(max(0.0, started + period - time.monotonic()))


class _Follower:
    """A wrong request is refused as this is made. Later failures are a round's `problems`."""

    def __init__(
        self,
        run: RunFolder,
        sources: list[Url],
        data: Url | None,
        reading: FileOptions,
        catch_up: float,
        keep: int,
        changes: dict[str, Any],
    ) -> None:
        if not sources:
            raise InputError("Name at least one source to follow.")
        saved = newest_model(run)
        update_settings(run, saved, changes)
        newest(saved.versions, keep)
        store = followed_store(run, saved, data)
        self.run, self._data, self._keep, self._changes = run, data, keep, changes
        self._store, self._poller = store.folder, Poller(sources, store.folder, reading, catch_up)
        for source in self._poller.sources:
            with suppress(StorageFailedError):  # Unlike wrong credentials, an outage will pass.
                if isinstance(source, WatchedFiles) and not source.listed():
                    say(f"There is no file at {source.place} yet.")
        self._last = Round()
        self._covered_until: int | None = None
        self._settled: tuple[int, int | None] | None = None  # The versions that need no work.
        self._note_standing(self._last)

    def round(self) -> Round:
        polled = self._poller.poll()
        done = replace(self._last, **vars(polled), new_events=0)
        with _noting_failure(done, "The run or its store cannot be read"):
            store_version = open_store(self._store.url).version
            if (store_version, newest_model(self.run).version) != self._settled:
                problems_before = len(done.problems)
                self._update_and_clean(done)
                self._note_standing(done)
                if len(done.problems) == problems_before:
                    self._settled = store_version, done.model_version
        done.lag_seconds = self._lag()
        for problem in done.problems:
            if problem not in self._last.problems:
                say(f"Warning: {problem} This will be tried again.")
        self._last = done
        return done

    def gauges(self) -> dict[str, float | None]:
        """The lag goes on growing while a round is stuck."""
        last = asdict(self._last)
        last |= {"problems": len(last["problems"]), "lag_seconds": self._lag()}
        return {name: last[name.removeprefix("follow_")] for name in GAUGES}

    def _update_and_clean(self, done: Round) -> None:
        with _noting_failure(done, "The update failed, and the model stays as it is"):
            result = update_run(self.run, self._data, self._changes)
            done.new_events = result["new_events"]
            if done.new_events:
                say_warnings(online_doubts(ForecastMetrics.model_validate(result).online))
        with _noting_failure(done, "The store was not cleaned"):
            data_service.clean(self._store.url, keep=self._keep)
        with _noting_failure(done, "The run was not cleaned"):
            runs.clean(self.run.folder.url, keep=self._keep)

    def _note_standing(self, done: Round) -> None:
        store, saved = open_store(self._store.url), newest_model(self.run)
        self._covered_until = store.manifest.covered_until if store.clock else None
        done.store_version, done.model_version = store.version, saved.version
        # An update of late events alone has made no forecast.
        if scored := [one for one in ForecastMetrics.of(saved.metrics).online if one.queries]:
            last = scored[-1]
            done.online_mrr, done.online_hits_at_10 = last.mrr, last.hits_at_10
            done.baseline_mrr = last.baseline.mrr if last.baseline else None

    def _lag(self) -> float | None:
        # GDELT publishes a quarter-hour's file before that quarter-hour has ended.
        return self._covered_until and max(0, round(time.time() - self._covered_until))


@contextmanager
def _noting_failure(done: Round, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        done.problems.append(f"{what}: {message_of(error)}")
