"""A DeepSpeed engine around a plain module, with state that is the same under every ZeRO stage.

Weights and optimizer state go in and come out as whole tensors by parameter name. So a checkpoint
holds no pickle, and resumes exactly on any number of workers.
"""

import os
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cluster.common.settings import ClusterSettings
from cluster.runtime import compat
from cluster.training.ranks import Ranks, Tensors

# The element-wise state of the optimizers that the engine can save.
MOMENTS = {
    torch.optim.Adam: ("exp_avg", "exp_avg_sq"),
    torch.optim.AdamW: ("exp_avg", "exp_avg_sq"),
    torch.optim.Adagrad: ("sum",),
}


class Engine:
    """Trains `model`, whose `forward` returns its named losses. Every rank calls every method."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        settings: ClusterSettings,
        ranks: Ranks,
        accumulation: int = 1,
        clip: float = 0.0,
    ) -> None:
        import deepspeed

        compat.disable_shared_memory_collective()
        self._model, self._ranks, self._zero_stage = model, ranks, settings.zero_stage
        self._moments = next(own for kind, own in MOMENTS.items() if isinstance(optimizer, kind))
        self._accumulation = accumulation
        size = sum(parameter.numel() for parameter in model.parameters())
        # DeepSpeed's own buckets take 2 GB each. ZeRO 1 and 2 accept only an even size.
        bucket = min(max(size + size % 2, 1024), 50_000_000)
        config = {
            "train_micro_batch_size_per_gpu": 1,  # Only for DeepSpeed's sample counter.
            "gradient_accumulation_steps": accumulation,
            "gradient_clipping": clip if settings.zero_stage else 0.0,
            # Autocast keeps the weights in fp32, so both precisions save the same state.
            "torch_autocast": {
                "enabled": uses_bf16(settings, ranks.device),
                "dtype": "bfloat16",
                "lower_precision_safe_modules": [],
            },
            "timers": {"throughput": {"enabled": False}},  # It waits for the device twice a step.
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,  # That one needs a compiler on every node.
            "zero_optimization": {
                "stage": settings.zero_stage,
                "reduce_bucket_size": bucket,
                "allgather_bucket_size": bucket,
                # Or ZeRO 3 replaces torch's `linear` in the whole process, for good, with one that
                # breaks compiled graphs. It would save little: the tables are what is large.
                "memory_efficient_linear": False,
                **({"offload_optimizer": {"device": "cpu"}} if settings.offload else {}),
            },
        }
        if ranks.device.index is not None:
            # DeepSpeed takes this for the device. Ray numbers a node's eleventh GPU otherwise.
            os.environ["LOCAL_RANK"] = str(ranks.device.index)
        self._engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
        if not settings.zero_stage:
            # DeepSpeed's own exchange of sparse gradients, and its clipping, make the host wait.
            compat.disable_gradient_exchange(self._engine)
            if ranks.count > 1:
                optimizer.register_step_pre_hook(lambda *_: self._average_gradients())
            if clip:
                optimizer.register_step_pre_hook(lambda *_: self._clip(clip))

    def step(self, micro_batches: Iterable[Any], learning_rate: float) -> Tensors:
        """One update from the sum of the losses over all ranks' micro-batches.

        Returns this rank's part of each loss.
        """
        self._set_learning_rate(learning_rate)
        totals: Tensors = {}
        for inputs in micro_batches:
            losses = self._engine(inputs)
            # DeepSpeed averages over ranks and micro-batches; the rows carry their own weights.
            self._engine.backward(sum(losses.values()) * self._ranks.count * self._accumulation)
            self._engine.step()
            totals = {name: totals.get(name, 0) + loss.detach() for name, loss in losses.items()}
        return totals

    def weights(self) -> Tensors:
        """A copy of the model's whole state dict, on the CPU."""
        from deepspeed.utils import safe_get_full_fp32_param

        state = dict(self._model.state_dict())
        if self._zero_stage == 3:
            state |= {name: safe_get_full_fp32_param(p) for name, p in self._parameters()}
        return {name: _copy_out(tensor) for name, tensor in state.items()}

    def optimizer_state(self) -> Tensors:
        from deepspeed.utils import safe_get_full_optimizer_state

        return {
            f"{name}/{moment}": _copy_out(
                safe_get_full_optimizer_state(parameter, moment)
                if self._zero_stage
                else self._torch_optimizer.state[parameter][moment]
            )
            for name, parameter in self._parameters()
            for moment in self._moments
        }

    def restore_optimizer(self, state: Tensors, steps: int, micro_batches: Iterable[Any]) -> None:
        """Continue from an `optimizer_state` that was taken after `steps` updates.

        Optimizers create their state at their first step, so one is taken on `micro_batches`, at a
        learning rate of zero.
        """
        from deepspeed.utils import safe_set_full_optimizer_state, safe_set_local_optimizer_state

        self.step(micro_batches, learning_rate=0.0)
        for name, parameter in self._parameters():
            for moment in self._moments:
                value = state[f"{name}/{moment}"].to(self._ranks.device)
                if self._zero_stage == 0:
                    self._torch_optimizer.state[parameter][moment].copy_(value)
                elif self._zero_stage < 3:
                    safe_set_full_optimizer_state(parameter, value, moment)
                else:  # The setter above fails when the ranks do not divide the parameter evenly.
                    padded = functional.pad(
                        value.flatten(), (0, -value.numel() % self._ranks.count)
                    )
                    part = padded.view(self._ranks.count, -1)[self._ranks.rank]
                    safe_set_local_optimizer_state(parameter, part, moment)
        for slot in self._torch_optimizer.state.values():
            if "step" in slot:
                slot["step"].fill_(steps)

    def close(self) -> None:
        """Free the engine's partitions and hooks. The model cannot be used afterwards."""
        self._engine.destroy()

    def _average_gradients(self) -> None:
        """Over the ranks: dense ones by an all-reduce, sparse ones by gathering their rows."""
        dense, sparse = [], {}
        for parameter in self._model.parameters():
            if (gradient := parameter.grad) is not None and gradient.is_sparse:
                sparse[parameter] = gradient
            elif gradient is not None:
                dense.append(gradient)
        compat.average_dense_gradients(self._engine, dense)
        if not sparse:
            return
        # Ranks may have touched different numbers of rows. This is the step's one wait.
        sizes = self._ranks.to_device([gradient._nnz() for gradient in sparse.values()])
        for (parameter, gradient), size in zip(
            sparse.items(), self._ranks.all_reduce_max(sizes).tolist(), strict=True
        ):
            missing = size - gradient._nnz()  # Row 0 gets so many gradients of zero.
            ids = self._ranks.all_gather(functional.pad(gradient._indices()[0], (0, missing)))
            rows = self._ranks.all_gather(functional.pad(gradient._values(), (0, 0, 0, missing)))
            parameter.grad = torch.sparse_coo_tensor(
                ids[None], rows.div_(self._ranks.count), parameter.shape, check_invariants=False
            )

    def _clip(self, most: float) -> None:
        nn.utils.clip_grad_norm_(self._model.parameters(), most)

    def _parameters(self) -> list[tuple[str, nn.Parameter]]:
        return list(self._model.named_parameters())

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


def _copy_out(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
