"""How fresh and how complete a forecaster's data is, and how well it has done."""

import time
from typing import Any

import numpy as np

from data_service.core.clock import Clock
from data_service.core.layouts import Timeline
from trainers.diffutkg.forecasting.forecaster import Forecaster
from trainers.diffutkg.metrics import ForecastMetrics
from trainers.diffutkg.outlooks.coverage import gaps_in
from trainers.diffutkg.verdict import online_doubts, verdict
from trainers.ranking.metrics import RankMetrics
from trainers.serve.replies import Result

MOST_UPDATES = 200
MOST_GAPS = 100


class ForecasterStatus:
    """All but the ages is worked out once."""

    def __init__(self, model: Forecaster) -> None:
        saved, timeline = model.saved, model.timeline
        self._published, self._model_version = saved.published, saved.version
        self._store_version = model.source.version if model.source else None
        self._known_until = _known_until(model)
        metrics, dates = ForecastMetrics.of(saved.metrics), model.dates(model.next_step)
        self._record = _track_record(metrics)
        gaps = gaps_in(model.source or saved.store, timeline)
        self._about = {
            **dates,
            "step": timeline.clock,
            "window": model.saved_outlook.record.window if model.saved_outlook else None,
            "entities": len(model.entities.names),
            "events": int(model.graph.times().counts.sum()),
            "last_step_is_whole": timeline.last_step_is_whole,
            "gap_count": len(gaps),
            "gaps": [_gap(start, end, timeline) for start, end in gaps[-MOST_GAPS:]],
            "verdict": verdict(metrics),
            "outlook": metrics.outlook and metrics.outlook.as_json(),
            "uncertainty": metrics.uncertainty and metrics.uncertainty.as_json(),
            "warnings": dates["warnings"] + online_doubts(metrics.online),
        }

    def versions(self) -> dict[str, int | None]:
        """What every answer says of where it is from."""
        return {
            "model_version": self._model_version,
            "model_age_seconds": round(time.time() - self._published),
            "store_version": self._store_version,
        }

    def now(self) -> Result:
        age = None if self._known_until is None else max(0, round(time.time() - self._known_until))
        return {
            "answers": self._record,
            "about": self._about | self.versions() | {"data_age_seconds": age},
        }


def _known_until(model: Forecaster) -> int | None:
    """The Unix time that the data reaches to, if it has dates."""
    timeline = model.timeline
    if not timeline.clock:
        return None
    end_of_step = int(Clock.of(timeline.clock).starts(np.array(timeline.time_of(model.next_step))))
    end_of_files = model.source.manifest.covered_until if model.source else None
    return min(end_of_step, end_of_files or end_of_step)


def _gap(start: int, end: int, timeline: Timeline) -> dict[str, Any]:
    """Its first and its last minute or, without dates, step."""
    if not timeline.clock:
        return {"from": start, "until": end - timeline.step}
    first, last = np.array([start, end - 1], "datetime64[s]").astype("datetime64[m]")
    return {"from": str(first), "until": str(last)}


def _track_record(metrics: ForecastMetrics) -> list[dict[str, Any]]:
    """The test, and then the latest updates. Each was scored before it was learned from."""
    rows = []
    if metrics.test:
        period = metrics.period
        times = (period.test_from, period.test_until) if period else (None, None)
        baseline = metrics.baseline.test if metrics.baseline else None
        rows.append(_row("test", times, metrics.test, baseline))
    for update in metrics.online[-MOST_UPDATES:]:
        rows.append(_row("update", (update.first, update.last), update, update.baseline))
    return rows


def _row(
    kind: str, times: tuple[Any, Any], own: RankMetrics, baseline: RankMetrics | None
) -> dict[str, Any]:
    return {
        "kind": kind,
        "from": times[0],
        "until": times[1],
        **own.overall().as_json(),
        "baseline": baseline and baseline.overall().as_json(),
    }
