"""From a request to a finished run folder: check everything, then reach a cluster and train."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.runtime.connection import ray_cluster
from cluster.storage.folder import Folder, Url
from cluster.storage.lease import sole_writer
from data_service.core.graph import Kind
from data_service.datasets.sources import Data, open_data, select
from data_service.store.store import Store
from trainers.config.settings import RunSettings
from trainers.output.report import Part, write_report
from trainers.runs.run_folder import RunFolder, default_folder
from trainers.runs.saved_model import SavedModel

Watch = Callable[[Any], None]


@dataclass(frozen=True)
class LearnerSpec:
    """A learner, as far as it is known before torch is imported."""

    learner: str
    """`module:class`."""
    kind: Kind
    settings: type[RunSettings]
    sections: Callable[[dict[str, Any]], list[Part]]
    changes_epoch_validation: tuple[str, ...] = ()
    """The settings that decide which queries an epoch is validated on."""


@dataclass(frozen=True)
class Request:
    method: LearnerSpec
    settings: RunSettings
    source: str
    data: Data
    origin: Store | None
    """The store that `data` is, or is a view of."""
    run: RunFolder


def train_run(
    method: LearnerSpec,
    settings: RunSettings,
    source: Url,
    url: Url | None,
    compared: Mapping[str, dict[str, Any]] | None = None,
    earlier: Iterable[RunSettings] = (),
) -> dict[str, Any]:
    """Start, resume or find finished the run at `url`. Returns its metrics, and `run`.

    `earlier` is what the same request meant in earlier releases. A run begun so goes on so.
    """
    launched = time.time()
    newest, source = open_data(source, method.kind, settings.data), os.fspath(source)
    origin = RunFolder(Folder.for_results(url)).as_pinned(newest) if url else newest
    if origin is not newest:
        say(f"{source} has grown. This run stays with the version that it started on.")
    data = select(origin, method.kind, settings.data)
    for name, other in (compared or {}).items():
        if other["data"] != data.fingerprint:
            raise InputError(f"The run {name} learned from other data, and cannot be compared.")

    def run_of(reading: RunSettings) -> RunFolder:
        return RunFolder(Folder.for_results(url) if url else default_folder(reading, source, data))

    for old in earlier:
        if old != settings and run_of(old).holds_earlier(old):
            say("This run keeps the default recipe that it began with. A new --run gets today's.")
            settings = old
            break
    store = origin if isinstance(origin, Store) else None
    return finish(Request(method, settings, source, data, store, run_of(settings)), launched)


def finish(request: Request, launched: float, watch: Watch = lambda _: None) -> dict[str, Any]:
    settings, source, data, run = request.settings, request.source, request.data, request.run
    run.check_can_take(settings, source, data)
    say(f"Data: {source}{' (synthetic)' * data.synthetic}. Run folder: {run.folder}")
    with sole_writer(run.folder):
        run.check_can_take(settings, source, data)  # Another writer may have come and gone.
        if saved := run.finished_model(settings, data):
            say("This run is finished already.")
        else:
            if (shorter := SavedModel.find(run.model)) and shorter.metrics["schedule"]:
                say("The longer schedule continues the last stage; earlier ones stay as they are.")
            store = data if isinstance(data, Store) else Store.create(run.own_store, data)
            run.pin(settings, source, store, request.origin)
            saved = fit(request.method.learner, settings, store, run, launched, watch)
        return present(run, saved, request.method.sections(saved.metrics))


def present(run: RunFolder, saved: SavedModel, sections: list[Part]) -> dict[str, Any]:
    """Make the run folder show a model, even if whoever published it was killed just after."""
    write_report(run, saved, sections)
    run.show(saved)  # Last, since metrics.json is the sign that all is shown.
    return {"run": str(run.folder), **saved.metrics}


def fit(
    learner: str,
    settings: RunSettings,
    store: Store,
    run: RunFolder,
    launched: float,
    watch: Watch = lambda _: None,
) -> SavedModel:
    """`learner` is `module:class`, so that bad input is refused before torch is imported."""
    with ray_cluster():
        from trainers.training.distributed import Job

        Job(resolve_name(learner), settings, store, run, launched).fit(watch)
    return SavedModel.open(run.model, settings.learner)
