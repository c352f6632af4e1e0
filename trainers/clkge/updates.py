"""One more snapshot for a finished model: a stage of its own, on the same path as the others."""

import time
from dataclasses import replace
from typing import Any

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Folder
from cluster.storage.lease import sole_writer
from data_service.core.growth import SnapshotBuilder
from data_service.datasets.snapshots import read_snapshot, snapshot_folders, warn_of_lookalikes
from data_service.store.store import Store
from trainers.clkge.results import sections
from trainers.clkge.settings import CLKGESettings
from trainers.config.settings import flatten
from trainers.runs.run_folder import PLACEMENT, SCHEDULE, RunFolder, digest_of
from trainers.runs.saved_model import SavedModel
from trainers.training.launch import fit, present

LEARNER = "trainers.clkge.training.learner:CLKGELearner"


def update_run(run: RunFolder, source: Folder, changes: dict[str, Any]) -> dict[str, Any]:
    launched = time.time()
    if not source.is_file() and not source.names():
        raise InputError(f"{source} is neither a file of triples nor a folder with files in it.")
    if not source.is_file() and (several := snapshot_folders(source)):
        raise InputError(
            f"{source} holds whole snapshots. Give one at a time, such as {several[-1]}."
        )
    snapshot = read_snapshot(source)
    SavedModel.open(run.model, CLKGESettings.learner)  # Before a lease is left in a wrong folder.

    with sole_writer(run.folder):
        saved = SavedModel.open(run.model, CLKGESettings.learner)
        settings = _settings(run, saved, changes)
        before = saved.store.graph()
        growth = SnapshotBuilder(before)
        changed = growth.add(snapshot)
        graph = growth.graph(before.synthetic)
        warn_of_lookalikes(graph.entities, graph.relations)
        for reason, count in graph.dropped.items():
            if passed_over := count - before.dropped.get(reason, 0):
                say(f"Passed over {passed_over:,} of the rows: {reason}.")
        if changed:
            say(f"Snapshot {growth.snapshots - 1} changes {changed:,} of the graph's facts.")
            # Named after its content, so that only the same update resumes from its checkpoints.
            work = replace(run, update=digest_of(settings, graph))
            store = Store.create(work.checkpoints / "data", graph)
            saved = fit(LEARNER, settings, store, work, launched)
            run.remove_update_checkpoints()  # Also of abandoned ones, whose model is now outdated.
        else:
            say("Nothing in it is new. The model stays as it is.")
        return {**present(run, saved, sections(saved.metrics, {})), "facts_changed": changed}


def _settings(run: RunFolder, saved: SavedModel, changes: dict[str, Any]) -> CLKGESettings:
    """The model's, with the run's own schedule and on whatever cluster there is now."""
    kept = {k: v for k, v in saved.manifest["settings"].items() if k not in PLACEMENT}
    schedule = {k: v for k, v in flatten(run.config() or {}).items() if k in SCHEDULE}
    settings = CLKGESettings.of(kept | schedule | changes)
    if fixed := [key for key in changes if key not in (*PLACEMENT, *SCHEDULE)]:
        raise InputError(
            f"{fixed[0]} was fixed by training. Only the schedule and the cluster can change."
        )
    return settings
