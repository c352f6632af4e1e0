"""Memory and time on a long history: ingest, a day's training steps, a day's ranking, a forecast.

    python -m benchmarks.large_store URL [DAYS ...]

Each number of days gives a store of about 100,000 generated events a day, always among the same
pairs. Memory is the peak of all of a command's processes, Ray's own too. URL may be on S3.
"""

import json
import sys
from dataclasses import replace
from functools import partial

from benchmarks.support.generated import write_recurring_events
from benchmarks.support.measuring import measured
from cluster.storage.folder import Folder
from data_service.batching.batches import BatchSampler
from data_service.core.facts import TIME, Facts
from data_service.core.layouts import Timeline
from data_service.store.store import Store, open_store
from trainers.diffutkg.model.network import DiffuTKG
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.spec import SPEC
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.training.launch import execute
from trainers.training.plan import plan_run

EVENTS_A_DAY = 100_000


class LastDayLearner(DiffuTKGLearner):
    """Trains only on the last day before validation, which has the longest history."""

    @classmethod
    def samplers(cls, settings: DiffuTKGSettings, store: Store) -> list[BatchSampler]:
        (sampler,) = super().samplers(settings, store)
        return [replace(sampler, select=partial(_last_training_day, store.timeline))]

    @classmethod
    def training_times(cls, store: Store) -> tuple[Facts, Facts]:
        times, counts = super().training_times(store)
        return times[-1:], counts[-1:]

    def validate(self, stage: int, model: DiffuTKG) -> None:
        """The evaluation that follows ranks the validation day."""


def _last_training_day(timeline: Timeline, events: Facts) -> Facts:
    return timeline.in_steps(events[events[:, TIME] == timeline.valid_from - 1])


def train(store: str, run: str, days: int) -> None:
    spec = replace(SPEC, learner="benchmarks.large_store:LastDayLearner")
    changes = {"train.epochs": 1, "data.valid_from": days - 2, "data.test_from": days - 1}
    plan = plan_run(spec, "default", changes, store, run)
    print(json.dumps(execute(replace(plan, skip_test=True))))


def main(folder: Folder, days: int) -> None:
    raw, store, run = (folder / f"{days}-days" / name for name in ("raw", "store", "run"))
    if not raw.names():
        write_recurring_events(raw, days, EVENTS_A_DAY)
    run.remove_all()
    print(f"{days:,} days")
    measured("ingest", "-m", "data_service", "ingest", raw.url, "--to", store.url, "--json")
    call = f"from benchmarks.large_store import train; train({store.url!r}, {run.url!r}, {days})"
    metrics = measured("summaries, training, ranking", "-c", call)

    origin = open_store(store.url)
    forecast = "-m", "trainers.diffutkg", "forecast", "--run", run.url, "--json"
    for name, subject in (("the busiest actor", "0"), ("a typical actor", "1000")):
        measured(f"forecast, {name}", *forecast, "--subject", subject, "--relation", "0")
    print(
        f"  {origin.manifest.counts.facts:,} events; {metrics['seconds']['train']:.0f} s of steps; "
        f"{metrics['valid']['queries']:,} queries ranked; "
        f"the worker's peak is {metrics['cluster']['worker_peak_bytes'] / 1e9:.1f} GB"
    )


if __name__ == "__main__":
    for count in sys.argv[2:] or ("100", "1000"):
        main(Folder.at(sys.argv[1]), int(count))
