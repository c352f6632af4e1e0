"""What a sweep's YAML file holds. docs/sweeps.md explains each key."""

from collections.abc import Iterator, Mapping
from itertools import islice, product
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from cluster.common.errors import InputError, did_you_mean
from cluster.common.settings import ClusterSettings, Settings
from trainers.config.earlier_defaults import earlier_values
from trainers.config.recipes import (
    Overrides,
    flatten,
    parse_overrides,
    read_recipe,
    section,
    shipped_recipes,
)
from trainers.config.settings import RunSettings
from trainers.training.spec import LearnerSpec

VARIANT = "variant"
Values = dict[str, Any]
"""A value for each key of the space, and the name of the VARIANT if there are any."""
Listed = Annotated[list[Any], Field(min_length=1)]
COMBINATIONS_TRIED = 50


class Axis(Settings):
    """The values that one setting takes. Exactly one field is given."""

    grid: Listed | None = None
    choice: Listed | None = None
    uniform: tuple[float, float] | None = None
    log_uniform: tuple[PositiveFloat, PositiveFloat] | None = None
    integer: tuple[int, int] | None = None
    """Both ends are included."""

    @model_validator(mode="before")
    @classmethod
    def _usual_spellings(cls, given: Any) -> Any:
        if isinstance(given, list):
            return {"grid": given}
        if not isinstance(given, Mapping):
            return given
        return {_kind(key): value for key, value in given.items()}

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError(f"give exactly one of {', '.join(type(self).model_fields)}")
        if not self.listed and self.examples[0] > self.examples[1]:
            raise ValueError("the lower end comes first")
        return self

    @property
    def listed(self) -> list[Any] | None:
        return self.grid or self.choice

    @property
    def examples(self) -> list[Any]:
        """Every value or, of a range, both ends and the middle."""
        if self.listed:
            return self.listed
        low, high = self.uniform or self.log_uniform or self.integer or (0, 0)
        if self.integer:
            return [low, high, (low + high) // 2]
        # Off centre, so that it is no whole number, and a setting that needs one refuses the range.
        return [low, high, 0.51 * low + 0.49 * high]


class Asha(Settings):
    grace: PositiveInt = 1
    """Epochs, or snapshots, before a trial can be stopped."""
    reduction: float = Field(default=2, gt=1)
    """One in so many trials goes on, at each rung."""


class Budget(Settings):
    trials: PositiveInt | None = None
    minutes: PositiveFloat | None = None


class Sweep(Settings):
    """A sweep's YAML file, checked."""

    learner: str
    """What `LearnerSpec.find` takes."""
    base: str = "default"
    data: str = "demo"
    settings: dict[str, Any] = Field(default_factory=dict)
    space: dict[str, Axis] = Field(default_factory=dict)
    variants: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    ablation: bool = False
    seeds: Annotated[list[int], Field(min_length=1)] = [0]  # noqa: RUF012 (pydantic copies it)
    search: Literal["random", "optuna"] = "random"
    asha: Asha | None = None
    budget: Budget = Budget()
    concurrent: PositiveInt | Literal["auto"] = "auto"

    @classmethod
    def load(cls, config: str, overrides: Overrides = ()) -> "Sweep":
        """An override whose key is not the sweep's own fixes a setting of every trial."""
        tree = read_recipe(shipped_recipes("sweeps"), config)
        tree["settings"] = flatten(_mapping(tree, "settings"))
        tree["space"] = dict(_axes(_mapping(tree, "space")))
        for key, value in parse_overrides(overrides).items():
            _override(tree, key, value)
        if isinstance(tree.get("asha"), bool):
            tree["asha"] = {} if tree["asha"] else None
        try:
            sweep = cls.model_validate(tree)
        except ValidationError as error:
            raise InputError(f"{config}: {_explain(error)}") from None
        sweep._check()
        return sweep

    @property
    def spec(self) -> LearnerSpec:
        return LearnerSpec.find(self.learner)

    def earlier_readings(self) -> Iterator[Self]:
        """This sweep under each default recipe of earlier releases."""
        for values in earlier_values(self.spec.settings, self.base):
            yield self.model_copy(update={"settings": values | self.settings})

    @property
    def sampled(self) -> dict[str, Axis]:
        return {key: axis for key, axis in self.space.items() if not axis.grid}

    def cells(self) -> list[Values]:
        """Every combination of the grid and the variants. Without those, one empty cell."""
        axes = {VARIANT: list(self.variants)} if self.variants else {}
        return list(_crossed(axes | {key: a.grid for key, a in self.space.items() if a.grid}))

    def data_choices(self) -> list[Values]:
        """Values that between them select every view of the data that a trial can have."""
        axes = {k: a.examples for k, a in self.space.items() if k.startswith("data.")}
        return list(_crossed(axes | ({VARIANT: list(self.variants)} if self.variants else {})))

    def changes(self, values: Values) -> dict[str, Any]:
        """What a trial with these values changes in the base recipe."""
        variant = flatten(self.variants.get(values.get(VARIANT, "")) or {})
        return self.settings | variant | {k: v for k, v in values.items() if k != VARIANT}

    def trial_settings(self, values: Values, seed: int) -> RunSettings:
        settings = self.spec.settings.load(self.base, self.changes(values) | {"seed": seed})
        # Trials are compared with each other, so their steps must not follow their workers.
        return settings.with_batch_scale(1) if settings.train.batch_scale == "auto" else settings

    def placement(self) -> ClusterSettings:
        """The `cluster.*` settings of every trial, unless it sweeps them."""
        fixed = self.spec.settings.recipe(self.base) | self.settings
        return ClusterSettings.checked(section(fixed, "cluster"))

    def _check(self) -> None:
        if not self.space and not self.variants and len(self.seeds) == 1:
            raise InputError("There is nothing to sweep. Give a space, variants or several seeds.")
        if "seed" in self.space or len(set(self.seeds)) < len(self.seeds):
            raise InputError("List the seeds under `seeds`, each once.")
        if self.sampled and self.budget == Budget():
            raise InputError(
                f"{min(self.sampled)} is sampled: give budget.trials or budget.minutes."
            )
        if (self.budget.trials or len(self.seeds)) < len(self.seeds):
            raise InputError(
                f"budget.trials counts runs, and the seeds alone need {len(self.seeds)}."
            )
        if self.ablation and (self.sampled or self.asha):
            raise InputError(
                "An ablation runs every cell of a grid to its end: no sampling, no asha."
            )
        if ranges := [k for k, a in self.space.items() if k.startswith("data.") and not a.listed]:
            raise InputError(
                f"{ranges[0]} needs a grid or a choice, so that trials can share data."
            )
        varied = {key for cell in self.cells() for key in self.changes(cell)} - set(self.settings)
        incomparable = (varied | set(self.space)) & set(self.spec.changes_epoch_validation)
        if self.asha and incomparable:
            raise InputError(
                f"{min(incomparable)} changes what an epoch is judged on. Turn asha off."
            )
        self._check_values()

    def _check_values(self) -> None:
        """Each value must be valid beside some of the others. A bad mix fails only its trial."""
        axes = {key: axis.examples for key, axis in self.space.items()}
        if self.variants:
            axes[VARIANT] = list(self.variants)
        base = self.spec.settings.recipe(self.base)
        self._require_one_valid(base, axes)
        for key, values in axes.items():
            for value in values:
                self._require_one_valid(base, axes | {key: [value]})

    def _require_one_valid(self, base: dict[str, Any], axes: dict[str, list[Any]]) -> None:
        errors = []
        for values in islice(_crossed(axes), COMBINATIONS_TRIED):
            try:
                for seed in (min(self.seeds), max(self.seeds)):
                    self.spec.settings.of(base | self.changes(values) | {"seed": seed})
            except InputError as error:
                errors.append(error)
            else:
                return
        raise errors[0]


def _override(tree: dict[str, Any], key: str, value: Any) -> None:
    """Apply one `key=value` of the command line to a sweep's file."""
    head, _, rest = key.partition(".")
    if head in ("budget", "asha") and rest:
        if not isinstance(tree.get(head), dict):
            tree[head] = {}
        tree[head][rest] = value
    elif head == "space":
        setting, _, kind = rest.rpartition(".")
        if _is_axis({kind: value}):  # As in space.model.layers.choice=[1,2].
            tree["space"][setting] = {kind: value}
        else:
            tree["space"][rest] = value
    elif key in Sweep.model_fields:
        tree[key] = value
    elif key == "seed":
        tree["seeds"] = [value]
    else:
        setting = key.removeprefix("settings.")
        tree["settings"][setting] = value
        tree["space"].pop(setting, None)


def _crossed(axes: Mapping[str, list[Any]]) -> Iterator[Values]:
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def _mapping(tree: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(part := tree.get(key) or {}, dict):
        raise InputError(f"`{key}` must hold `key: value` lines.")
    return part


def _is_axis(value: Any) -> bool:
    """Whether a value under `space` is an axis, and not a section of settings such as `train:`."""
    return not isinstance(value, dict) or any(_kind(key) in Axis.model_fields for key in value)


def _kind(spelling: object) -> str:
    return str(spelling).replace("-", "_").replace("logu", "log_u")


def _axes(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if _is_axis(value) or "." in f"{prefix}{name}":
            yield f"{prefix}{name}", value
        else:
            yield from _axes(value, f"{prefix}{name}.")


def _explain(error: ValidationError) -> str:
    problem = max(error.errors(), key=lambda problem: problem["type"] == "extra_forbidden")
    place = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        known = [name for kind in (Sweep, Axis, Asha, Budget) for name in kind.model_fields]
        return f"there is no key {place!r}.{did_you_mean(str(problem['loc'][-1]), known)}"
    return f"{place}: {problem['msg'].removeprefix('Value error, ')}."
