"""From a plan to a finished run folder: take the lease, store the facts, train and report."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cluster.common.memory import SHORT_SPIN, never_collected
from cluster.common.shell import say
from cluster.runtime.connection import environment, has_cluster, ray_cluster
from cluster.storage.lease import sole_writer
from data_service.store.store import Store
from trainers.runs.report import present
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel
from trainers.training.plan import Plan

Watch = Callable[[Any], None]
"""Is called on the driver with each `Reservation`, `Status` and `Milestone` of the workers."""
Fit = Callable[[Plan], SavedModel]
FEW_FACTS = 100_000  # Up to here, workers would spend much of an update on starting.


def execute(plan: Plan, watch: Watch = lambda _: None) -> dict[str, Any]:
    """Start or resume the run, or find it finished. Returns its metrics, and `run`."""
    settings, source, data, run = plan.settings, plan.source, plan.data, plan.run
    run.check_can_take(settings, source, data)
    say(f"Data: {source}{' (synthetic)' if data.synthetic else ''}. Run folder: {run.folder}")
    with sole_writer(run.folder):
        run.check_can_take(settings, source, data)  # Another writer may have come and gone.
        if saved := run.finished_model(settings, data):
            say("This run is finished already.")
        else:
            if (shorter := SavedModel.find(run.model)) and shorter.metrics.schedule:
                say("The longer schedule continues the last stage; earlier ones stay as they are.")
            if not isinstance(data, Store) or (data is plan.origin and not _began_in_place(run)):
                plan = replace(plan, data=Store.create(run.own_store, data))
            plan = replace(plan, settings=run.with_pinned_scale(settings))
            run.pin(plan.settings, source, plan.store, plan.origin)
            saved = fit(plan.with_prepared_companion(), watch)
        return present(run, saved, plan.spec.sections(saved.metrics))


def _began_in_place(run: RunFolder) -> bool:
    """Earlier releases read a store's facts where they were. Such a run goes on doing that."""
    return run.pinned() is not None and Store.find(run.own_store) is None


def without_cluster_if_small(plan: Plan, facts: int) -> Plan:
    """Keep work on few facts in this process, unless a cluster is running or workers are set."""
    settings = plan.settings
    if settings.cluster.workers != "auto" or facts > FEW_FACTS or has_cluster():
        return plan
    return replace(plan, settings=settings.of(settings.flat() | {"cluster.workers": 0}))


def fit(plan: Plan, watch: Watch = lambda _: None) -> SavedModel:
    """Train, and return the model that the workers have published."""
    if plan.settings.cluster.workers == 0:
        _import_torch()
        from trainers.training.in_process import fit_in_process

        fit_in_process(plan, watch)
    else:
        with ray_cluster():
            # Ray reads its environment as it is imported, so the connection must come first.
            from trainers.training.distributed import fit_on_cluster

            fit_on_cluster(plan, watch)
    return SavedModel.open(plan.run.model, plan.settings.learner)


def _import_torch() -> None:
    """As a worker would have it. That takes a good part of a small update's time."""
    if "torch" not in sys.modules:
        with never_collected(), environment(SHORT_SPIN | dict(os.environ)):
            import torch  # noqa: F401
