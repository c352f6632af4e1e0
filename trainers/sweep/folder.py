"""The sweep's folder. See docs/formats.md."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import yaml
from pydantic import TypeAdapter

from cluster.common.errors import InputError, redacted
from cluster.common.records import Record
from cluster.common.yaml_text import parse_yaml
from cluster.storage.errors import MissingFileError
from cluster.storage.folder import Folder, default_storage, json_bytes
from cluster.storage.versions import numbered, numbers_in, require_format
from data_service.core.graph import Graph
from data_service.store.store import Store
from trainers.config.recipes import PINNED, flatten
from trainers.config.settings import PLACEMENT
from trainers.runs.run_folder import RunFolder, require_empty
from trainers.sweep.settings import Sweep
from trainers.sweep.trials import Trial

FORMAT = 1
RELEASED_KEYS = ("learner", "space", "variants", "ablation", "seeds", "search", "asha")
TRIAL_JSON = TypeAdapter(Trial)


class PinnedSweep(Record):
    """The `pinned` section of sweep.yaml."""

    format: int
    default_recipe: int = 0
    """How many default recipes came before the one that the sweep began under."""
    version: int | None
    """Of the store, if the data is one."""
    fingerprint: str
    seconds: int
    """Spent by all commands so far. The budget of minutes counts them."""
    decisive: dict[str, Any]
    """What must stay the same when the sweep resumes."""
    stores: list[str] | None = None
    """The folder in `data/` of each view. An earlier release did not record them."""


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

    def run_of(self, trial: Trial) -> RunFolder:
        return RunFolder(self.folder / "trials" / trial.name)

    def pinned(self) -> PinnedSweep | None:
        try:
            config = parse_yaml(self.folder.read("sweep.yaml"), self.folder)
        except MissingFileError:
            require_empty(self.folder, "a sweep's folder")
            return None
        if not isinstance(config, dict) or not isinstance(config.get(PINNED), dict):
            raise InputError(f"{self.folder} holds a sweep.yaml that no sweep wrote.")
        require_format(self.folder, config[PINNED].get("format"), FORMAT)
        return PinnedSweep.parse(config[PINNED], self.folder / "sweep.yaml")

    def as_pinned(self, source: Store | Graph) -> Store | Graph:
        """The version of a store that this sweep started on."""
        pinned = self.pinned()
        if not (pinned and pinned.version and isinstance(source, Store)):
            return source
        if found := source.at_most(pinned.version):
            return found
        own = self.own_stores()
        if own and all(set(store.entities) <= set(source.entities) for store in own):
            return source.standing_in_for(pinned.version, pinned.fingerprint)
        return source

    def own_stores(self) -> list[Store]:
        """The facts of each view, if the sweep has begun and it is known which is which."""
        pinned, data = self.pinned(), self.folder / "data"
        names = (pinned.stores or data.names()) if pinned else []
        if pinned and not pinned.stores and len(names) > 1:
            return []
        return [store for name in names if (store := Store.find(data / name))]

    def holds_earlier(self, sweep: Sweep) -> bool:
        """Whether this sweep began here under an earlier default recipe."""
        pinned = self.pinned()
        if pinned is None or pinned.default_recipe >= len(sweep.spec.settings.earlier_defaults):
            return False
        return not _differences(pinned, sweep)

    def check_can_take(self, sweep: Sweep, source: Store | Graph) -> None:
        """Refuse to mix this sweep with whatever else the folder holds."""
        if (pinned := self.pinned()) is None:
            return
        differences = _differences(pinned, sweep)
        if pinned.fingerprint != source.fingerprint:
            differences.append("its data differs")
        if differences:
            raise InputError(
                f"{self.folder} holds another sweep: {'; '.join(differences[:5])}. "
                "Repeat its settings to resume it, or choose another --run."
            )

    def pin(self, sweep: Sweep, source: Store | Graph, stores: list[str], seconds: float) -> None:
        before, todays_default = self.pinned(), len(sweep.spec.settings.earlier_defaults)
        pinned = PinnedSweep(
            format=FORMAT,
            default_recipe=before.default_recipe if before else todays_default,
            version=source.version if isinstance(source, Store) else None,
            fingerprint=source.fingerprint,
            seconds=round(seconds),
            decisive=_decisive(sweep),
            stores=stores,
        )
        config = sweep.model_dump(mode="json", exclude_none=True) | {"data": redacted(sweep.data)}
        text = yaml.safe_dump(
            config | {PINNED: pinned.as_json()}, sort_keys=False, default_flow_style=None
        )
        self.folder.write("sweep.yaml", text.encode())

    def trials(self) -> list[Trial]:
        records = self.folder / "records"
        return [
            TRIAL_JSON.validate_python(records.read_json(numbered(at)))
            for at in numbers_in(records, ".json")
        ]

    def record(self, trial: Trial) -> None:
        content = json_bytes(TRIAL_JSON.dump_python(trial, mode="json", by_alias=True))
        self.folder.write(f"records/{numbered(trial.number)}", content)


def _differences(pinned: PinnedSweep, sweep: Sweep) -> list[str]:
    # Keys at their defaults are not written, so both sides get them back before they are compared.
    unwritten = flatten({"settings": sweep.spec.settings.before_added})
    before, now = unwritten | pinned.decisive, unwritten | _decisive(sweep)
    # A setting that a later release added to the recipe is not among those that were written.
    keys = [*before, *(key for key in now if not key.startswith("settings."))]
    return [
        f"{key} is {before.get(key)} there and {now.get(key)} here"
        for key in dict.fromkeys(keys)
        if before.get(key) != now.get(key)
    ]


def _decisive(sweep: Sweep) -> dict[str, Any]:
    """What decides the trials' results: everything but the budget and where they run."""
    others = {"budget", "concurrent", "data", "base", "settings"}
    # A key that a later release adds counts only when it is not at its default.
    others |= {
        name
        for name, field in type(sweep).model_fields.items()
        if name not in RELEASED_KEYS and getattr(sweep, name) == field.default
    }
    kind = sweep.spec.settings
    fixed = kind.without_added_defaults(kind.recipe(sweep.base) | sweep.settings)
    settings = {key: value for key, value in fixed.items() if key not in PLACEMENT}
    tree = sweep.model_dump(mode="json", exclude=others, exclude_none=True) | {"settings": settings}
    # A trial's number decides its cell, so a resumed sweep must list them in the same order.
    tree["the order of the grid"] = [list(cell.values()) for cell in sweep.cells()]
    return json.loads(json.dumps(flatten(tree), default=str))
