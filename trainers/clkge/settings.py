"""CLKGE's settings. Their values, with comments, are in configs/clkge/."""

from typing import ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from cluster.common.settings import Settings
from trainers.config.settings import RunSettings

SCORERS = ("complex", "transe", "rotate")


class ModelSettings(Settings):
    scorer: str
    width: int = Field(gt=0, multiple_of=2)
    initial_scale: PositiveFloat
    margin: NonNegativeFloat
    self_bias: bool

    @field_validator("scorer")
    @classmethod
    def _names_a_scorer(cls, name: str) -> str:
        module, _, attribute = name.partition(":")
        is_import_path = all(part.isidentifier() for part in (*module.split("."), attribute))
        if name not in SCORERS and not is_import_path:
            raise ValueError(f"give one of {', '.join(SCORERS)}, or module:Class")
        return name


class LossSettings(Settings):
    kind: Literal["softmax", "logistic"]
    weight: PositiveFloat
    negatives: PositiveInt
    sampling: Literal["uniform", "bernoulli"]
    n3: NonNegativeFloat
    unlearn: bool
    negatives_weight: PositiveFloat = 1


class TransferSettings(Settings):
    old: bool
    new: bool
    network: bool
    width: NonNegativeInt = 0


class RetentionSettings(Settings):
    entities: NonNegativeFloat
    relations: NonNegativeFloat
    energy: NonNegativeFloat
    relation_share: NonNegativeFloat = 1
    drift: bool = False
    tilt: NonNegativeFloat = 0.1
    langevin_steps: NonNegativeInt
    langevin_step_size: PositiveFloat
    rebalance: bool
    old_rivals: float = Field(gt=0, le=1)


class MemorySettings(Settings):
    weights: bool
    optimizer: bool
    replay: NonNegativeInt | Literal["all"]
    train_later: bool


class EvaluationSettings(Settings):
    valid_facts: PositiveInt


class CLKGESettings(RunSettings):
    learner: ClassVar[str] = "clkge"
    earlier_defaults: ClassVar[tuple[str, ...]] = ("release_0_2/default",)

    model: ModelSettings
    loss: LossSettings
    transfer: TransferSettings
    retention: RetentionSettings
    memory: MemorySettings
    evaluation: EvaluationSettings

    @model_validator(mode="after")
    def _only_adagrad_is_carried(self) -> Self:
        if self.carries_optimizer and self.train.optimizer != "adagrad":
            raise ValueError("memory.optimizer=true needs train.optimizer=adagrad")
        return self

    @property
    def carries_optimizer(self) -> bool:
        return self.memory.weights and self.memory.optimizer
