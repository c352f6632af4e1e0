"""What a run's scores come to, in plain words."""

from trainers.diffutkg.metrics import (
    CellScores,
    ForecastMetrics,
    OnlineMetrics,
    OutlookMetrics,
    pooled_mrr,
)

ENOUGH_STEPS = 30
ENOUGH_QUERIES = 1000
LARGEST_CALIBRATION_ERROR = 0.05
UPDATES_JUDGED = 30


def verdict(metrics: ForecastMetrics) -> str:
    """The dates, how often the first answer is right, the baseline, and any reason for distrust."""
    if not (metrics.test and metrics.baseline):
        return ""
    test, baseline, sentences = metrics.test, metrics.baseline.test, []
    if period := metrics.period:
        sentences.append(
            f"The events run from {when(period.first)} to {when(period.last)}, and the model was "
            f"tested on those from {when(period.test_from)} to {when(period.test_until)}."
        )
    comparison = "does not beat" if ranking_doubts(metrics) else "beats"
    sentences.append(
        f"Its first answer is right {test.hits_at_1 or 0:.0%} of the time, against "
        f"{baseline.hits_at_1 or 0:.0%} for the baseline of recency and frequency. By MRR it "
        f"{comparison} that baseline: {test.mrr or 0:.3f} against {baseline.mrr or 0:.3f}."
    )
    if metrics.outlook and (pairs := metrics.outlook.pairs) and not _loses(pairs):
        gain = 1 - pairs.model.brier / pairs.half_life.brier
        sentences.append(
            f"On whether a pair has an event within {metrics.outlook.window} steps, the outlook's "
            f"Brier score is {gain:.0%} better than its baseline's."
        )
    reasons = _reasons_for_distrust(metrics)
    ending = (
        ["Reasons for distrust:", *reasons] if reasons else ["No reason for distrust was found."]
    )
    return " ".join([*sentences, *ending])


def ranking_doubts(metrics: ForecastMetrics) -> list[str]:
    if not (metrics.test and metrics.baseline):
        return []
    own, baseline = metrics.test.mrr or 0, metrics.baseline.test.mrr or 0
    if own > baseline:
        return []
    return [f"The model does not beat the baseline on test: MRR {own:.3f} against {baseline:.3f}."]


def outlook_doubts(scores: OutlookMetrics | None) -> list[str]:
    if scores is None or scores.pairs is None:
        return ["The outlook has no scores, since the files cover too little of the test period."]
    if not _loses(pairs := scores.pairs):
        return []
    own, baseline = pairs.model, pairs.half_life
    return [
        f"The outlook does not beat its baseline on test: Brier score {own.brier:.4f} against "
        f"{baseline.brier:.4f}, and log-loss {own.log_loss:.3f} against {baseline.log_loss:.3f}."
    ]


def online_doubts(updates: list[OnlineMetrics]) -> list[str]:
    judged = [(one, one.baseline) for one in updates[-UPDATES_JUDGED:] if one.baseline]
    own, baseline = (pooled_mrr([pair[side] for pair in judged]) for side in (0, 1))
    if own is None or baseline is None or own > baseline:
        return []
    return [
        f"Over its latest updates the model does not beat the baseline: MRR {own:.3f} against "
        f"{baseline:.3f}."
    ]


def when(time: str | int | None) -> str:
    return f"step {time}" if isinstance(time, int) else time or "none"


def _reasons_for_distrust(metrics: ForecastMetrics) -> list[str]:
    reasons = ranking_doubts(metrics) + online_doubts(metrics.online)
    if (metrics.model_extra or {}).get("synthetic"):
        reasons.append("The data is synthetic.")
    if (period := metrics.period) and period.training_steps < ENOUGH_STEPS:
        reasons.append(
            f"Training had {period.training_steps} time steps, of the {ENOUGH_STEPS} or more that "
            "it takes."
        )
    if metrics.test and metrics.test.queries < ENOUGH_QUERIES:
        reasons.append(f"The test has only {metrics.test.queries:,} queries.")
    if (uncertainty := metrics.uncertainty) and uncertainty.ece > LARGEST_CALIBRATION_ERROR:
        reasons.append(
            f"The first answer's probability is off by {uncertainty.ece:.0%} on average."
        )
    return reasons + (outlook_doubts(metrics.outlook) if metrics.outlook else [])


def _loses(cells: CellScores) -> bool:
    own, baseline = cells.model, cells.half_life
    return own.brier >= baseline.brier or own.log_loss >= baseline.log_loss
