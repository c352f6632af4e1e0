"""The base of all settings classes, and the settings that place a run on a cluster."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from cluster.common.errors import InputError


class Settings(BaseModel):
    """An immutable group of typed settings, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def checked(cls, options: Mapping[str, Any]) -> Self:
        """Build the settings from a command's options. An error names the option by its flag."""
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            problem = error.errors()[0]
            flag = f"--{problem['loc'][0]}".replace("_", "-")
            cause = problem["msg"].removeprefix("Value error, ")
            raise InputError(f"{flag} {problem['input']}: {cause}.") from None


class ClusterSettings(Settings):
    """The `cluster.*` settings: where a run trains, and how it deals with failures."""

    workers: NonNegativeInt | Literal["auto"] = "auto"
    """`auto` is one for each GPU or, on CPUs, one for each node. 0 is this process, without Ray."""
    cpus: PositiveInt | Literal["auto"] = "auto"
    """The CPUs of each worker. `auto` divides all cores between CPU workers; see sizing.py."""
    gpu_share: float = Field(default=1, gt=0, le=1)
    """The fraction of a GPU that a run with one worker takes: 0.25 lets four runs share one."""
    device: Literal["auto", "gpu", "cpu"] = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` is bf16 on GPUs that have it, and otherwise fp32."""
    zero_stage: int = Field(default=0, ge=0, le=3)
    offload: bool = False
    """Keep the optimizer's state, and take its steps, on the host instead of the GPU."""
    compile: bool | Literal["auto"] = "auto"
    """Compile the step, with CUDA graphs on a GPU. See cluster/training/compiling.py for `auto`."""
    wait_seconds: NonNegativeFloat = 600
    """How long to wait for a busy or autoscaling cluster to make room."""
    retries: NonNegativeInt = 2
    """How often lost workers are restarted from the last checkpoint."""
    stall_seconds: float = Field(default=180, ge=10)
    """A run fails if a worker is silent for this long, or if no worker makes progress."""

    @model_validator(mode="after")
    def _offload_has_partitions(self) -> Self:
        if self.offload and not self.zero_stage:
            raise ValueError("cluster.offload needs a cluster.zero_stage of 1, 2 or 3")
        return self
