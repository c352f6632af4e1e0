"""A request, resolved once into everything that the driver and the workers need to know."""

import os
import time
from dataclasses import dataclass, field, replace

from cluster.common.shell import say
from cluster.storage.folder import Folder, Url
from data_service.core.graph import FactSource
from data_service.datasets.sources import open_data, select
from data_service.store.store import Store
from trainers.config.earlier_defaults import earlier_readings
from trainers.config.recipes import Overrides, parse_overrides
from trainers.config.settings import RunSettings
from trainers.runs.naming import default_folder
from trainers.runs.records import CompanionRecord
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel
from trainers.training.spec import LearnerSpec


@dataclass(frozen=True)
class UpdatePlan:
    """Adds one stage to the run's newest model. If the learner has no such stage, a companion."""

    name: str
    """A digest of what decides the update, so that only the same one resumes from its files."""
    stage: int


@dataclass(frozen=True)
class Plan:
    """What to train, on which facts, and where. Commands, updates and sweeps each make one."""

    spec: LearnerSpec
    settings: RunSettings
    data: FactSource
    """Exactly the facts to learn from. By the time that workers start, they are in a store."""
    run: RunFolder
    source: str = ""
    """The data as the user named it."""
    origin: Store | None = None
    """The store that `data` is, or is a view of."""
    skip_test: bool = False
    """Leave the test set alone, as a sweep's trial must."""
    with_companion: bool = False
    """Also train the learner's companion, which is of no use in a sweep's trial."""
    companion: CompanionRecord | None = None
    """What `with_prepared_companion` has written for it."""
    update: UpdatePlan | None = None
    launched: float = field(default_factory=time.time)
    """When the command started, in Unix time."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "settings", self.settings.for_data(self.data))

    @property
    def store(self) -> Store:
        assert isinstance(self.data, Store), "The facts have not been stored yet."
        return self.data

    @property
    def first_stage(self) -> int:
        return self.update.stage if self.update else 0

    @property
    def checkpoints(self) -> Folder:
        if self.update:
            return self.run.update_checkpoints(self.update.name)
        return self.run.checkpoints

    def with_prepared_companion(self, base: SavedModel | None = None) -> "Plan":
        """The driver calls this once the facts are stored. `base` is the model to update."""
        if self.skip_test or not (self.with_companion and (prepare := self.spec.prepare_companion)):
            return self
        prepared = prepare(self.settings, self.store, self.run.model, self.origin, base)
        return replace(self, companion=prepared)


def plan_run(
    spec: LearnerSpec, config: str, overrides: Overrides, source: Url, url: Url | None
) -> Plan:
    """Resolve the arguments of `train`. Bad settings or data are refused, and no run is touched."""
    launched, changes = time.time(), parse_overrides(overrides)
    settings = spec.settings.load(config, changes)
    given_run = RunFolder(Folder.for_results(url)) if url else None

    newest, name = open_data(source, spec.kind, settings.data), os.fspath(source)
    origin = given_run.as_pinned(newest) if given_run else newest
    if origin is not newest:
        say(f"{name} has grown. This run stays with the version that it started on.")
    own_facts = given_run.facts_from(origin) if given_run else None
    data = own_facts or select(origin, spec.kind, settings.data)

    def run_of(reading: RunSettings) -> RunFolder:
        return given_run or RunFolder(default_folder(reading, name, data))

    for earlier in earlier_readings(spec.settings, config, changes):
        if earlier != settings and run_of(earlier).holds_earlier(earlier):
            say("This run keeps the default recipe that it began with. A new --run gets today's.")
            settings = earlier
            break
    store = origin if isinstance(origin, Store) else None
    return Plan(
        spec, settings, data, run_of(settings), name, store, with_companion=True, launched=launched
    )
