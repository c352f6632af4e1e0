"""The typed settings that every learner has."""

import math
from collections.abc import Iterator, Mapping
from importlib.resources.abc import Traversable
from typing import Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from cluster.common.errors import InputError, did_you_mean
from cluster.common.settings import ClusterSettings, Settings
from data_service.core.graph import FactSource
from data_service.store.views import ViewSettings
from trainers.config.recipes import (
    Overrides,
    flatten,
    nest,
    parse_overrides,
    read_recipe,
    shipped_recipes,
)

SCHEDULE = ("train.epochs", "train.patience")
"""A run may raise these when it resumes."""
PLACEMENT = (
    *("cluster.workers", "cluster.device", "cluster.zero_stage", "cluster.wait_seconds"),
    *("cluster.retries", "train.accumulation", "train.checkpoint_seconds"),
    *("cluster.cpus", "cluster.gpu_share", "cluster.stall_seconds", "cluster.offload"),
    "cluster.compile",
)
"""These decide where and how steps are computed, not what they compute. A run may change them."""
BATCH_SCALE = "train.batch_scale"
MOST_RATE_GROWTH = 3  # No higher rates have been tried, and too high a rate diverges.
WARM_UP_SHARE = 0.1  # Of `one_cycle`.
FALLING_SHARE = 0.6  # Of `hold_then_fall`.


class TrainSettings(Settings):
    epochs: PositiveInt
    patience: PositiveInt
    """Stop after this many epochs in a row that do not improve on the best validation MRR."""
    batch_size: PositiveInt
    """Workers and micro-batches divide each batch, or take whole ones if a step has several."""
    batch_scale: PositiveInt | Literal["auto"] = 1
    """A step joins up to this many batches. `auto` becomes the number of the first workers."""
    fewest_steps: PositiveInt = 16
    """`batch_scale` leaves an epoch at least this many steps."""
    accumulation: PositiveInt = 1
    clip: NonNegativeFloat
    """The largest gradient norm; 0 for no clipping."""
    optimizer: Literal["adam", "adamw", "adagrad"]
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    schedule: Literal["constant", "one_cycle", "hold_then_fall"]
    checkpoint_seconds: NonNegativeFloat = 300
    """Between checkpoints within an epoch. Every epoch ends with one."""

    def scale_on(self, workers: int) -> int:
        """What `batch_scale=auto` becomes in a run that starts on so many workers."""
        return workers

    def scale_for(self, steps_per_epoch: int) -> int:
        """The scale of a stage whose epochs would otherwise have so many steps.

        It divides `batch_scale`, so that equally many workers share each batch.
        """
        most = 1 if self.batch_scale == "auto" else self.batch_scale
        limit = min(most, steps_per_epoch // self.fewest_steps)
        return max((scale for scale in range(1, limit + 1) if most % scale == 0), default=1)

    def scaled(self, scale: int) -> Self:
        """The settings with which fewer, larger steps learn as much. See docs/cluster.md."""
        if self.optimizer == "adagrad":  # It gets the batches' summed gradient instead.
            summed = {"clip": self.clip * scale, "weight_decay": self.weight_decay * scale}
            return self.model_copy(update=summed)
        root = min(math.sqrt(scale), MOST_RATE_GROWTH)
        rates = {"learning_rate": self.learning_rate * root}
        if self.optimizer == "adamw":  # An epoch then shrinks the weights as much as before.
            rates["weight_decay"] = self.weight_decay * root
        return self.model_copy(update=rates)

    def rate_at(self, progress: float) -> float:
        """The learning rate when the share `progress` of all steps is done."""
        if self.schedule == "constant":
            return self.learning_rate
        if self.schedule == "hold_then_fall":
            return self.learning_rate * min(1, (1 - progress) / FALLING_SHARE)
        if progress < WARM_UP_SHARE:
            return self.learning_rate * progress / WARM_UP_SHARE
        angle = math.pi * (progress - WARM_UP_SHARE) / (1 - WARM_UP_SHARE)
        return self.learning_rate * (1 + math.cos(angle)) / 2


class RunSettings(Settings):
    """The base of each learner's settings.

    Stored runs lack the keys of later releases. So a new key needs a default in its class, and
    that default must be what earlier releases did. Nothing else has to be registered.
    """

    learner: ClassVar[str]
    """The name that run folders and models record."""
    earlier_defaults: ClassVar[tuple[str, ...]] = ()
    """The recipes that were `default` in earlier releases, oldest first."""
    always_named: ClassVar[tuple[str, ...]] = (
        *("seed", "cluster.precision", "data.since", "data.until", "data.min_count"),
        *("data.valid_from", "data.test_from", "data.period", "data.held_out"),
    )
    """Keys whose defaults are part of the names of released folders. Never add to them."""
    before_added: ClassVar[dict[str, Any]]
    """Every other key that has a default, with that default. It is derived from the fields."""

    seed: int = Field(default=0, ge=0, lt=2**32)
    train: TrainSettings
    data: ViewSettings = ViewSettings()
    cluster: ClusterSettings = ClusterSettings()

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        cls.before_added = {
            key: to_jsonable_python(field.get_default(call_default_factory=True))
            for key, field in _fields(cls)
            if not field.is_required() and key not in (*cls.always_named, *PLACEMENT)
        }

    @classmethod
    def recipes(cls) -> Traversable:
        """The folder that holds `default.yaml` and the learner's other recipes."""
        return shipped_recipes(cls.learner)

    @classmethod
    def load(cls, config: str = "default", overrides: Overrides = ()) -> Self:
        """The default recipe, changed by the named recipe or file, and then by `overrides`."""
        return cls.of(cls.recipe(config) | parse_overrides(overrides))

    @classmethod
    def recipe(cls, config: str) -> dict[str, Any]:
        """The default recipe, changed by `config`: by dotted key, and not yet checked."""
        default, own = (flatten(read_recipe(cls.recipes(), name)) for name in ("default", config))
        # A run's config.yaml and a sweep's best.yaml are complete. What such a file lacks did not
        # exist when it was written, and must stay off.
        lacking = default.keys() - own.keys()
        if all(key in cls.before_added or key.startswith("update.") for key in lacking):
            default = {key: value for key, value in default.items() if key in own}
        return default | own

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Checked settings from values by dotted key."""
        known = [key for key, _ in _fields(cls)]
        for key in values:
            if key not in known:
                by_ending = [name for name in known if name.endswith(f".{key}")]
                hint = did_you_mean(by_ending[0] if by_ending else key, known)
                raise InputError(f"There is no setting {key!r}.{hint}")
        try:
            return cls.model_validate(nest(values))
        except ValidationError as error:
            raise InputError(_explain(error, known)) from None

    @classmethod
    def without_added_defaults(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Drop the keys that are at their `before_added` value, so that they change no name.

        So does `batch_scale=auto`, which stands for whatever the run has pinned.
        """
        defaults = cls.before_added
        values = {k: v for k, v in values.items() if (k, v) != (BATCH_SCALE, "auto")}
        return {k: v for k, v in values.items() if k not in defaults or v != defaults[k]}

    @property
    def schedule(self) -> dict[str, int]:
        return {key: self.flat()[key] for key in SCHEDULE}

    @property
    def carries_optimizer(self) -> bool:
        """Whether a stage starts from the optimizer state that the one before it ended with."""
        return False

    @property
    def sparse(self) -> bool:
        """Whether a step updates only the rows that it uses, through sparse gradients.

        The tables are then divided between the ranks by row, and ZeRO has only the other weights.
        """
        train = self.train
        needs_whole_tables = self.cluster.offload or train.clip or train.weight_decay
        return train.optimizer == "adagrad" and not needs_whole_tables

    def for_data(self, data: FactSource) -> Self:
        """These settings, with any that follow from the data filled in. A run records those."""
        return self

    def with_batch_scale(self, scale: int | str) -> Self:
        return self.of(self.flat() | {BATCH_SCALE: scale})

    def flat(self) -> dict[str, Any]:
        return flatten(self.model_dump(mode="json"))


def _fields(settings: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting with its dotted key."""
    for name, field in settings.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _fields(field.annotation, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", field


def _explain(error: ValidationError, known: list[str]) -> str:
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    cause = problem["msg"].removeprefix("Value error, ")
    key = next((key for key in known if f"{place}.".startswith(f"{key}.")), None)
    return f"{key}={problem['input']!r}: {cause}." if key else f"{cause}."
