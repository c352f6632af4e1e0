"""The run folder: what a run is pinned to, and what it has produced. See docs/formats.md."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import yaml

from cluster.common.errors import InputError, redacted
from cluster.storage.folder import Folder, MissingFileError, default_storage, json_bytes
from cluster.storage.versions import require_format
from data_service.core.clock import time_label
from data_service.core.graph import Graph
from data_service.datasets.sources import Data
from data_service.store.store import Store
from trainers.config.earlier_defaults import as_first_written, began_earlier, default_recipe_of
from trainers.config.settings import PINNED, RunSettings, flatten, parse_yaml
from trainers.output.tensorboard import write_events
from trainers.runs.saved_model import SavedModel

FORMAT = 1
LIBRARIES = ("tidegraph", "torch", "ray", "deepspeed", "pyarrow", "numpy")
SCHEDULE = ("train.epochs", "train.patience")
# These decide where and how the steps are computed, not what they compute.
PLACEMENT = (
    *("cluster.workers", "cluster.device", "cluster.zero_stage", "cluster.wait_seconds"),
    *("cluster.retries", "train.accumulation", "train.checkpoint_seconds"),
    *("cluster.cpus", "cluster.gpu_share", "cluster.stall_seconds", "cluster.offload"),
    "cluster.compile",
)


@dataclass(frozen=True)
class RunFolder:
    folder: Folder
    update: str = ""
    """Names the update that is adding a stage to the newest model, if one is."""
    skip_test: bool = False
    """The run leaves the test set alone, as a trial of a sweep must."""

    @property
    def checkpoints(self) -> Folder:
        return self.folder / (f"checkpoints/update-{self.update}" if self.update else "checkpoints")

    def remove_update_checkpoints(self) -> None:
        for name in (self.folder / "checkpoints").names():
            if name.startswith("update-"):
                (self.folder / "checkpoints" / name).remove_all()

    @property
    def model(self) -> Folder:
        return self.folder / "model"

    @property
    def own_store(self) -> Folder:
        """Where plain files are kept, or the run's view of a store."""
        return self.folder / "data"

    def config(self) -> dict[str, Any] | None:
        try:
            config = parse_yaml(self.folder.read("config.yaml"), self.folder / "config.yaml")
        except MissingFileError:
            return None
        if not isinstance(config, dict) or PINNED not in config:
            raise InputError(f"{self.folder} holds a config.yaml that is not a Tidegraph run's.")
        require_format(self.folder, config[PINNED].get("format"), FORMAT)
        return config

    def holds_earlier(self, settings: RunSettings) -> bool:
        """Whether a release with another default began such a run here, whatever its schedule."""
        if (config := self.config()) is None or not began_earlier(type(settings), config[PINNED]):
            return False
        before, now = self._settings_in(config, settings), settings.flat()
        return all(now[key] == before[key] for key in now if _decides(key) and key not in SCHEDULE)

    def check_can_take(self, settings: RunSettings, source: str, data: Data) -> None:
        """Refuse to mix this request with whatever else the folder holds."""
        config = self.config()
        if config is None:
            # A start that was killed before it wrote its config may have left `data`.
            others = [name for name in self.folder.names() if name[0] != "." and name != "data"]
            if others:
                raise InputError(
                    f"{self.folder} is not a run folder, and not empty: it holds {others[0]}."
                )
            return
        pinned = config[PINNED]
        before, now = self._settings_in(config, settings), settings.flat()
        # A longer schedule that was started, but not finished, leaves the shorter one's result.
        finished = self.finished_model(settings, data)
        differences = [
            f"{key} is {before[key]} there and {value} here"
            for key, value in now.items()
            if _decides(key)
            and (value < before[key] and not finished if key in SCHEDULE else value != before[key])
        ]
        if pinned["data"]["fingerprint"] != data.fingerprint:
            differences.append(f"its data, from {pinned['data']['source']}, differs from {source}")
        if differences:
            raise InputError(
                f"{self.folder} holds another run: {'; '.join(differences)}. "
                "Repeat its settings to resume it, or choose another --run."
            )
        if self._is_updated(data) and any(now[key] != before[key] for key in SCHEDULE):
            raise InputError(
                f"The model in {self.folder} has been updated. A longer schedule would undo that."
            )

    def as_pinned(self, data: Store | Graph) -> Store | Graph:
        """The version of a store that this run started on, however the store has grown since."""
        pinned = self._pinned().get("data", {})
        if isinstance(data, Store) and pinned.get("store"):
            return data.at_most(pinned["version"])
        return data

    def pin(
        self, settings: RunSettings, source: str, store: Store, origin: Store | None = None
    ) -> None:
        """`store` is what the run learns from: `origin` itself, or the run's view of it."""
        origin = origin or store
        splits = {key: store.layout[key] for key in ("valid_from", "test_from") if store.clock}
        pinned = {
            "format": FORMAT,
            "learner": settings.learner,
            "default_recipe": default_recipe_of(type(settings), self._pinned()),
            "data": {
                "source": redacted(source),
                # Null for the run's own store, so that the folder can be moved.
                "store": None if origin.folder == self.own_store else str(origin.folder),
                "version": origin.version,
                "fingerprint": store.fingerprint,
                "synthetic": store.synthetic,
                "layout": store.layout,
                "names": origin.names_record(),
                "store_fingerprint": origin.fingerprint,
                **{key: time_label(time, store.clock) for key, time in splits.items()},
            },
            "libraries": {name: _version_of(name) for name in LIBRARIES},
        }
        config = {**settings.model_dump(mode="json"), PINNED: pinned}
        self._write_config(config)

    def follow(self, store: Store) -> None:
        """Note where the run's store is now."""
        if config := self.config():
            config[PINNED]["data"]["store"] = str(store.folder)
            self._write_config(config)

    def show(self, saved: SavedModel) -> None:
        """Make history.jsonl and metrics.json those of a published model."""
        self.write_history(saved.manifest["history"])
        self.folder.write("metrics.json", json_bytes(saved.metrics))

    def shows(self, saved: SavedModel) -> bool:
        with suppress(MissingFileError):
            return (
                "report.html" in self.folder.names()
                and self.folder.read_json("metrics.json") == saved.metrics
            )
        return False

    def finished_model(self, settings: RunSettings, data: Data) -> SavedModel | None:
        """The newest model, unless it is missing or from a shorter schedule."""
        saved = SavedModel.find(self.model)
        if saved and (saved.metrics["schedule"] == schedule_of(settings) or self._is_updated(data)):
            return saved
        return None

    def write_history(self, history: list[dict[str, Any]]) -> None:
        lines = "".join(json.dumps(epoch) + "\n" for epoch in history)
        self.folder.write("history.jsonl", lines.encode())
        write_events(self.folder / "tensorboard", history)

    def _pinned(self) -> dict[str, Any]:
        return (self.config() or {}).get(PINNED, {})

    def _settings_in(self, config: dict[str, Any], like: RunSettings) -> dict[str, Any]:
        if (learner := config[PINNED]["learner"]) != like.learner:
            raise InputError(f"{self.folder} is a {learner} run. Choose another --run.")
        return like.of(flatten({k: v for k, v in config.items() if k != PINNED})).flat()

    def _write_config(self, config: dict[str, Any]) -> None:
        self.folder.write("config.yaml", yaml.safe_dump(config, sort_keys=False).encode())

    def _is_updated(self, data: Data) -> bool:
        saved = SavedModel.find(self.model)
        return saved is not None and saved.store.fingerprint != data.fingerprint


def default_folder(settings: RunSettings, source: str, data: Data) -> Folder:
    """Named after what decides the result, so that the same command finds it again."""
    name = f"{settings.learner}-{Folder.at(source).name}-{digest_of(settings, data)}"
    return default_storage() / "runs" / name


def digest_of(settings: RunSettings, data: Data, of_update: bool = False) -> str:
    """A short name for what decides a result."""
    # The fingerprint stands for `data.*`. Released runs had neither that nor `update.*`.
    later = ("data.",) if of_update else ("data.", "update.")
    values = as_first_written(type(settings), settings.flat())
    decisive = {k: v for k, v in values.items() if k not in PLACEMENT and not k.startswith(later)}
    return hashlib.sha256(json.dumps([decisive, data.fingerprint]).encode()).hexdigest()[:8]


def schedule_of(settings: RunSettings) -> dict[str, int]:
    return {key: settings.flat()[key] for key in SCHEDULE}


def _decides(key: str) -> bool:
    return key not in PLACEMENT and not key.startswith("update.")


def _version_of(library: str) -> str | None:
    # Tidegraph itself is not installed when a job ships it as its working directory.
    return next((found.version for found in metadata.distributions(name=library)), None)
