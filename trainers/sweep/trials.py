"""The record of the trials, and the candidates that they add up to."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Literal, TypedDict

from trainers.ranking.metrics import RankMetrics
from trainers.sweep.settings import Values

Status = Literal["running", "finished", "stopped", "failed"]
"""`stopped` is ASHA's verdict. A trial that was interrupted is still `running`, and resumes."""
WORST_FIRST = ("failed", "stopped", "running", "finished")


@dataclass
class Trial:
    """One run of a sweep: a candidate with one seed."""

    number: int
    candidate: int
    """Trials of one candidate differ only in their seed."""
    seed: int
    values: Values
    queries: str = ""
    """A digest of its validation queries."""
    status: Status = "running"
    cause: str = ""
    worth_retrying: bool = False
    """The cluster or the storage made it fail, so the next command tries it again."""
    milestones: dict[str, float] = field(default_factory=dict)
    """The validation MRR by epoch, or by snapshot, from 1."""
    valid: RankMetrics | None = None
    test: RankMetrics | None = None
    seconds: float = 0

    @property
    def valid_mrr(self) -> float:
        return (self.valid.mrr if self.valid else None) or 0.0

    @property
    def name(self) -> str:
        return folder_name(self.number)


def folder_name(trial: int) -> str:
    return f"{trial:04d}"


class Candidate(TypedDict):
    """One choice of settings, over its seeds. `tune` returns these, so they are plain dicts."""

    candidate: int
    rank: int | None
    """Within its group, if all its trials have finished."""
    group: int
    """Candidates are comparable only if they were validated on the same queries."""
    values: Values
    status: Status
    trials: list[int]
    valid_mrr: float | None
    valid_deviation: float | None
    test_mrr: float | None
    test_deviation: float | None


def candidates_of(trials: list[Trial], seeds: int) -> list[Candidate]:
    """By group, and within each the finished ones first, from the best validation MRR down."""
    groups = list(dict.fromkeys(trial.queries for trial in trials if trial.queries))
    by_number: dict[int, list[Trial]] = {}
    for trial in trials:
        by_number.setdefault(trial.candidate, []).append(trial)
    candidates = [_candidate(own, seeds, groups) for own in by_number.values()]
    candidates.sort(key=lambda c: (c["group"], c["status"] != "finished", -(c["valid_mrr"] or 0)))
    ranked: Counter[int] = Counter()
    for candidate in candidates:
        if candidate["status"] == "finished":
            ranked[candidate["group"]] += 1
            candidate["rank"] = ranked[candidate["group"]]
    return candidates


def _candidate(trials: list[Trial], seeds: int, groups: list[str]) -> Candidate:
    statuses = {trial.status for trial in trials}
    if len(trials) < seeds:
        statuses.add("running")
    valid_mrr, valid_deviation = _mean_and_deviation([trial.valid for trial in trials])
    test_mrr, test_deviation = _mean_and_deviation([trial.test for trial in trials])
    first = trials[0]
    return Candidate(
        candidate=first.candidate,
        rank=None,
        group=groups.index(first.queries) if first.queries else 0,
        values=first.values,
        status=min(statuses, key=WORST_FIRST.index),
        trials=[trial.number for trial in trials],
        valid_mrr=valid_mrr,
        valid_deviation=valid_deviation,
        test_mrr=test_mrr,
        test_deviation=test_deviation,
    )


def _mean_and_deviation(seeds: list[RankMetrics | None]) -> tuple[float | None, float | None]:
    scores = [metrics.mrr for metrics in seeds if metrics and metrics.mrr is not None]
    return fmean(scores) if scores else None, stdev(scores) if len(scores) > 1 else None
