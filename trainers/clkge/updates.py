"""One more snapshot for a finished model: a stage of its own, on the same path as the others."""

import time
from typing import Any

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Folder
from cluster.storage.lease import sole_writer
from data_service.core.growth import Snapshot
from data_service.datasets.snapshots import read_snapshot, snapshot_folders, warn_of_lookalikes
from data_service.store.grown import GrownGraph
from data_service.store.store import Store
from data_service.store.writing import write_files
from trainers.clkge.settings import CLKGESettings
from trainers.clkge.spec import SPEC
from trainers.config.settings import PLACEMENT, SCHEDULE
from trainers.runs.naming import digest_of
from trainers.runs.report import present
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel
from trainers.training.launch import fit, without_cluster_if_small
from trainers.training.plan import Plan, UpdatePlan


def update_run(run: RunFolder, source: Folder, changes: dict[str, Any]) -> dict[str, Any]:
    launched, snapshot = time.time(), _read(source)
    SavedModel.open(run.model, CLKGESettings.learner)  # Or a lease would be left in a wrong folder.
    with sole_writer(run.folder):
        saved = SavedModel.open(run.model, CLKGESettings.learner)
        settings = _settings(run, saved, changes)
        graph = _grown(saved.store, snapshot)
        if changed := len(graph.new):
            update = UpdatePlan(digest_of(settings, graph), stage=graph.snapshots.count - 1)
            say(f"Snapshot {update.stage} changes {changed:,} of the graph's facts.")
            # Beside the model's own facts, of which only the last file changes.
            store = Store(saved.folder, saved.version + 1, write_files(saved.versions, graph))
            plan = Plan(SPEC, settings, store, run, update=update, launched=launched)
            saved = fit(without_cluster_if_small(plan, changed))
            run.remove_update_checkpoints()  # Also of abandoned ones, whose model is now outdated.
        else:
            say("Nothing in it is new. The model stays as it is.")
        return present(run, saved, SPEC.sections(saved.metrics)) | {"facts_changed": changed}


def _read(source: Folder) -> Snapshot:
    if not source.is_file():
        if not source.names():
            raise InputError(
                f"{source} is neither a file of triples nor a folder with files in it."
            )
        if several := snapshot_folders(source):
            raise InputError(
                f"{source} holds whole snapshots. Give one at a time, such as {several[-1]}."
            )
    return read_snapshot(source)


def _grown(before: Store, snapshot: Snapshot) -> GrownGraph:
    graph = GrownGraph.of(before, snapshot)
    warn_of_lookalikes(graph.entities, graph.relations)
    for reason, count in graph.dropped.items():
        if passed_over := count - before.dropped.get(reason, 0):
            say(f"Passed over {passed_over:,} of the rows: {reason}.")
    return graph


def _settings(run: RunFolder, saved: SavedModel, changes: dict[str, Any]) -> CLKGESettings:
    """The model's settings, with the run's own schedule and on whatever cluster there is now."""
    kept = {k: v for k, v in saved.manifest.settings.items() if k not in PLACEMENT}
    schedule = {k: v for k, v in run.recorded_settings().items() if k in SCHEDULE}
    settings = CLKGESettings.of(kept | schedule | changes)
    if fixed := [key for key in changes if key not in (*PLACEMENT, *SCHEDULE)]:
        raise InputError(
            f"{fixed[0]} was fixed by training. Only the schedule and the cluster can change."
        )
    return settings
