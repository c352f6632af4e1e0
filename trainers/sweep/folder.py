"""The sweep's folder. See docs/formats.md."""

import hashlib
import json
from dataclasses import asdict, dataclass
from typing import Any

import yaml

from cluster.common.errors import InputError, redacted
from cluster.storage.folder import Folder, MissingFileError, default_storage, json_bytes
from cluster.storage.versions import numbered, numbers_in, require_format
from data_service.core.graph import Graph
from data_service.store.store import Store
from trainers.config.earlier_defaults import as_first_written, began_earlier, default_recipe_of
from trainers.config.settings import PINNED, flatten, parse_yaml
from trainers.runs.run_folder import PLACEMENT, RunFolder
from trainers.sweep.settings import Sweep
from trainers.sweep.trials import Trial

FORMAT = 1


@dataclass(frozen=True)
class SweepFolder:
    folder: Folder

    @classmethod
    def by_default(cls, name: str, sweep: Sweep, source: Store | Graph) -> "SweepFolder":
        decisive = json.dumps([_decisive(sweep), source.fingerprint], default=str)
        digest = hashlib.sha256(decisive.encode()).hexdigest()[:8]
        return cls(default_storage() / "sweeps" / f"{name}-{digest}")

    @property
    def best(self) -> RunFolder:
        return RunFolder(self.folder / "best")

    def run_of(self, trial: Trial, skip_test: bool = False) -> RunFolder:
        return RunFolder(self.folder / "trials" / trial.name, skip_test=skip_test)

    def pinned(self) -> dict[str, Any]:
        try:
            pinned = parse_yaml(self.folder.read("sweep.yaml"), self.folder)[PINNED]
        except MissingFileError:
            if others := [
                name for name in self.folder.names() if name[0] != "." and name != "data"
            ]:
                raise InputError(
                    f"{self.folder} is not a sweep's folder, and not empty: it holds {others[0]}."
                ) from None
            return {}
        except (KeyError, TypeError):
            raise InputError(f"{self.folder} holds a sweep.yaml that no sweep wrote.") from None
        require_format(self.folder, pinned["format"], FORMAT)
        return pinned

    def as_pinned(self, source: Store | Graph) -> Store | Graph:
        return source.at_most(self.pinned().get("version")) if isinstance(source, Store) else source

    def holds_earlier(self, sweep: Sweep) -> bool:
        """Whether a release with another default recipe began this sweep here."""
        pinned = self.pinned()
        return began_earlier(sweep.method.settings, pinned) and not _differences(pinned, sweep)

    def check_can_take(self, sweep: Sweep, source: Store | Graph) -> None:
        if not (pinned := self.pinned()):
            return
        differences = _differences(pinned, sweep)
        differences += ["its data differs"] * (pinned["fingerprint"] != source.fingerprint)
        if differences:
            raise InputError(
                f"{self.folder} holds another sweep: {'; '.join(differences[:5])}. "
                "Repeat its settings to resume it, or choose another --run."
            )

    def pin(self, sweep: Sweep, source: Store | Graph, seconds: float) -> None:
        pinned = {
            "format": FORMAT,
            "default_recipe": default_recipe_of(sweep.method.settings, self.pinned()),
            "version": source.version if isinstance(source, Store) else None,
            "fingerprint": source.fingerprint,
            "seconds": round(seconds),
            "decisive": _decisive(sweep),
        }
        config = sweep.model_dump(mode="json", exclude_none=True) | {"data": redacted(sweep.data)}
        text = yaml.safe_dump(config | {PINNED: pinned}, sort_keys=False, default_flow_style=None)
        self.folder.write("sweep.yaml", text.encode())

    def trials(self) -> list[Trial]:
        records = self.folder / "records"
        return [Trial(**records.read_json(numbered(at))) for at in numbers_in(records, ".json")]

    def record(self, trial: Trial) -> None:
        self.folder.write(f"records/{numbered(trial.number)}", json_bytes(asdict(trial)))


def _differences(pinned: dict[str, Any], sweep: Sweep) -> list[str]:
    unwritten = flatten({"settings": sweep.method.settings.before_added})
    before, now = unwritten | pinned["decisive"], unwritten | _decisive(sweep)
    # Settings that a later release has added are not among those before.
    keys = [*before, *(key for key in now if not key.startswith("settings."))]
    return [
        f"{key} is {before.get(key)} there and {now.get(key)} here"
        for key in dict.fromkeys(keys)
        if before.get(key) != now.get(key)
    ]


def _decisive(sweep: Sweep) -> dict[str, Any]:
    """All but the budget, and where the trials run."""
    others = {"budget", "concurrent", "data", "base", "settings"}
    kind = sweep.method.settings
    fixed = as_first_written(kind, kind.recipe(sweep.base) | sweep.settings)
    settings = {key: value for key, value in fixed.items() if key not in PLACEMENT}
    tree = sweep.model_dump(mode="json", exclude=others, exclude_none=True) | {"settings": settings}
    # Trials take the cells by their positions.
    tree["the order of the grid"] = [list(cell.values()) for cell in sweep.cells()]
    return json.loads(json.dumps(flatten(tree), default=str))
