"""The function behind the command."""

import math
import os
import time
from pathlib import PurePath
from typing import Any

from cluster.common.shell import say
from cluster.runtime.connection import ray_cluster
from cluster.storage.folder import Folder, Url
from cluster.storage.lease import sole_writer
from cluster.storage.versions import outlasts_clean
from trainers.config.recipes import Overrides, parse_overrides
from trainers.sweep.folder import SweepFolder
from trainers.sweep.preparation import open_source, prepare, selections
from trainers.sweep.report import write_results
from trainers.sweep.search import has_work
from trainers.sweep.settings import Sweep
from trainers.sweep.trials import candidates_of
from trainers.sweep.winner import evaluate_best, write_best_settings


@outlasts_clean
def tune(
    *,
    config: str = "demo",
    data: Url | None = None,
    run: Url | None = None,
    overrides: Overrides = (),
) -> dict[str, Any]:
    """Run a sweep, or resume one. `config` is a shipped sweep's name or a YAML file.

    Returns the folder as `run`, the leaderboard as `candidates`, the winner's metrics as `best`.
    """
    started = time.monotonic()
    sweep = Sweep.load(
        config, parse_overrides(overrides) | ({"data": os.fspath(data)} if data else {})
    )
    source = open_source(sweep)

    def folder_of(reading: Sweep) -> SweepFolder:
        if run:
            return SweepFolder(Folder.for_results(run))
        return SweepFolder.by_default(PurePath(config).stem, reading, source)

    # A sweep goes on under the default recipe that it began with.
    begun = (old for old in sweep.earlier_readings() if folder_of(old).holds_earlier(old))
    sweep = next(begun, sweep)
    folder = folder_of(sweep)
    source = folder.as_pinned(source)
    folder.check_can_take(sweep, source)
    selected = selections(sweep, source, folder.own_stores())
    remark = " (synthetic)" if source.synthetic else ""
    say(f"Data: {sweep.data}{remark}. Sweep folder: {folder.folder}")

    with sole_writer(folder.folder):
        folder.check_can_take(sweep, source)  # Another writer may have come and gone.
        if pinned := folder.pinned():
            started -= pinned.seconds  # Earlier commands have used some of the budget.
        prepared = prepare(sweep, source, selected, folder.folder / "data", has_begun=bool(pinned))
        stores, trials = [one.store.fingerprint for one in prepared.values()], folder.trials()
        for trial in trials:
            if trial.worth_retrying:
                trial.status, trial.cause, trial.worth_retrying = "running", "", False
        deadline = started + 60 * (sweep.budget.minutes or math.inf)

        def show() -> None:
            folder.pin(sweep, source, stores, time.monotonic() - started)
            if trials:
                write_results(folder, sweep, trials, source.synthetic)
                write_best_settings(folder, sweep, trials)

        if has_work(sweep, trials, deadline):
            show()
            with ray_cluster():
                from trainers.sweep.tuning import Tuning

                Tuning(sweep, folder, prepared, trials, show, deadline).run()
            show()
        best = evaluate_best(folder, sweep, trials, prepared)
        write_results(folder, sweep, trials, source.synthetic)
    return {
        "run": str(folder.folder),
        "synthetic": source.synthetic,
        "candidates": candidates_of(trials, len(sweep.seeds)),
        "best": best,
    }
