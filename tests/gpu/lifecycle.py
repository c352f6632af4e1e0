"""A run from start to update, on any device and any number of ranks: train, break off, resume."""

import pickle
from contextlib import suppress
from dataclasses import dataclass, field
from unittest.mock import patch

import torch
import torch.distributed as dist

from cluster.storage.folder import Folder
from cluster.training.ranks import Ranks
from data_service.datasets.sources import open_data, select
from data_service.store import writing
from data_service.store.store import Store
from tests.support import (
    NO_DROPOUT,
    TINY,
    Interrupted,
    Run,
    fit_here,
    fit_plan,
    store_of,
    write_snapshots,
)
from tests.trainers import clkge
from tests.trainers.diffutkg.forecasting.helpers import NAMES, add, events
from trainers.clkge import updates as clkge_updates
from trainers.clkge.training.learner import CLKGELearner
from trainers.diffutkg import updates as diffutkg_updates
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner


@dataclass(frozen=True)
class Case:
    learner: str
    recipe: str
    precision: str
    zero_stage: int = 0
    offload: bool = False
    changes: dict = field(default_factory=dict)
    shard_events: int = writing.SHARD_EVENTS

    def __str__(self):
        zero = f"zero{self.zero_stage}{'-offload' * self.offload}"
        return "-".join([self.learner, self.recipe, self.precision, zero])

    @property
    def cluster(self):
        return {"cluster.zero_stage": self.zero_stage, "cluster.offload": self.offload}

    def live(self, folder, device):
        """Every rank calls this. The updated model is then in `folder / "run"`."""
        with patch.object(writing, "SHARD_EVENTS", self.shard_events):
            self._live(folder, device)

    def _live(self, folder, device):
        ranks = Ranks(dist.get_rank(), dist.get_world_size(), torch.device(device))
        changes = self.cluster | {"cluster.precision": self.precision} | self.changes
        run, own = Run(Folder.at(folder / "run")), folder / f"data-{ranks.rank}"
        own.mkdir(parents=True)
        start = _forecaster if self.learner == "diffutkg" else _embeddings
        learner, settings, store, update = start(self.recipe, changes, own, run)
        steps = (sampler := learner.samplers(settings, store)[0]).steps_per_epoch(
            sampler.select(store.facts())
        )
        fit_here(learner, settings, store, run, stop_at=(0, steps + 1), device=device)
        fit_here(learner, settings, store, run, device=device)

        def fit(plan=None):
            """Only the first rank plans an update, as the command does, and tells the others."""
            if ranks.is_main:
                (folder / "job").write_bytes(pickle.dumps(plan))
            ranks.barrier()
            fit_plan(pickle.loads((folder / "job").read_bytes()), device=device)
            raise Interrupted  # The model is published. What is left is the report.

        with suppress(Interrupted):
            update(self.cluster, fit) if ranks.is_main else fit()


def _forecaster(recipe, changes, folder, run):
    changes = {"outlook.enabled": False} | changes
    settings = DiffuTKGSettings.load(recipe, TINY | NO_DROPOUT | changes)
    add(folder / "store", events(range(2, 8)))
    origin = open_data(folder / "store", "events")
    store = Store.create(Folder.at(folder / "view"), select(origin, "events", settings.data))

    def update(changes, fit):
        run.pin(settings, "store", store, origin)
        add(folder / "store", [["Newcomer", "visits", NAMES[0], "2025-01-08"], *events([8, 9])])
        diffutkg_updates.update_run(run, None, changes, fit)

    return DiffuTKGLearner, settings, store, update


def _embeddings(recipe, changes, folder, run):
    first, *_, last = clkge.snapshots()
    settings = clkge.small({"train.batch_size": 32}, changes, config=recipe)

    def update(changes, fit):
        with patch.object(clkge_updates, "fit", fit):
            clkge_updates.update_run(run, Folder.at(write_snapshots([last], folder) / "0"), changes)

    return CLKGELearner, settings, store_of(clkge.graph_of([first]), folder / "store"), update
