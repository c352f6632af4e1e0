"""The trials on Ray Tune. Each is the driver of an ordinary run."""

import io
import logging
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from cluster.common.errors import DivergedError, InputError, TidegraphError
from cluster.common.shell import say
from cluster.runtime.connection import environment
from cluster.runtime.sizing import (
    Reservation,
    live_nodes,
    require_shared,
    share_cluster,
    size_workers,
)
from cluster.storage.lease import LEASE_FOLDER
from data_service.store.views import ViewSettings
from trainers.ranking.metrics import RankMetrics
from trainers.runs.records import RunMetrics
from trainers.sweep.folder import SweepFolder
from trainers.sweep.preparation import Prepared
from trainers.sweep.search import is_out_of_time, next_trial
from trainers.sweep.settings import Sweep
from trainers.sweep.trials import Status, Trial
from trainers.training.launch import execute
from trainers.training.plan import Plan
from trainers.training.progress import Milestone

NO_LIMIT = 10**6  # Of epochs. A trial ends by its own schedule.
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Or Ctrl-C would look like the end of the search.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Each trial has a run folder.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # The sweep resumes from its own records.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # A trial's last report is its outcome.
    "TUNE_WARN_THRESHOLD_S": "1000000",
}


@dataclass(frozen=True)
class Outcome:
    """How a trial ended."""

    status: Status
    cause: str = ""
    worth_retrying: bool = False
    valid: RankMetrics | None = None
    test: RankMetrics | None = None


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

    # Tune pickles and copies its searcher and callbacks, for a way of resuming that is not used.
    # They must all keep referring to this one object.
    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()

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
        say(f"Running {at_once} {'trials' if at_once > 1 else 'trial'} at a time.")

        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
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
                stop=_Deadline(self),
                verbose=0,
            )
            trainable = tune.with_resources(sweep_trial, _resources_of_trial)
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
            shown = ", ".join(f"{k}={v}" for k, v in (trial.values | {"seed": trial.seed}).items())
            say(f"Trial {trial.number} starts: {shown}")
            try:
                plan = self._plan(trial)
            except InputError as error:
                self.end(trial, Outcome("failed", str(error)))
                continue
            self.folder.record(trial)
            # This command holds the sweep's lease, so whoever held the trial's has ended.
            (plan.run.folder / LEASE_FOLDER).remove_all()
            # ASHA may stop only a candidate's first seed. Otherwise none might finish them all.
            can_stop = trial.seed == self.sweep.seeds[0]
            return {"number": trial.number, "plan": plan, "can_stop": can_stop}
        return None

    def note(self, trial: Trial, number: int, mrr: float) -> None:
        trial.milestones[str(number)] = mrr
        self.folder.record(trial)
        stage = self.sweep.spec.learner_class().stage_name
        place = f"{stage} {number - 1}" if stage else f"epoch {number}"
        say(f"Trial {trial.number}, {place}: validation MRR {mrr:.4f}")

    def end(self, trial: Trial, outcome: Outcome) -> None:
        trial.status, trial.cause = outcome.status, outcome.cause
        trial.worth_retrying = outcome.worth_retrying
        trial.valid, trial.test = outcome.valid, outcome.test
        trial.seconds += time.monotonic() - self._started[trial.number]
        self.folder.record(trial)
        result = f"validation MRR {trial.valid_mrr:.4f}" if trial.valid else trial.cause
        say(f"Trial {trial.number} {trial.status} after {trial.seconds:.0f} s: {result}")
        self.on_change()

    def _plan(self, trial: Trial) -> Plan:
        sweep = self.sweep
        swept = sweep.trial_settings(trial.values, trial.seed).flat()
        placed = {
            f"cluster.{k}": v for k, v in self._placement.items() if swept[f"cluster.{k}"] == "auto"
        }
        settings = sweep.spec.settings.of(swept | placed)
        data = self.prepared[settings.data]
        trial.queries = data.queries
        return Plan(
            sweep.spec,
            settings,
            data.store,
            self.folder.run_of(trial),
            source=sweep.data,
            origin=data.origin,
            skip_test=not sweep.ablation,
        )

    def _scheduler(self) -> ASHAScheduler | None:
        if not (asha := self.sweep.asha):
            return None
        scheduler = ASHAScheduler(
            time_attr="rung",
            metric="mrr",
            mode="max",
            max_t=NO_LIMIT,
            grace_period=asha.grace,
            reduction_factor=asha.reduction,
        )
        for trial in self.trials:  # ASHA also compares with the trials of earlier commands.
            if trial.status != "running" and trial.seed == self.sweep.seeds[0]:
                earlier = SimpleNamespace(trial_id=trial.name)
                scheduler.on_trial_add(None, earlier)
                for number, mrr in trial.milestones.items():
                    scheduler.on_trial_result(None, earlier, {"rung": int(number), "mrr": mrr})
        return scheduler


def _resources_of_trial(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    """A driver reserves no CPU, because its workers need them, unless it trains by itself."""
    cluster = config["plan"].settings.cluster
    if cluster.workers == 0:
        worker = size_workers(cluster.model_copy(update={"workers": 1}), live_nodes())
        return tune.PlacementGroupFactory([worker.resources])
    beside_this_driver = {"CPU": 0, f"node:{ray.util.get_node_ip_address()}": 0.001}
    return tune.PlacementGroupFactory([beside_this_driver])


def sweep_trial(config: dict[str, Any]) -> None:
    """A trial's driver. Each report has a `message`, and those that ASHA may act on a `rung`."""
    plan: Plan = replace(config["plan"], launched=time.time())

    def watch(message: Any) -> None:
        if isinstance(message, Milestone) and config["can_stop"] and not message.is_last:
            tune.report({"message": message, "rung": message.number, "mrr": message.valid_mrr})
        elif isinstance(message, Milestone | Reservation):
            tune.report({"message": message})

    try:
        metrics = RunMetrics.model_validate(execute(plan, watch))
        test = metrics.test.overall() if metrics.test and not plan.skip_test else None
        outcome = Outcome("finished", valid=metrics.valid.overall(), test=test)
    except TidegraphError as error:
        cause = " ".join(str(error).split())[-500:]
        outcome = Outcome("failed", cause, worth_retrying=not isinstance(error, DivergedError))
    tune.report({"message": outcome})


class _Searcher(tune.search.Searcher):
    """Hands Tune the trials that search.py chooses."""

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
    """Writes down what the trials report, and frees the resources of those that are stopped."""

    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning
        self._reservations: dict[str, Reservation] = {}

    def on_trial_result(self, trial: Any, result: dict[str, Any], **_: Any) -> None:
        message = result["message"]
        if isinstance(message, Reservation):
            self._reservations[trial.trial_id] = message
        elif isinstance(message, Milestone):
            self._tuning.note(self._own(trial), message.number, message.valid_mrr)
        else:
            self._tuning.end(self._own(trial), message)

    def on_trial_complete(self, trial: Any, **_: Any) -> None:
        self._release(trial)
        own, last = self._own(trial), trial.last_result.get("message")
        is_cut_short = own.status == "running" and isinstance(last, Milestone)
        if is_cut_short and not self._tuning.is_out_of_time:
            # Tune passes no callback the result at which it stops a trial.
            own.milestones[str(last.number)] = last.valid_mrr
            cause = f"ASHA found its validation MRR of {last.valid_mrr:.4f} too low."
            self._tuning.end(own, Outcome("stopped", cause))

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        self._release(trial)
        cause = str(trial.get_error() or "Its driver died.").strip().splitlines()[-1]
        self._tuning.end(self._own(trial), Outcome("failed", cause, worth_retrying=True))

    def _release(self, trial: Any) -> None:
        if reservation := self._reservations.pop(trial.trial_id, None):
            reservation.release()

    def _own(self, trial: Any) -> Trial:
        return self._tuning.trials[trial.config["number"]]


class _Deadline(tune.Stopper):
    """Ends the sweep when its minutes are used up."""

    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._tuning.is_out_of_time
