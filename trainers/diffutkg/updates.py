"""The next version of a model, from the events that it has not seen; and the way back."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Url
from cluster.storage.lease import sole_writer
from cluster.storage.versions import Versions
from data_service.core.facts import TIME
from data_service.history.shards import EventShards
from data_service.store.manifest import FORMAT, FollowedStore, Update
from data_service.store.parquet import facts_table, parquet_bytes
from data_service.store.store import Store
from trainers.config.settings import PLACEMENT
from trainers.diffutkg.forecasting.new_events import NewEvents, find_new_events, followed_store
from trainers.diffutkg.metrics import ForecastResult
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.spec import SPEC, UPDATE_SPEC
from trainers.runs.naming import digest_of
from trainers.runs.report import present, result_of
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel
from trainers.training.launch import Fit, fit
from trainers.training.plan import Plan, UpdatePlan


def update_run(
    run: RunFolder, data: Url | None, changes: dict[str, Any], fit: Fit = fit
) -> dict[str, Any]:
    launched = time.time()
    _settings(run, _newest(run), changes)  # Or a lease would be left in a wrong folder.
    with sole_writer(run.folder):
        saved = _newest(run)
        settings, store = _settings(run, saved, changes), followed_store(run, saved, data)
        if data:
            run.follow(store)
        events = find_new_events(run, saved, store, whole_steps_only=True)
        if events.held_back:
            say(f"The last step is incomplete. Its {events.held_back:,} events wait until it is.")
        if len(events.new):
            say(f"Learning from {len(events.new):,} new events.")
            plan = _plan(run, saved, settings, store, events)
            saved = fit(replace(plan, launched=launched))
            run.remove_update_checkpoints()
        else:
            say("Nothing is new. The model stays as it is.")
        if not run.shows(saved):
            present(run, saved, SPEC.sections(saved.metrics))
        counts = {"new_events": len(events.new), "held_back": events.held_back}
        return result_of(run, saved) | counts


def roll_back(run: RunFolder, version: int | None) -> dict[str, Any]:
    _newest(run)  # Or a lease would be left in a wrong folder.
    with sole_writer(run.folder):
        saved = _newest(run)
        if version is None:
            if (update := saved.manifest.data.update) is None:
                raise InputError(f"The model in {run.folder} has no update to undo.")
            version = update.base
        if not 1 <= version <= saved.version:
            raise InputError(f"{run.folder} has the versions 1 to {saved.version}, not {version}.")
        saved = saved.at(version).republish(run.model)
        run.remove_update_checkpoints()
        (run.folder / "tensorboard").remove_all()
        say(f"Version {saved.version} is version {version} again.")
        return present(run, saved, SPEC.sections(saved.metrics))


def _newest(run: RunFolder) -> SavedModel:
    return SavedModel.open(run.model, DiffuTKGSettings.learner)


def _settings(run: RunFolder, saved: SavedModel, changes: dict[str, Any]) -> DiffuTKGSettings:
    """The model's settings, on whatever cluster there is now.

    The changes that an earlier update was given applied to that update alone.
    """
    stored = saved.manifest.settings.items()
    kept = {k: v for k, v in stored if k not in PLACEMENT and not k.startswith("update.")}
    recipe = run.recorded_settings() or saved.at(1).manifest.settings  # An export has no config.
    usual = {k: v for k, v in recipe.items() if k.startswith("update.")}
    settings = DiffuTKGSettings.of(kept | usual | changes)
    if fixed := [key for key in changes if key not in PLACEMENT and not key.startswith("update.")]:
        raise InputError(
            f"{fixed[0]} was fixed by training. Only update.* and the cluster can change."
        )
    return settings


def _plan(
    run: RunFolder, saved: SavedModel, settings: DiffuTKGSettings, source: Store, events: NewEvents
) -> Plan:
    """Store the old and the new events for the workers, with a record of which are new."""
    name = f"{saved.version}-{digest_of(settings, events.graph, of_update=True)}"
    folder, timeline = run.update_checkpoints(name) / "data", events.graph.timeline
    new_events = parquet_bytes(facts_table("events", events.new))
    update = Update(
        stage=len(saved.manifest.results),
        base=saved.version,
        store_version=source.version,
        learned_before=timeline.last_learned,
        new_file=Versions(folder, FORMAT).add_file("facts", ".parquet", new_events),
        calibration=_calibration(saved),
    )
    # A quantile, because one row with a mistyped year must not make all later events late.
    last = int(np.quantile(events.new[:, TIME], 0.99, method="higher"))
    timeline = timeline.replace(learned_until=max(timeline.last_learned, last))
    followed = FollowedStore(**dict(source.names_digest()), store=str(source.folder))
    graph = replace(events.graph, layout=timeline)
    store = Store.create(folder, graph, update=update, followed=followed)
    _reuse_summaries(saved, settings, store)
    return Plan(UPDATE_SPEC, settings, store, run, update=UpdatePlan(name, update.stage))


def _reuse_summaries(saved: SavedModel, settings: DiffuTKGSettings, store: Store) -> None:
    """Those of the shards that have not changed still hold."""
    from trainers.diffutkg.scoring.builder import needs_of  # It imports torch.

    EventShards(store, needs_of(settings)).copy_summaries(saved.store.summaries, store.summaries)


def _calibration(saved: SavedModel) -> dict[str, Any]:
    if kept := ForecastResult.of(saved.manifest.results[-1]).calibration:
        return kept
    from trainers.diffutkg.forecasting.forecaster import calibration_of  # It imports torch.

    return calibration_of(saved).as_json()
