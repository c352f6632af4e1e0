"""DiffuTKG's settings. Their values, with comments, are in configs/diffutkg/."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from cluster.common.settings import Settings
from data_service.core.graph import FactSource
from trainers.config.settings import RunSettings, TrainSettings
from trainers.diffutkg.half_lives import half_lives_of

Probability = Annotated[float, Field(ge=0, lt=1)]


class ForecastTrainSettings(TrainSettings):
    fewest_steps: PositiveInt = 48
    recent_last: bool = False
    joined_batches: PositiveInt = 1

    def scale_on(self, workers: int) -> int:
        return workers if self.joined_batches == 1 else 1  # Whoever joins batches has chosen.


class ModelSettings(Settings):
    denoiser: Literal["target_only", "encoder"]
    width: PositiveInt
    layers: PositiveInt
    heads: PositiveInt
    feed_forward: PositiveInt
    history_length: PositiveInt
    dropout: Probability
    entity_dropout: Probability
    subject: bool
    name_words: bool
    relations: bool
    intervals: bool
    diffusion: bool = True
    embedding_rate: float = Field(default=1, gt=0, le=1)
    members: int = Field(default=1, ge=1, le=16)

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"model.heads={self.heads} must divide model.width={self.width}")
        return self


class PriorSettings(Settings):
    learned: bool
    width: PositiveInt
    partners: PositiveInt
    recent_events: PositiveInt
    half_lives: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | Literal["auto"]
    meetings: NonNegativeInt = 0
    prospects: NonNegativeInt = 0
    profiles: bool = False
    short_term: bool = False
    rivals: bool = False
    direct: bool = False
    path_events: NonNegativeInt = 0


class DiffusionSettings(Settings):
    schedule: Literal["released", "equation_3"]
    steps: int = Field(ge=2, le=10_000)
    scale: float = Field(gt=0, le=50)
    """δ. Above 50, the variance of the last step would pass 1."""


class LossSettings(Settings):
    reconstruction: Literal["cross_entropy", "mse"]
    uncertainty: NonNegativeFloat
    temperature: PositiveFloat
    negatives: NonNegativeInt = 0


class InferenceSettings(Settings):
    steps: PositiveInt
    refinement: NonNegativeFloat
    noise: NonNegativeFloat = 1
    embedding_weight: NonNegativeFloat = 1
    samples: int = Field(default=1, ge=1, le=1000)
    confidence: bool = True


class UpdateSettings(Settings):
    """Explained in configs/diffutkg/default.yaml. Models from before `update` get these too."""

    epochs: PositiveInt = 1
    batch_size: PositiveInt = 512
    learning_rate: PositiveFloat = 2e-4
    transfer: NonNegativeFloat = 0.5
    retention: NonNegativeFloat = 0.05

    def as_training(self, train: TrainSettings) -> TrainSettings:
        own = self.model_dump(include={"epochs", "batch_size", "learning_rate"})
        fixed = {"schedule": "constant", "weight_decay": 0, "batch_scale": 1}
        return train.model_copy(update=own | fixed)


class OutlookSettings(Settings):
    """Explained in configs/diffutkg/default.yaml. An update gives these to an earlier model."""

    enabled: bool = True
    window: int = Field(default=7, ge=1, le=1000)
    epochs: PositiveInt = 4


class DiffuTKGSettings(RunSettings):
    learner: ClassVar[str] = "diffutkg"
    earlier_defaults: ClassVar[tuple[str, ...]] = ("wide", "release_0_2/default")
    always_named: ClassVar[tuple[str, ...]] = (
        *RunSettings.always_named,
        *("update.epochs", "update.batch_size", "update.learning_rate"),
        *("update.transfer", "update.retention"),
    )

    train: ForecastTrainSettings
    model: ModelSettings
    prior: PriorSettings
    diffusion: DiffusionSettings
    loss: LossSettings
    inference: InferenceSettings
    update: UpdateSettings = UpdateSettings()
    outlook: OutlookSettings = OutlookSettings()

    @classmethod
    def without_added_defaults(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """The outlook does not change the forecaster, so it names no run and no sweep."""
        kept = super().without_added_defaults(values)
        return {key: value for key, value in kept.items() if not key.startswith("outlook.")}

    def for_data(self, data: FactSource) -> Self:
        if self.prior.half_lives != "auto":
            return self
        return self.of(self.flat() | {"prior.half_lives": half_lives_of(data)})

    @model_validator(mode="after")
    def _chain_fits_schedule(self) -> Self:
        if self.inference.steps > self.diffusion.steps:
            raise ValueError(
                f"inference.steps={self.inference.steps} is more than the "
                f"diffusion.steps={self.diffusion.steps} that there are"
            )
        return self
