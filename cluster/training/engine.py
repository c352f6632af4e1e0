"""A DeepSpeed engine around a plain module, with state that is the same under every ZeRO stage.

Weights and optimizer state go in and come out as plain tensors by parameter name: whole, or this
rank's rows of a partitioned table. So a checkpoint holds no pickle, and resumes on any workers.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector

from cluster.common.settings import ClusterSettings
from cluster.runtime import compat
from cluster.training.ranks import Ranks, Tensors

# The optimizers whose state the engine can save, and the names of their element-wise state.
MOMENTS = {
    torch.optim.Adam: ("exp_avg", "exp_avg_sq"),
    torch.optim.AdamW: ("exp_avg", "exp_avg_sq"),
    torch.optim.Adagrad: ("sum",),
}
# The bounds of ZeRO's communication buckets, in elements. DeepSpeed's own take 2 GB each.
MIN_BUCKET_SIZE = 1024
MAX_BUCKET_SIZE = 50_000_000
# Up to so many weights, sending every rank the whole gradient beats the many hops of an all-reduce.
FEW_WEIGHTS = 4096


class Engine:
    """The trainer of a model whose `forward` returns its named losses.

    Every rank must call every method. `accumulation` is the number of micro-batches in a step, and
    `clip` the largest norm of the gradient, or 0 for no limit. The gradient is that of the losses
    times `loss_scale`. `tables` names the parameters of which each rank holds its own rows.
    """

    def __init__(
        self,
        model: nn.Module,
        make_optimizer: Callable[[list[Tensor]], torch.optim.Optimizer],
        settings: ClusterSettings,
        ranks: Ranks,
        accumulation: int = 1,
        clip: float = 0.0,
        loss_scale: float = 1.0,
        tables: Sequence[str] = (),
    ) -> None:
        import deepspeed

        compat.disable_shared_memory_collective()
        self._model = model
        self._ranks = ranks
        # DeepSpeed averages over ranks and micro-batches, but the rows carry their own weights.
        self._loss_scale = loss_scale * ranks.count * accumulation
        # DeepSpeed would take the ranks' parts of a table for copies of each other.
        self._tables = {name: _make_buffer(model, name) for name in tables}
        self._table_optimizer = make_optimizer([*self._tables.values()]) if tables else None
        self._parameters = dict(model.named_parameters())
        if not self._parameters:  # DeepSpeed needs something to optimize.
            settings = settings.model_copy(update={"zero_stage": 0})
        optimizer = make_optimizer([*self._parameters.values()] or [nn.Parameter(torch.zeros(1))])
        self._zero_stage = settings.zero_stage
        self._moments = _moments_of(optimizer)
        config = _deepspeed_config(model, settings, ranks.device, accumulation, clip)
        if ranks.device.index is not None:
            # DeepSpeed takes this for the device's index. On a node with more than ten GPUs,
            # Ray's local rank can differ from that index.
            os.environ["LOCAL_RANK"] = str(ranks.device.index)
        self._engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
        has_few_weights = sum(weight.numel() for weight in model.parameters()) <= FEW_WEIGHTS
        if (ranks.count == 1 or has_few_weights) and not settings.zero_stage:
            compat.disable_gradient_exchange(self._engine)
            if ranks.count > 1 and self._parameters:
                optimizer.register_step_pre_hook(lambda *_: self._average_few_gradients())
        if clip and not settings.zero_stage:  # DeepSpeed's own clipping makes the host wait.
            optimizer.register_step_pre_hook(lambda *_: self._clip(clip))

    def step(self, micro_batches: Iterable[Any], learning_rate: float) -> Tensors:
        """Take one optimizer step on the sum of the losses over all ranks' micro-batches.

        Return this rank's part of each loss.
        """
        self._set_learning_rate(learning_rate)
        totals: Tensors = {}
        for inputs in micro_batches:
            losses = self._engine(inputs)
            self._engine.backward(sum(losses.values()) * self._loss_scale)
            self._engine.step()
            totals = {name: totals.get(name, 0) + loss.detach() for name, loss in losses.items()}
        self._update_tables(learning_rate)
        return totals

    def live_weights(self) -> Tensors:
        """Return the model's state dict without copying it. Under ZeRO 3 it is gathered."""
        from deepspeed.utils import safe_get_full_fp32_param

        state = dict(self._model.state_dict())
        if self._zero_stage == 3:
            for name, parameter in self._parameters.items():
                state[name] = safe_get_full_fp32_param(parameter).to(self._ranks.device)
        return state

    def weights(self) -> Tensors:
        """Return a copy of the model's state dict, on the CPU."""
        return {name: _copy_out(tensor) for name, tensor in self.live_weights().items()}

    def optimizer_state(self) -> Tensors:
        """Return the optimizers' moments on the CPU, each as `<parameter>/<moment>`.

        They are not copied if they are there already, so the next step may change them.
        """
        return {
            f"{name}/{moment}": self._get_moment(name, moment).detach().cpu()
            for name in (*self._parameters, *self._tables)
            for moment in self._moments
        }

    def restore_optimizer(self, state: Tensors, steps: int, micro_batches: Iterable[Any]) -> None:
        """Continue from an `optimizer_state` that was taken after `steps` updates.

        Optimizers create their state at their first step, so one is taken on `micro_batches`, at a
        learning rate of zero.
        """
        self.step(micro_batches, learning_rate=0.0)
        for name in (*self._parameters, *self._tables):
            for moment in self._moments:
                self._set_moment(name, moment, state[f"{name}/{moment}"].to(self._ranks.device))
        for parameter_state in self._torch_optimizer.state.values():
            if "step" in parameter_state:
                parameter_state["step"].fill_(steps)

    def close(self) -> None:
        """Free the engine's partitions and hooks. The model cannot be used afterwards."""
        self._engine.destroy()

    def _update_tables(self, learning_rate: float) -> None:
        if not (optimizer := self._table_optimizer):
            return
        optimizer.param_groups[0]["lr"] = learning_rate
        for table in self._tables.values():
            if table.grad is not None and self._ranks.count > 1:
                # The owner has the sum over the ranks, where DeepSpeed has their mean.
                values = table.grad._values() if table.grad.is_sparse else table.grad
                values.div_(self._ranks.count)
        optimizer.step()
        optimizer.zero_grad()

    def _get_moment(self, name: str, moment: str) -> Tensor:
        from deepspeed.utils import safe_get_full_optimizer_state

        if self._table_optimizer and name in self._tables:
            return self._table_optimizer.state[self._tables[name]][moment]
        if self._zero_stage == 0:
            return self._torch_optimizer.state[self._parameters[name]][moment]
        return safe_get_full_optimizer_state(self._parameters[name], moment)

    def _set_moment(self, name: str, moment: str, value: Tensor) -> None:
        from deepspeed.utils import safe_set_full_optimizer_state, safe_set_local_optimizer_state

        parameter = self._parameters.get(name)
        if parameter is None or self._zero_stage == 0:
            self._get_moment(name, moment).copy_(value)
        elif self._zero_stage < 3:
            safe_set_full_optimizer_state(parameter, value, moment)
        else:
            # At stage 3 the setter above fails when the ranks do not divide the parameter evenly.
            padding = -value.numel() % self._ranks.count  # Up to a multiple of the ranks.
            partitions = functional.pad(value.flatten(), (0, padding)).view(self._ranks.count, -1)
            safe_set_local_optimizer_state(parameter, partitions[self._ranks.rank], moment)

    def _average_few_gradients(self) -> None:
        gradients = [p.grad for p in self._parameters.values() if p.grad is not None]
        one_each, own = [1] * self._ranks.count, parameters_to_vector(gradients)
        means = self._ranks.all_to_all(own.expand(len(one_each), -1), one_each, one_each).mean(0)
        for gradient, mean in zip(
            gradients, means.split([g.numel() for g in gradients]), strict=True
        ):
            gradient.copy_(mean.view_as(gradient))

    def _clip(self, max_norm: float) -> None:
        nn.utils.clip_grad_norm_(self._model.parameters(), max_norm)

    @property
    def _torch_optimizer(self) -> torch.optim.Optimizer:
        return compat.torch_optimizer(self._engine)

    def _set_learning_rate(self, rate: float) -> None:
        for group in self._torch_optimizer.param_groups:
            group["lr"] = rate


def uses_bf16(settings: ClusterSettings, device: torch.device) -> bool:
    if settings.precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return settings.precision == "bf16"


def _make_buffer(model: nn.Module, name: str) -> Tensor:
    """Turn a parameter into a buffer that still gets a gradient, and return that."""
    path, _, attribute = name.rpartition(".")
    module, table = model.get_submodule(path), model.get_parameter(name).detach()
    delattr(module, attribute)
    module.register_buffer(attribute, table.requires_grad_())
    return table


def _moments_of(optimizer: torch.optim.Optimizer) -> tuple[str, ...]:
    return next(
        names for optimizer_type, names in MOMENTS.items() if isinstance(optimizer, optimizer_type)
    )


def _deepspeed_config(
    model: nn.Module,
    settings: ClusterSettings,
    device: torch.device,
    accumulation: int,
    clip: float,
) -> dict[str, Any]:
    size = sum(parameter.numel() for parameter in model.parameters())
    even_size = size + size % 2  # ZeRO 1 and 2 accept only an even bucket size.
    bucket_size = min(max(even_size, MIN_BUCKET_SIZE), MAX_BUCKET_SIZE)
    zero: dict[str, Any] = {
        "stage": settings.zero_stage,
        "reduce_bucket_size": bucket_size,
        "allgather_bucket_size": bucket_size,
        # Or ZeRO 3 replaces torch's `linear` in the whole process, for good, with one that breaks
        # compiled graphs. It would save little: the tables are what is large.
        "memory_efficient_linear": False,
    }
    if settings.offload:
        zero["offload_optimizer"] = {"device": "cpu"}
    return {
        "train_micro_batch_size_per_gpu": 1,  # Only for DeepSpeed's sample counter.
        "gradient_accumulation_steps": accumulation,
        "gradient_clipping": clip if settings.zero_stage else 0.0,  # At stage 0, `Engine` clips.
        # Autocast keeps the weights in fp32, so both precisions save the same state.
        "torch_autocast": {
            "enabled": uses_bf16(settings, device),
            "dtype": "bfloat16",
            "lower_precision_safe_modules": [],
        },
        "timers": {"throughput": {"enabled": False}},  # It waits for the device twice a step.
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,  # That one needs a compiler on every node.
        "zero_optimization": zero,
    }


def _copy_out(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
