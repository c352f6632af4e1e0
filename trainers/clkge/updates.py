"""One more snapshot for a finished model: a stage of its own, on the same path as the others."""

import time
from dataclasses import replace
from typing import Any

from cluster.errors import InputError
from cluster.lease import sole_writer
from cluster.shell import say
from cluster.storage import Folder
from data_service.growth import Growth
from data_service.snapshots import read_snapshot, snapshot_folders, warn_of_lookalikes
from data_service.store import Store
from trainers.clkge.results import sections
from trainers.clkge.settings import CLKGESettings
from trainers.launch import fit
from trainers.report import write_report
from trainers.run_folder import PLACEMENT, SCHEDULE, RunFolder, digest_of
from trainers.saved_model import SavedModel

LEARNER = "trainers.clkge.learner:CLKGELearner"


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
        settings = CLKGESettings.of({**saved.manifest["settings"], **changes})
        if fixed := [key for key in changes if key not in (*PLACEMENT, *SCHEDULE)]:
            raise InputError(
                f"{fixed[0]} was fixed by training. Only the schedule and the cluster can change."
            )
        before = saved.store.graph()
        growth = Growth(before)
        changed = growth.add(snapshot)
        graph = growth.graph(before.synthetic)
        warn_of_lookalikes(graph)
        for reason, count in graph.dropped.items():
            if passed_over := count - before.dropped.get(reason, 0):
                say(f"Passed over {passed_over:,} of the rows: {reason}.")
        if changed:
            say(f"Snapshot {growth.snapshots - 1} changes {changed:,} of the graph's facts.")
            # Named after its content, so that only the same update resumes from its checkpoints.
            work = replace(run, update=digest_of(settings, graph))
            fit(LEARNER, settings, Store.create(work.checkpoints / "data", graph), work, launched)
            work.checkpoints.remove_all()
        else:
            say("Nothing in it is new. The model stays as it is.")
            run.show(saved)  # In case an update was killed just after it had published.
        metrics = run.folder.read_json("metrics.json")
        write_report(run, sections(metrics, {}))
    return {"run": run.folder.url, "facts_changed": changed, **metrics}
