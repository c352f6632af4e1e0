"""From a request to a finished run folder: check everything, then reach a cluster and train."""

import os
import time
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from cluster.connection import ray_cluster
from cluster.lease import sole_writer
from cluster.shell import say
from cluster.storage import Folder
from data_service.graph import Kind
from data_service.sources import Url, open_data
from data_service.store import Store
from trainers.report import Section, write_report
from trainers.run_folder import RunFolder
from trainers.settings import RunSettings


def train_run(
    learner: str,
    kind: Kind,
    settings: RunSettings,
    source: Url,
    url: Url | None,
    sections: Callable[[dict[str, Any]], list[Section]],
) -> dict[str, Any]:
    """Start, resume or find finished the run at `url`. Returns its metrics, and `run`."""
    launched = time.time()
    data, source = open_data(source, kind), os.fspath(source)
    run = RunFolder(Folder.at(url)) if url else RunFolder.default_for(settings, source, data)
    run.check_can_take(settings, source, data)
    say(f"Data: {source}{' (synthetic)' * data.synthetic}. Run folder: {run.folder}")

    with sole_writer(run.folder):
        run.check_can_take(settings, source, data)  # Another writer may have come and gone.
        if saved := run.finished_model(settings, data):
            say("This run is finished already.")
            run.show(saved)
        else:
            store = data if isinstance(data, Store) else Store.create(run.own_store, data)
            run.pin(settings, source, store)
            fit(learner, settings, store, run, launched)
        metrics = run.folder.read_json("metrics.json")
        write_report(run, sections(metrics))
    return {"run": run.folder.url, **metrics}


def fit(learner: str, settings: RunSettings, store: Store, run: RunFolder, launched: float) -> None:
    """`learner` is `module:class`, so that bad input is refused before torch is imported."""
    with ray_cluster():
        from trainers.distributed import fit_on_cluster

        fit_on_cluster(resolve_name(learner), settings, store, run, launched)
