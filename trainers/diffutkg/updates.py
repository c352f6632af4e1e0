"""Following the feed: the next version of a model, from the events that it has not seen."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Url
from cluster.storage.lease import sole_writer
from cluster.storage.versions import Versions
from data_service.core.graph import TIME
from data_service.core.timeline import Timeline
from data_service.store.store import FORMAT, Store, facts_table, parquet_bytes
from trainers.config.settings import flatten
from trainers.diffutkg.forecasting.new_events import NewEvents, news_of, store_of
from trainers.diffutkg.results import sections
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.runs.run_folder import PLACEMENT, RunFolder, digest_of
from trainers.runs.saved_model import SavedModel
from trainers.training.launch import fit, present

LEARNER = "trainers.diffutkg.training.online:OnlineLearner"
Fit = Callable[[str, DiffuTKGSettings, Store, RunFolder, float], SavedModel]


def update_run(
    run: RunFolder, data: Url | None, changes: dict[str, Any], fit: Fit = fit
) -> dict[str, Any]:
    launched = time.time()
    _settings(run, _newest(run), changes)  # Before a lease is left in a wrong folder.
    with sole_writer(run.folder):
        saved = _newest(run)
        settings, store = _settings(run, saved, changes), store_of(run, saved, data)
        if data:
            run.follow(store)
        news = news_of(run, saved, store, whole_steps_only=True)
        if news.held_back:
            say(f"The last step is incomplete. Its {news.held_back:,} events wait until it is.")
        if len(news.new):
            say(f"Learning from {len(news.new):,} new events.")
            # Named after what decides it, so that only the same update resumes from it.
            work = replace(run, update=f"{saved.version}-{digest_of(settings, news.graph, True)}")
            saved = fit(LEARNER, settings, _work_store(work, saved, store, news), work, launched)
            run.remove_update_checkpoints()
        else:
            say("Nothing is new. The model stays as it is.")
        result = {"run": str(run.folder), **saved.metrics}
        if len(news.new) or not run.shows(saved):
            result = present(run, saved, sections(saved.metrics))
        return result | {"new_events": len(news.new), "held_back": news.held_back}


def roll_back(run: RunFolder, version: int | None) -> dict[str, Any]:
    _newest(run)
    with sole_writer(run.folder):
        saved = _newest(run)
        version = (
            version if version is not None else saved.store.manifest.get("update", {}).get("base")
        )
        if version is None:
            raise InputError(f"The model in {run.folder} has no update to undo.")
        if not 1 <= version <= saved.version:
            raise InputError(f"{run.folder} has the versions 1 to {saved.version}, not {version}.")
        saved = saved.at(version).republish(run.model)
        run.remove_update_checkpoints()
        (run.folder / "tensorboard").remove_all()
        say(f"Version {saved.version} is version {version} again.")
        return present(run, saved, sections(saved.metrics))


def _newest(run: RunFolder) -> SavedModel:
    return SavedModel.open(run.model, DiffuTKGSettings.learner)


def _settings(run: RunFolder, saved: SavedModel, changes: dict[str, Any]) -> DiffuTKGSettings:
    """The model's, on whatever cluster there is now. An earlier update's changes were its own."""
    stored = saved.manifest["settings"].items()
    kept = {k: v for k, v in stored if k not in PLACEMENT and not k.startswith("update.")}
    recipe = run.config() or saved.at(1).manifest["settings"]  # An export has no config.
    usual = {k: v for k, v in flatten(recipe).items() if k.startswith("update.")}
    settings = DiffuTKGSettings.of(kept | usual | changes)
    if fixed := [key for key in changes if key not in PLACEMENT and not key.startswith("update.")]:
        raise InputError(
            f"{fixed[0]} was fixed by training. Only update.* and the cluster can change."
        )
    return settings


def _work_store(work: RunFolder, saved: SavedModel, store: Store, news: NewEvents) -> Store:
    """All events, with what the workers need to know about the update."""
    from trainers.diffutkg.forecasting.forecaster import calibration_of

    folder, layout = work.checkpoints / "data", news.graph.layout
    before = Timeline(**layout).last_learned
    # One row with a mistyped year must not make all later events late.
    last = int(np.quantile(news.new[:, TIME], 0.99, method="higher"))
    graph = replace(news.graph, layout=layout | {"learned_until": max(before, last)})
    new = parquet_bytes(facts_table("events", news.new))
    update = {
        "stage": len(saved.manifest["results"]),
        "base": saved.version,
        "store_version": store.version,
        "learned_before": before,
        "new_file": Versions(folder, FORMAT).add_file("facts", ".parquet", new),
        "calibration": saved.manifest["results"][-1].get("calibration")
        or calibration_of(saved).as_json(),
    }
    followed = store.names_record() | {"store": str(store.folder)}
    return Store.create(folder, graph, notes={"update": update, "followed": followed})
