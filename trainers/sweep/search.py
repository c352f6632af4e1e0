"""Which trial comes next. That follows from the trials so far, so resuming needs no other state."""

import time
from statistics import fmean
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from trainers.sweep.settings import Axis, Sweep, Values
from trainers.sweep.trials import Trial, candidates_of

RANDOM_FIRST = 4  # So many candidates are drawn at random before Optuna's model takes over.
MOST_FAILURES = 5  # After so many failed candidates, the time may run out without a result.
DRAWS = 50  # If so many draws all repeat earlier candidates, the space counts as exhausted.


def has_work(sweep: Sweep, trials: list[Trial], deadline: float) -> bool:
    is_open = any(trial.status == "running" for trial in trials) or next_trial(sweep, trials)
    return bool(is_open) and not is_out_of_time(sweep, trials, deadline)


def is_out_of_time(sweep: Sweep, trials: list[Trial], deadline: float) -> bool:
    """Not until some candidate has finished, because there would be nothing to choose."""
    candidates = candidates_of(trials, len(sweep.seeds)) if time.monotonic() > deadline else []
    statuses = [candidate["status"] for candidate in candidates]
    return "finished" in statuses or statuses.count("failed") >= MOST_FAILURES


def next_trial(sweep: Sweep, trials: list[Trial]) -> Trial | None:
    """None once the budget of trials, or the space, is used up."""
    candidate = trials[-1].candidate if trials else -1
    own = [trial for trial in trials if trial.candidate == candidate]
    if 0 < len(own) < len(sweep.seeds) and all(trial.status != "stopped" for trial in own):
        return Trial(len(trials), candidate, sweep.seeds[len(own)], own[0].values)
    if sweep.budget.trials and len(trials) + len(sweep.seeds) > sweep.budget.trials:
        return None
    values = _new_values(sweep, trials, candidate + 1)
    return None if values is None else Trial(len(trials), candidate + 1, sweep.seeds[0], values)


def _new_values(sweep: Sweep, trials: list[Trial], candidate: int) -> Values | None:
    cells = sweep.cells()
    if not sweep.sampled:
        return cells[candidate] if candidate < len(cells) else None
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = {key: _distribution(axis) for key, axis in sweep.sampled.items()}
    for draw in range(DRAWS):
        seed = candidate * DRAWS + draw
        sampler: Any = optuna.samplers.RandomSampler(seed)
        uses_model = sweep.search == "optuna" and draw == 0  # After a repeat, draw at random.
        if uses_model:
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_FIRST)
        study = optuna.create_study(sampler=sampler, direction="maximize")
        if uses_model:
            study.add_trials(_as_optuna_trials(sweep, trials, distributions))
        values = dict(cells[candidate % len(cells)])
        for key, value in study.ask(distributions).params.items():
            values[key] = _value(sweep.sampled[key], value)
        if all(trial.values != values for trial in trials):
            return values
    return None


def _distribution(axis: Axis) -> BaseDistribution:
    if axis.choice:  # By position, since a setting may be a list.
        return CategoricalDistribution(range(len(axis.choice)))
    if axis.integer:
        return IntDistribution(*axis.integer)
    low, high = axis.examples[:2]
    return FloatDistribution(low, high, log=bool(axis.log_uniform))


def _value(axis: Axis, drawn: Any) -> Any:
    if axis.choice or axis.integer:
        return axis.choice[drawn] if axis.choice else drawn
    low, high = axis.examples[:2]
    return min(max(float(f"{drawn:.4g}"), low), high)  # Short enough to read, and to type.


def _as_optuna_trials(
    sweep: Sweep, trials: list[Trial], distributions: dict[str, BaseDistribution]
) -> list[optuna.trial.FrozenTrial]:
    """Each candidate with its mean score. A failed trial scores 0, a stopped one its last MRR."""
    ended: dict[int, list[Trial]] = {}
    for trial in trials:
        if trial.status != "running":
            ended.setdefault(trial.candidate, []).append(trial)

    def score(trial: Trial) -> float:
        if trial.status == "stopped" and trial.milestones:
            return list(trial.milestones.values())[-1]
        return trial.valid_mrr

    def parameters(values: Values) -> Values:
        axes = sweep.sampled.items()
        return {key: a.choice.index(values[key]) if a.choice else values[key] for key, a in axes}

    return [
        optuna.trial.create_trial(
            params=parameters(own[0].values),
            distributions=distributions,
            value=fmean(map(score, own)),
        )
        for own in ended.values()
    ]
