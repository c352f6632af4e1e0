"""Settings that every learner has, and how a recipe and overrides become typed settings."""

import math
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from typing import Any, ClassVar, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from cluster.common.errors import InputError, did_you_mean
from cluster.common.settings import ClusterSettings, Settings
from cluster.storage.folder import Folder
from data_service.store.views import ViewSettings

Overrides = Iterable[str] | Mapping[str, Any]
"""Either `["train.epochs=3"]` or `{"train.epochs": 3}`."""

PINNED = "pinned"
"""The part of a run's config.yaml that records facts rather than settings."""


class TrainSettings(Settings):
    epochs: PositiveInt
    patience: PositiveInt
    """Stop after this many epochs in a row that do not improve on the best validation MRR."""
    batch_size: PositiveInt
    """Over all workers and micro-batches."""
    accumulation: PositiveInt = 1
    clip: NonNegativeFloat
    """The largest gradient norm; 0 for no clipping."""
    optimizer: Literal["adam", "adamw", "adagrad"]
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    schedule: Literal["constant", "one_cycle", "hold_then_fall"]
    checkpoint_seconds: NonNegativeFloat = 300
    """Between checkpoints within an epoch. Every epoch ends with one."""

    def rate_at(self, progress: float) -> float:
        """The learning rate when the share `progress` of all steps is done."""
        if self.schedule == "constant":
            return self.learning_rate
        if self.schedule == "hold_then_fall":
            return self.learning_rate * min(1, (1 - progress) / 0.6)
        warm_up = 0.1
        if progress < warm_up:
            return self.learning_rate * progress / warm_up
        return (
            self.learning_rate * (1 + math.cos(math.pi * (progress - warm_up) / (1 - warm_up))) / 2
        )


class RunSettings(Settings):
    """A stored run lacks the keys of later releases, so those need a default that it ran under."""

    learner: ClassVar[str]
    """The folder of `configs/` that holds the recipes."""

    earlier_defaults: ClassVar[tuple[str, ...]] = ()
    """The recipes that were `default` in earlier releases, oldest first."""
    before_added: ClassVar[dict[str, Any]] = {}
    """Keys that the first release lacked, with the values that it ran under."""

    seed: int = Field(default=0, ge=0, lt=2**32)
    train: TrainSettings
    data: ViewSettings = ViewSettings()
    cluster: ClusterSettings = ClusterSettings()

    @classmethod
    def load(cls, config: str = "default", overrides: Overrides = ()) -> Self:
        """The default recipe, changed by the named recipe or file, and then by `overrides`."""
        return cls.of(cls.recipe(config) | parse_overrides(overrides))

    @classmethod
    def recipe(cls, config: str) -> dict[str, Any]:
        """By dotted key, and not yet checked."""
        default, own = (flatten(read_recipe(cls.learner, name)) for name in ("default", config))
        # A run's config.yaml and a sweep's best.yaml are complete. What such a file lacks did not
        # exist when it was written, and must stay off.
        lacking = default.keys() - own.keys()
        if all(key in cls.before_added or key.startswith("update.") for key in lacking):
            default = {key: value for key, value in default.items() if key in own}
        return default | own

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Settings from values by dotted key."""
        known = list(_keys(cls))
        tree: dict[str, Any] = {}
        for key, value in values.items():
            if key not in known:
                by_ending = [name for name in known if name.endswith(f".{key}")]
                hint = did_you_mean(by_ending[0] if by_ending else key, known)
                raise InputError(f"There is no setting {key!r}.{hint}")
            *sections, name = key.split(".")
            branch = tree
            for section in sections:
                branch = branch.setdefault(section, {})
            branch[name] = value
        try:
            return cls.model_validate(tree)
        except ValidationError as error:
            raise InputError(_explain(error, known)) from None

    @property
    def carries_optimizer(self) -> bool:
        """Whether a stage starts from the optimizer state that the one before it ended with."""
        return False

    @property
    def sparse(self) -> bool:
        """Whether a step touches only its own rows. Everything else here needs whole tables."""
        train = self.train
        whole_tables = self.cluster.zero_stage or train.clip or train.weight_decay
        return train.optimizer == "adagrad" and not whole_tables

    def flat(self) -> dict[str, Any]:
        return flatten(self.model_dump(mode="json"))


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return flatten(overrides)
    values = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"{override!r} is not a setting. Write settings as key.path=value.")
        values[key.strip()] = parse_yaml(text, override)
    return flatten(values)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def section(flat: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The values under `name.`, by the rest of their keys."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): v for key, v in flat.items() if key.startswith(prefix)}


def parse_yaml(text: str | bytes, place: object) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"{place} is not valid YAML: {' '.join(str(error).split())}") from None


def read_recipe(kind: str, config: str) -> dict[str, Any]:
    """A YAML file, or one of those in `configs/<kind>/` by its name."""
    shipped = {
        file.name.removesuffix(".yaml"): file
        for file in resources.files("configs").joinpath(kind).iterdir()
    }
    if config in shipped:
        content = shipped[config].read_bytes()
    elif any(mark in config for mark in "./"):
        file = Folder.at(config)
        content = file.parent.read(file.name)
    else:
        raise InputError(
            f"There is no recipe {config!r}: there are {', '.join(sorted(shipped))}, or give a "
            f"YAML file.{did_you_mean(config, shipped)}"
        )
    recipe = parse_yaml(content, config) or {}
    if not isinstance(recipe, dict):
        raise InputError(f"{config} must hold settings as `key: value` lines.")
    return {key: value for key, value in recipe.items() if key != PINNED}


def _keys(settings: type[BaseModel]) -> Iterator[str]:
    for name, field in settings.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from (f"{name}.{key}" for key in _keys(field.annotation))
        else:
            yield name


def _explain(error: ValidationError, known: list[str]) -> str:
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    cause = problem["msg"].removeprefix("Value error, ")
    key = next((key for key in known if f"{place}.".startswith(f"{key}.")), None)
    return f"{key}={problem['input']!r}: {cause}." if key else f"{cause}."
