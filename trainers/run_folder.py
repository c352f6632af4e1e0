"""The run folder: what a run is pinned to, and what it has produced. See docs/formats.md."""

import hashlib
import json
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import yaml

from cluster.errors import InputError
from cluster.storage import Folder, MissingFileError, default_storage, json_bytes
from cluster.versions import require_format
from data_service.graph import Graph
from data_service.store import Store
from trainers.settings import PINNED, RunSettings, flatten, parse_yaml

FORMAT = 1
LIBRARIES = ("tidegraph", "torch", "ray", "deepspeed", "pyarrow", "numpy")
SCHEDULE = ("train.epochs", "train.patience")
# These decide where and how the steps are computed, not what they compute.
PLACEMENT = (
    *("cluster.workers", "cluster.device", "cluster.zero_stage", "cluster.wait_seconds"),
    *("cluster.retries", "train.accumulation", "train.checkpoint_seconds"),
)


@dataclass(frozen=True)
class RunFolder:
    folder: Folder

    @classmethod
    def default_for(cls, settings: RunSettings, source: str, data: Store | Graph) -> "RunFolder":
        """Named after what decides the result, so that the same command finds it again."""
        decisive = {key: value for key, value in settings.flat().items() if key not in PLACEMENT}
        digest = hashlib.sha256(json.dumps([decisive, data.fingerprint]).encode()).hexdigest()
        name = f"{settings.learner}-{Folder.at(source).name}-{digest[:8]}"
        return cls(default_storage() / "runs" / name)

    @property
    def checkpoints(self) -> Folder:
        return self.folder / "checkpoints"

    @property
    def model(self) -> Folder:
        return self.folder / "model"

    @property
    def own_store(self) -> Folder:
        """Where data that came as plain files is kept."""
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

    def pinned(self) -> dict[str, Any]:
        if (config := self.config()) is None:
            raise InputError(f"{self.folder} is not a run folder: it has no config.yaml.")
        return config[PINNED]

    def store(self) -> Store:
        """The version of the store that the run is pinned to."""
        pin = self.pinned()["data"]
        folder = Folder(pin["store"]) if pin["store"] else self.own_store
        store = Store.find(folder, pin["version"])
        if store is None or store.fingerprint != pin["fingerprint"]:
            raise InputError(f"The data that {self.folder} trained on is no longer at {folder}.")
        return store

    def check_can_take(self, settings: RunSettings, source: str, data: Store | Graph) -> None:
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
        pinned = config.pop(PINNED)
        if pinned["learner"] != settings.learner:
            raise InputError(f"{self.folder} is a {pinned['learner']} run. Choose another --run.")
        before, now = type(settings).of(flatten(config)).flat(), settings.flat()
        differences = [
            f"{key} is {before[key]} there and {value} here"
            for key, value in now.items()
            if key not in PLACEMENT
            and (value < before[key] if key in SCHEDULE else value != before[key])
        ]
        if pinned["data"]["fingerprint"] != data.fingerprint:
            differences.append(f"its data, from {pinned['data']['source']}, differs from {source}")
        if differences:
            raise InputError(
                f"{self.folder} holds another run: {'; '.join(differences)}. "
                "Repeat its settings to resume it, or choose another --run."
            )

    def pin(self, settings: RunSettings, source: str, store: Store) -> None:
        pinned = {
            "format": FORMAT,
            "learner": settings.learner,
            "data": {
                "source": source,
                # Null for the run's own store, so that the folder can be moved.
                "store": None if store.folder == self.own_store else store.folder.url,
                "version": store.version,
                "fingerprint": store.fingerprint,
                "synthetic": store.synthetic,
                "layout": store.layout,
            },
            "libraries": {name: _version_of(name) for name in LIBRARIES},
        }
        config = {**settings.model_dump(mode="json"), PINNED: pinned}
        self.folder.write("config.yaml", yaml.safe_dump(config, sort_keys=False).encode())

    def metrics(self) -> dict[str, Any] | None:
        try:
            return self.folder.read_json("metrics.json")
        except MissingFileError:
            return None

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        self.folder.write("metrics.json", json_bytes(metrics))

    def is_finished(self, settings: RunSettings) -> bool:
        """Whether metrics.json is the result of this schedule, and not of a shorter one."""
        return (self.metrics() or {}).get("schedule") == schedule_of(settings)

    def history(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.folder.read("history.jsonl").splitlines()]

    def write_history(self, history: list[dict[str, Any]]) -> None:
        lines = "".join(json.dumps(epoch) + "\n" for epoch in history)
        self.folder.write("history.jsonl", lines.encode())


def schedule_of(settings: RunSettings) -> dict[str, int]:
    return {key: settings.flat()[key] for key in SCHEDULE}


def _version_of(library: str) -> str | None:
    # Tidegraph itself is not installed when a job ships it as its working directory.
    return next((found.version for found in metadata.distributions(name=library)), None)
