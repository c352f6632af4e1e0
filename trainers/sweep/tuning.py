"""The trials on Ray Tune. Each is a driver that takes no CPU, so it never starves its workers."""

import io
import logging
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from cluster.common.errors import DivergedError, InputError, TidegraphError
from cluster.common.shell import say
from cluster.runtime.connection import environment
from cluster.runtime.sizing import Reservation, live_nodes, require_shared, share_cluster
from cluster.storage.lease import LEASE_FOLDER
from data_service.store.views import ViewSettings
from trainers.sweep.folder import SweepFolder
from trainers.sweep.preparation import Prepared
from trainers.sweep.search import is_out_of_time, next_trial
from trainers.sweep.settings import Sweep
from trainers.sweep.trials import Trial, scores_of
from trainers.training.launch import Request, finish
from trainers.training.progress import Milestone

TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Or Ctrl-C would look like the end of the search.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Each trial has a run folder.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # The sweep resumes from its own records.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # A trial's last report is its outcome.
    "TUNE_WARN_THRESHOLD_S": "1000000",
}


@dataclass
class Tuning:
    """One command's work on a sweep."""

    sweep: Sweep
    folder: SweepFolder
    prepared: dict[ViewSettings, Prepared]
    trials: list[Trial]
    on_change: Callable[[], None]
    deadline: float
    _placement: dict[str, int] = field(default_factory=dict)
    _started: dict[int, float] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()  # Tune pickles its searcher for a way of resuming that is not used.

    def __deepcopy__(self, _: Any) -> "Tuning":
        return self

    @property
    def is_out_of_time(self) -> bool:
        return is_out_of_time(self.sweep, self.trials, self.deadline)

    def run(self) -> None:
        sweep = self.sweep
        require_shared([self.folder.folder, *(one.store.folder for one in self.prepared.values())])
        placement = sweep.placement()
        most = sweep.budget.trials or (
            None if sweep.sampled else len(sweep.cells()) * len(sweep.seeds)
        )
        wanted = None if sweep.concurrent == "auto" else sweep.concurrent
        at_once, self._placement = share_cluster(placement, live_nodes(), wanted, most)
        say(f"Running {at_once} trial{'s' * (at_once > 1)} at a time.")

        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        beside_this_driver = {"CPU": 0, f"node:{ray.util.get_node_ip_address()}": 0.001}
        with tempfile.TemporaryDirectory() as scratch, environment(TUNE_ENVIRONMENT):
            config = tune.TuneConfig(
                search_alg=_Searcher(self),
                scheduler=self._scheduler(),
                num_samples=-1,
                max_concurrent_trials=at_once,
                trial_name_creator=lambda trial: f"trial {trial.config['number']}",
                trial_dirname_creator=lambda trial: trial.trial_id,
            )
            run_config = tune.RunConfig(
                self.folder.folder.name,
                scratch,
                callbacks=[_Recorder(self)],
                stop=_Clock(self),
                verbose=0,
            )
            trainable = tune.with_resources(
                sweep_trial, tune.PlacementGroupFactory([beside_this_driver])
            )
            with redirect_stdout(io.StringIO()):  # Tune's own tables say nothing new.
                tune.Tuner(trainable, tune_config=config, run_config=run_config).fit()

    def start_next(self) -> dict[str, Any] | None:
        """What the next trial's driver needs: first for those that were interrupted."""
        while not self.is_out_of_time:
            waiting = (
                t for t in self.trials if t.status == "running" and t.number not in self._started
            )
            if not (trial := next(waiting, None)):
                if not (trial := next_trial(self.sweep, self.trials)):
                    break
                self.trials.append(trial)
            self._started[trial.number] = time.monotonic()
            shown = ", ".join(f"{key}={value}" for key, value in trial.values.items())
            say(f"Trial {trial.number} starts: {shown}{', ' * bool(shown)}seed={trial.seed}")
            try:
                request = self._request(trial)
            except InputError as error:
                self.end(trial, {"status": "failed", "cause": str(error)})
                continue
            self.folder.record(trial)
            # This command holds the sweep's lease, so whoever held the trial's has ended.
            (request.run.folder / LEASE_FOLDER).remove_all()
            # Seeds that competed with each other could leave no candidate whole.
            is_judged = trial.seed == self.sweep.seeds[0]
            return {"number": trial.number, "request": request, "is_judged": is_judged}
        return None

    def note(self, trial: Trial, number: int, mrr: float) -> None:
        trial.milestones[str(number)] = mrr
        self.folder.record(trial)
        is_staged = self.sweep.method.kind == "snapshots"
        place = f"snapshot {number - 1}" if is_staged else f"epoch {number}"
        say(f"Trial {trial.number}, {place}: validation MRR {mrr:.4f}")

    def end(self, trial: Trial, outcome: dict[str, Any]) -> None:
        vars(trial).update(outcome)
        trial.seconds += time.monotonic() - self._started[trial.number]
        self.folder.record(trial)
        result = f"validation MRR {trial.valid['mrr']:.4f}" if trial.valid else trial.cause
        say(f"Trial {trial.number} {trial.status} after {trial.seconds:.0f} s: {result}")
        self.on_change()

    def _request(self, trial: Trial) -> Request:
        sweep = self.sweep
        swept = sweep.trial_settings(trial.values, trial.seed).flat()
        placed = {
            f"cluster.{k}": v for k, v in self._placement.items() if swept[f"cluster.{k}"] == "auto"
        }
        settings = sweep.method.settings.of(swept | placed)
        data = self.prepared[settings.data]
        trial.queries = data.queries
        run = self.folder.run_of(trial, skip_test=not sweep.ablation)
        return Request(sweep.method, settings, sweep.data, data.store, data.origin, run)

    def _scheduler(self) -> ASHAScheduler | None:
        if not (asha := self.sweep.asha):
            return None
        scheduler = ASHAScheduler("rung", "mrr", "max", 10**6, asha.grace, asha.reduction)
        for trial in self.trials:  # Earlier commands' trials set the bar too.
            if trial.status != "running" and trial.seed == self.sweep.seeds[0]:
                earlier = SimpleNamespace(trial_id=trial.name)
                scheduler.on_trial_add(None, earlier)
                for number, mrr in trial.milestones.items():
                    scheduler.on_trial_result(None, earlier, {"rung": int(number), "mrr": mrr})
        return scheduler


def sweep_trial(config: dict[str, Any]) -> None:
    def watch(message: Any) -> None:
        if isinstance(message, Reservation):
            tune.report({"reservation": message.placement_group})
        elif isinstance(message, Milestone):
            rung = {"rung": message.number} if config["is_judged"] and not message.is_last else {}
            tune.report({"milestone": message.number, "mrr": message.valid_mrr, **rung})

    outcome: dict[str, Any]
    try:
        metrics = finish(config["request"], time.time(), watch)
        test = metrics.get("test") if not config["request"].run.skip_test else None
        outcome = {
            "status": "finished",
            "valid": scores_of(metrics["valid"]),
            "test": scores_of(test),
        }
    except TidegraphError as error:
        cause, is_final = " ".join(str(error).split())[-500:], isinstance(error, DivergedError)
        outcome = {"status": "failed", "cause": cause, "worth_retrying": not is_final}
    tune.report({"outcome": outcome})


class _Searcher(tune.search.Searcher):
    def __init__(self, tuning: Tuning) -> None:
        super().__init__("mrr", "max")
        self._tuning = tuning

    def suggest(self, trial_id: str) -> dict[str, Any] | str:
        return self._tuning.start_next() or self.FINISHED

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        """The recorder has seen it."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()  # The records are its state.


class _Recorder(tune.Callback):
    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning
        self._reservations: dict[str, Reservation] = {}

    def on_trial_result(self, trial: Any, result: dict[str, Any], **_: Any) -> None:
        if "reservation" in result:
            self._reservations[trial.trial_id] = Reservation(result["reservation"])
        elif "milestone" in result:
            self._tuning.note(self._own(trial), result["milestone"], result["mrr"])
        elif "outcome" in result:
            self._tuning.end(self._own(trial), result["outcome"])

    def on_trial_complete(self, trial: Any, **_: Any) -> None:
        self._release(trial)
        own, last = self._own(trial), trial.last_result
        if own.status == "running" and "rung" in last and not self._tuning.is_out_of_time:
            own.milestones[str(last["rung"])] = last["mrr"]  # Tune shows no callback this result.
            cause = f"ASHA found its validation MRR of {last['mrr']:.4f} too low."
            self._tuning.end(own, {"status": "stopped", "cause": cause})

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        self._release(trial)
        cause = (str(trial.get_error() or "Its driver died.").strip().splitlines())[-1]
        self._tuning.end(
            self._own(trial), {"status": "failed", "cause": cause, "worth_retrying": True}
        )

    def _release(self, trial: Any) -> None:
        if reservation := self._reservations.pop(trial.trial_id, None):
            reservation.release()

    def _own(self, trial: Any) -> Trial:
        return self._tuning.trials[trial.config["number"]]


class _Clock(tune.Stopper):
    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._tuning.is_out_of_time
