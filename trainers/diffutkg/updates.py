"""The next version of a model, from the events that it has not seen; and the way back."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Url
from cluster.storage.lease import sole_writer
from cluster.storage.versions import outlasts_clean
from data_service.core.facts import TIME
from data_service.core.histogram import Histogram, add_up
from data_service.history.shards import EventShards
from data_service.store.extended import ExtendedEvents
from data_service.store.manifest import FollowedStore, Update
from data_service.store.parquet import add_table, facts_table
from data_service.store.store import Store
from trainers.config.settings import PLACEMENT
from trainers.diffutkg.forecasting.new_events import (
    NewEvents,
    find_new_events,
    followed_store,
    last_followed,
    own_events,
)
from trainers.diffutkg.metrics import ForecastResult
from trainers.diffutkg.outlooks.record import lacks_outlook
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.spec import SPEC, UPDATE_SPEC
from trainers.runs.naming import digest_of
from trainers.runs.report import present, result_of
from trainers.runs.run_folder import SIDE_SECTIONS, RunFolder
from trainers.runs.saved_model import SavedModel
from trainers.training.launch import Fit, fit, without_cluster_if_small
from trainers.training.plan import Plan, UpdatePlan


def update_run(
    run: RunFolder, data: Url | None, changes: dict[str, Any], fit: Fit = fit
) -> dict[str, Any]:
    launched = time.time()
    update_settings(run, newest_model(run), changes)  # Or a lease would be left in a wrong folder.
    with sole_writer(run.folder):
        saved = newest_model(run)
        settings = update_settings(run, saved, changes)
        if lacks_outlook(saved, settings) and not (data or last_followed(run, saved).store):
            events = own_events(saved)  # The outlook needs no store.
        else:
            events = _changes_of_store(run, saved, data)
        store = events.source
        if data and store:
            run.follow(store)
        new, withdrawn = len(events.new), len(events.graph.withdrawn)
        if events.held_back:
            say(f"The last step is incomplete. Its {events.held_back:,} events wait until it is.")
        if withdrawn:
            say(f"The store has taken back {withdrawn:,} of the model's events.")
        if store and new:
            say(f"Learning from {new:,} new events.")
            plan = without_cluster_if_small(_plan(run, saved, settings, store, events), new)
            run.remove_update_checkpoints(but=plan.checkpoints)  # Failures must not fill the disk.
            saved = fit(replace(plan, launched=launched).with_prepared_companion(saved))
        elif store and withdrawn:
            saved = _with_same_weights(saved, settings, _stored(saved, store, events))
        elif not lacks_outlook(saved, settings):
            say("Nothing is new. The model stays as it is.")
        if lacks_outlook(saved, settings):
            say("Giving the model an outlook. The forecaster stays as it is.")
            plan = _outlook_plan(run, saved, settings, store)
            plan = without_cluster_if_small(plan, saved.store.manifest.counts.facts)
            saved = fit(plan.with_prepared_companion(saved))
        if new or withdrawn:
            run.remove_update_checkpoints()
        if not run.shows(saved):
            present(run, saved, SPEC.sections(saved.metrics))
        counts = {"new_events": new, "withdrawn_events": withdrawn, "held_back": events.held_back}
        return result_of(run, saved) | counts


def roll_back(run: RunFolder, version: int | None) -> dict[str, Any]:
    newest_model(run)  # Or a lease would be left in a wrong folder.
    with sole_writer(run.folder):
        saved = newest_model(run)
        if version is None:
            if (update := saved.manifest.data.update) is None:
                raise InputError(f"The model in {run.folder} has no update to undo.")
            version = update.base
        saved.versions.require(version)
        saved = saved.at(version).republish(run.model)
        run.remove_update_checkpoints()
        (run.folder / "tensorboard").remove_all()
        say(f"Version {saved.version} is version {version} again.")
        return present(run, saved, SPEC.sections(saved.metrics))


@outlasts_clean
def _changes_of_store(run: RunFolder, saved: SavedModel, data: Url | None) -> NewEvents:
    return find_new_events(run, saved, followed_store(run, saved, data), whole_steps_only=True)


@outlasts_clean
def newest_model(run: RunFolder) -> SavedModel:
    return SavedModel.open(run.model, DiffuTKGSettings.learner)


def update_settings(run: RunFolder, saved: SavedModel, changes: dict[str, Any]) -> DiffuTKGSettings:
    """The model's settings, on whatever cluster there is now.

    The changes that an earlier update was given applied to that update alone.
    """
    stored = saved.manifest.settings.items()
    kept = {k: v for k, v in stored if k not in PLACEMENT and not k.startswith("update.")}
    # An export has no config.yaml.
    recipe = run.recorded_settings() or saved.at(saved.versions.numbers()[0]).manifest.settings
    usual = {k: v for k, v in recipe.items() if k.startswith("update.")}
    settings = DiffuTKGSettings.of(kept | usual | changes)
    if fixed := [k for k in changes if k not in PLACEMENT and not k.startswith(SIDE_SECTIONS)]:
        raise InputError(
            f"{fixed[0]} was fixed by training. "
            "Only update.*, outlook.* and the cluster can change."
        )
    return settings


def _plan(
    run: RunFolder, saved: SavedModel, settings: DiffuTKGSettings, source: Store, events: NewEvents
) -> Plan:
    name = f"{saved.version}-{digest_of(settings, events.graph, of_update=True)}"
    store = _stored(saved, source, events)
    update = UpdatePlan(name, saved.manifest.stages)
    return Plan(
        UPDATE_SPEC, settings, store, run, origin=source, with_companion=True, update=update
    )


def _outlook_plan(
    run: RunFolder, saved: SavedModel, settings: DiffuTKGSettings, source: Store | None
) -> Plan:
    """The first training's learner has no later stage, so only its companion is trained."""
    update = UpdatePlan("outlook", saved.manifest.stages)
    return Plan(SPEC, settings, saved.store, run, origin=source, with_companion=True, update=update)


def _stored(saved: SavedModel, source: Store, events: NewEvents) -> Store:
    """Write the next version's events beside the model's, with a record of which are new."""
    learned_before, new_file = _last_learned(events.graph), None
    timeline = events.graph.timeline.replace(learned_until=learned_before)
    if len(events.new):
        new_file = add_table(saved.versions, "facts", facts_table("events", events.new))
        # A quantile, because one row with a mistyped year must not make all later events late.
        last = int(np.quantile(events.new[:, TIME], 0.99, method="higher"))
        timeline = timeline.replace(learned_until=max(learned_before, last))
    update = Update(
        stage=saved.manifest.stages,
        base=saved.version,
        store_version=source.version,
        learned_before=learned_before,
        new_file=new_file,
        calibration=_calibration(saved),
    )
    followed = FollowedStore(
        **dict(source.names_digest()), store=str(source.folder), version=source.version
    )
    manifest = replace(events.graph, layout=timeline).write_to(saved.folder)
    return Store(
        saved.folder, saved.version + 1, manifest.replace(update=update, followed=followed)
    )


def _last_learned(graph: ExtendedEvents) -> int:
    """Withdrawn events do not count, or a retracted year 2204 would leave all others late."""
    timeline = graph.timeline
    if not len(graph.withdrawn):
        return timeline.last_learned
    kept = add_up([graph.store.times(), Histogram.of(graph.withdrawn[:, TIME]).negated()])
    learned = kept.between(timeline.valid_from, timeline.last_learned).times
    return int(learned.max(initial=timeline.valid_from - 1))


def _with_same_weights(saved: SavedModel, settings: DiffuTKGSettings, store: Store) -> SavedModel:
    """Publish the model with a corrected history. There is nothing to learn from."""
    from trainers.diffutkg.scoring.builder import needs_of  # It imports torch.

    shards = EventShards(store, needs_of(settings))
    shards.build()
    manifest = saved.manifest.replace(
        data=store.manifest,
        metrics=saved.manifest.metrics.replace(data=store.fingerprint),
        summaries=shards.summary_names,
    )
    return replace(saved, manifest=manifest).republish(saved.folder)


def _calibration(saved: SavedModel) -> dict[str, Any]:
    if kept := ForecastResult.of(saved.manifest.results[-1]).calibration:
        return kept
    from trainers.diffutkg.forecasting.forecaster import calibration_of  # It imports torch.

    return calibration_of(saved).as_json()
