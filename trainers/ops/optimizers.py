"""The optimizers that `train.optimizer` names. None of them makes the host wait for its device."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from data_service.tensors.padding import Padding
from data_service.tensors.ragged import take
from trainers.config.settings import TrainSettings


def make_optimizer(
    parameters: Iterable[Tensor], settings: TrainSettings, sparse: bool
) -> torch.optim.Optimizer:
    """Make the optimizer. `sparse` says whether any of the gradients may be sparse."""
    options: dict[str, Any] = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
    if settings.optimizer == "adagrad":
        adagrad = RowAdagrad if sparse else torch.optim.Adagrad
        return adagrad(parameters, **options)
    adam = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return adam(parameters, fused=True, **options)


class RowAdagrad(torch.optim.Adagrad):
    """Adagrad without decay, for sparse gradients.

    Torch's own makes the host wait, to ask the device how many distinct rows a gradient has.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            learning_rate, epsilon = group["lr"], group["eps"]
            for parameter in group["params"]:
                gradient = parameter.grad
                if gradient is None:
                    continue
                squared_sums = self.state[parameter]["sum"]
                if gradient.is_sparse:
                    ids, rows = _distinct_rows(gradient)
                    squared_sums.index_add_(0, ids, rows.square())
                    scales = take(squared_sums, ids).sqrt_().add_(epsilon)
                    parameter.index_add_(0, ids, rows.div_(scales).mul_(-learning_rate))
                else:
                    scales = squared_sums.addcmul_(gradient, gradient).sqrt().add_(epsilon)
                    parameter.addcdiv_(gradient, scales, value=-learning_rate)


def _distinct_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Return a sparse gradient's distinct ids, and each one's summed rows. Padding has zeros."""
    size = gradient.shape[0]
    values = gradient._values()
    ids, positions = Padding.on(gradient.device).distinct(gradient._indices()[0], none=size)
    rows = values.new_zeros(len(ids), values.shape[1]).index_add_(0, positions, values)
    return ids.clamp_(max=size - 1), rows
