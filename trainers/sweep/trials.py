"""The record of the trials, and the candidates that they add up to."""

from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any, Literal

from trainers.sweep.settings import Values

Status = Literal["running", "finished", "stopped", "failed"]
"""`stopped` is ASHA's verdict. A trial that was interrupted is still `running`, and resumes."""
Scores = dict[str, Any]


@dataclass
class Trial:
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
    """It failed for the cluster's or the storage's sake, so the next command tries it again."""
    milestones: dict[str, float] = field(default_factory=dict)
    """The validation MRR by epoch, or by snapshot, from 1."""
    valid: Scores | None = None
    test: Scores | None = None
    seconds: float = 0

    @property
    def name(self) -> str:
        return f"{self.number:04d}"


def scores_of(metrics: dict[str, Any] | None) -> Scores | None:
    return metrics and {key: value for key, value in metrics.items() if not isinstance(value, dict)}


def candidates_of(trials: list[Trial], seeds: int) -> list[dict[str, Any]]:
    """Best first within each group of identical validation queries; then the incomplete ones."""
    groups = list(dict.fromkeys(trial.queries for trial in trials if trial.queries))
    by_number: dict[int, list[Trial]] = {}
    for trial in trials:
        by_number.setdefault(trial.candidate, []).append(trial)
    candidates = [_candidate(own, seeds, groups) for own in by_number.values()]
    candidates.sort(key=lambda c: (c["group"], c["status"] != "finished", -(c["valid_mrr"] or 0)))
    for candidate in candidates:
        ranked = [c for c in candidates if c["group"] == candidate["group"] and c["rank"]]
        candidate["rank"] = len(ranked) + 1 if candidate["status"] == "finished" else None
    return candidates


def _candidate(trials: list[Trial], seeds: int, groups: list[str]) -> dict[str, Any]:
    statuses = {trial.status for trial in trials} | ({"running"} if len(trials) < seeds else set())
    result: dict[str, Any] = {
        "candidate": trials[0].candidate,
        "rank": None,
        "group": groups.index(trials[0].queries) if trials[0].queries else 0,
        "values": trials[0].values,
        "status": next(s for s in ("failed", "stopped", "running", "finished") if s in statuses),
        "trials": [trial.number for trial in trials],
    }
    for split in ("valid", "test"):
        scores = [s["mrr"] for trial in trials if (s := getattr(trial, split)) and s["queries"]]
        result[f"{split}_mrr"] = fmean(scores) if scores else None
        result[f"{split}_deviation"] = stdev(scores) if len(scores) > 1 else None
    return result
