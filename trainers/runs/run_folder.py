"""The run folder: what a run is pinned to, and what it has produced. See docs/formats.md."""

import json
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import yaml

from cluster.common.errors import InputError, redacted
from cluster.common.yaml_text import parse_yaml
from cluster.storage.errors import MissingFileError
from cluster.storage.folder import Folder, json_bytes
from cluster.storage.versions import require_format
from data_service.core.clock import time_label
from data_service.core.graph import FactSource, Graph
from data_service.store.store import Store
from trainers.config.recipes import PINNED, flatten
from trainers.config.settings import BATCH_SCALE, PLACEMENT, SCHEDULE, RunSettings
from trainers.output.tensorboard import write_events
from trainers.runs.records import EpochRecord, PinnedData, PinnedRun
from trainers.runs.saved_model import SavedModel

FORMAT = 1
SIDE_SECTIONS = ("update.", "outlook.")
"""These settings do not decide the weights that a run trains, so it resumes under any of them."""
LIBRARIES = ("tidegraph", "torch", "ray", "deepspeed", "pyarrow", "numpy")


@dataclass(frozen=True)
class RunFolder:
    folder: Folder

    @property
    def model(self) -> Folder:
        return self.folder / "model"

    @property
    def own_store(self) -> Folder:
        """Holds the run's facts, so that it does not depend on what becomes of their source."""
        return self.folder / "data"

    @property
    def checkpoints(self) -> Folder:
        return self.folder / "checkpoints"

    def update_checkpoints(self, name: str) -> Folder:
        return self.checkpoints / f"update-{name}"

    def remove_update_checkpoints(self, but: Folder | None = None) -> None:
        for name in self.checkpoints.names():
            if name.startswith("update-") and self.checkpoints / name != but:
                (self.checkpoints / name).remove_all()

    def config(self) -> dict[str, Any] | None:
        """The content of config.yaml, or None if the run has not begun."""
        try:
            config = parse_yaml(self.folder.read("config.yaml"), self.folder / "config.yaml")
        except MissingFileError:
            return None
        if not isinstance(config, dict) or not isinstance(config.get(PINNED), dict):
            raise InputError(f"{self.folder} holds a config.yaml that is not a Tidegraph run's.")
        require_format(self.folder, config[PINNED].get("format"), FORMAT)
        return config

    def pinned(self) -> PinnedRun | None:
        config = self.config()
        return PinnedRun.parse(config[PINNED], self.folder / "config.yaml") if config else None

    def recorded_settings(self) -> dict[str, Any]:
        """By dotted key, as config.yaml has them. A copy of the model alone has none."""
        return flatten({k: v for k, v in (self.config() or {}).items() if k != PINNED})

    def pin(
        self, settings: RunSettings, source: str, store: Store, origin: Store | None = None
    ) -> None:
        """Write config.yaml. The run learns from `store`: `origin` itself, or a view of it."""
        origin, before = origin or store, self.pinned()
        data = PinnedData(
            source=redacted(source),
            store=None if origin.folder == self.own_store else str(origin.folder),
            version=origin.version,
            fingerprint=store.fingerprint,
            synthetic=store.synthetic,
            layout=store.layout,
            names=origin.names_digest(),
            store_fingerprint=origin.fingerprint,
        )
        if store.clock:
            data = data.replace(
                valid_from=time_label(store.timeline.valid_from, store.clock),
                test_from=time_label(store.timeline.test_from, store.clock),
            )
        pinned = PinnedRun(
            format=FORMAT,
            learner=settings.learner,
            default_recipe=before.default_recipe if before else len(settings.earlier_defaults),
            data=data,
            libraries={name: _version_of(name) for name in LIBRARIES},
        )
        self._write_config(settings.model_dump(mode="json"), pinned)

    def with_pinned_scale(self, settings: RunSettings) -> RunSettings:
        """Replace `train.batch_scale=auto` with what the run has chosen, if it has begun."""
        recorded = self.recorded_settings()
        if settings.train.batch_scale != "auto" or not recorded:
            return settings
        return settings.with_batch_scale(settings.of(recorded).train.batch_scale)

    def pin_settings(self, settings: RunSettings) -> None:
        if pinned := self.pinned():
            self._write_config(settings.model_dump(mode="json"), pinned)

    def follow(self, store: Store) -> None:
        """Record the new place of the run's store."""
        if pinned := self.pinned():
            data = pinned.data.replace(store=str(store.folder))
            self._write_config(self.config() or {}, pinned.replace(data=data))

    def as_pinned(self, data: Store | Graph) -> Store | Graph:
        """The version of a store that this run started on, however the store has changed since."""
        pinned = self.pinned()
        if not (isinstance(data, Store) and pinned and pinned.data.store):
            return data
        version, fingerprint = pinned.data.version, pinned.data.store_fingerprint
        if found := data.at_most(version):
            return found
        is_same_store = str(data.folder) == pinned.data.store or (
            pinned.data.names is not None and data.starts_with(pinned.data.names)
        )
        if is_same_store and Store.find(self.own_store):
            return data.standing_in_for(version, fingerprint or pinned.data.fingerprint)
        return data

    def facts_from(self, origin: Store | Graph) -> Store | None:
        """The run's own facts, if it has taken them from this very version of a store."""
        pinned, own = self.pinned(), Store.find(self.own_store)
        if not (pinned and own and pinned.data.store):
            return None
        taken_from = pinned.data.store_fingerprint or pinned.data.fingerprint
        return own if taken_from == origin.fingerprint else None

    def holds_earlier(self, settings: RunSettings) -> bool:
        """Whether such a run began here under an earlier default recipe, whatever its schedule."""
        pinned = self.pinned()
        if pinned is None or pinned.default_recipe >= len(settings.earlier_defaults):
            return False
        return self._differences(pinned, settings).keys() <= set(SCHEDULE)

    def check_can_take(self, settings: RunSettings, source: str, data: FactSource) -> None:
        """Refuse to mix this request with whatever else the folder holds."""
        if (pinned := self.pinned()) is None:
            require_empty(self.folder, "a run folder")
            return
        differences = self._differences(pinned, settings)
        # A schedule may grow. It may also shrink back to one whose model is still the newest.
        is_finished = self.finished_model(settings, data) is not None
        conflicts = [
            f"{key} is {before} there and {now} here"
            for key, (before, now) in differences.items()
            if key not in SCHEDULE or (now < before and not is_finished)
        ]
        if pinned.data.fingerprint != data.fingerprint:
            conflicts.append(f"its data, from {pinned.data.source}, differs from {source}")
        if conflicts:
            raise InputError(
                f"{self.folder} holds another run: {'; '.join(conflicts)}. "
                "Repeat its settings to resume it, or choose another --run."
            )
        if differences and self._is_updated(data):
            raise InputError(
                f"The model in {self.folder} has been updated. A longer schedule would undo that."
            )

    def finished_model(self, settings: RunSettings, data: FactSource) -> SavedModel | None:
        """The newest model, unless it is missing or from a shorter schedule."""
        saved = SavedModel.find(self.model)
        if saved and (saved.metrics.schedule == settings.schedule or self._is_updated(data)):
            return saved
        return None

    def write_history(self, history: list[EpochRecord]) -> None:
        epochs = [epoch.as_json() for epoch in history]
        self.folder.write("history.jsonl", "".join(f"{json.dumps(e)}\n" for e in epochs).encode())
        write_events(self.folder / "tensorboard", epochs)

    def show(self, saved: SavedModel) -> None:
        """Make history.jsonl and metrics.json those of a published model."""
        self.write_history(saved.record.history)
        self.folder.write("metrics.json", json_bytes(saved.metrics.as_json()))

    def shows(self, saved: SavedModel) -> bool:
        if not {"report.html", "metrics.json"} <= set(self.folder.names()):
            return False
        return self.folder.read("metrics.json") == json_bytes(saved.metrics.as_json())

    def _differences(self, pinned: PinnedRun, settings: RunSettings) -> dict[str, tuple[Any, Any]]:
        """The recorded and the given value of each setting that differs and decides the result."""
        if pinned.learner != settings.learner:
            raise InputError(f"{self.folder} is a {pinned.learner} run. Choose another --run.")
        recorded, given = settings.of(self.recorded_settings()).flat(), settings.flat()
        if "auto" in (recorded[BATCH_SCALE], given[BATCH_SCALE]):
            del given[BATCH_SCALE]
        return {
            key: (recorded[key], value)
            for key, value in given.items()
            if value != recorded[key] and key not in PLACEMENT and not key.startswith(SIDE_SECTIONS)
        }

    def _write_config(self, settings: dict[str, Any], pinned: PinnedRun) -> None:
        text = yaml.safe_dump(settings | {PINNED: pinned.as_json()}, sort_keys=False)
        self.folder.write("config.yaml", text.encode())

    def _is_updated(self, data: FactSource) -> bool:
        saved = SavedModel.find(self.model)
        return saved is not None and saved.store.fingerprint != data.fingerprint


def require_empty(folder: Folder, what: str) -> None:
    """Refuse to begin among other files. A start that was killed early may have left `data`."""
    if others := [name for name in folder.names() if name[0] != "." and name != "data"]:
        raise InputError(f"{folder} is not {what}, and not empty: it holds {others[0]}.")


def _version_of(library: str) -> str | None:
    # Tidegraph itself is not installed when a job ships it as its working directory.
    return next((found.version for found in metadata.distributions(name=library)), None)
