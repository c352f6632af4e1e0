"""The optimizers that `train.optimizer` names. None of them makes the host wait for its device."""

from typing import Any

import torch
from torch import Tensor, nn

from data_service.tensors.padding import Padding
from data_service.tensors.ragged import take
from trainers.config.settings import TrainSettings


def make_optimizer(
    model: nn.Module, settings: TrainSettings, sparse: bool
) -> torch.optim.Optimizer:
    options: dict[str, Any] = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
    if settings.optimizer == "adagrad":
        return (RowAdagrad if sparse else torch.optim.Adagrad)(model.parameters(), **options)
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return kind(model.parameters(), fused=True, **options)


class RowAdagrad(torch.optim.Adagrad):
    """Adagrad without decay. Torch's own asks the device how many rows a sparse gradient has."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if (gradient := parameter.grad) is None:
                    continue
                sums, rate = self.state[parameter]["sum"], group["lr"]
                if gradient.is_sparse:
                    ids, rows = _distinct_rows(gradient)
                    sums.index_add_(0, ids, rows.square())
                    scales = take(sums, ids).sqrt_().add_(group["eps"])
                    parameter.index_add_(0, ids, rows.div_(scales).mul_(-rate))
                else:
                    scales = sums.addcmul_(gradient, gradient).sqrt().add_(group["eps"])
                    parameter.addcdiv_(gradient, scales, value=-rate)


def _distinct_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The ids of a sparse gradient with the sum of each one's rows. Padding has a row of zeros."""
    size, values = gradient.shape[0], gradient._values()
    ids, places = Padding.on(gradient.device).distinct(gradient._indices()[0], none=size)
    rows = values.new_zeros(len(ids), values.shape[1]).index_add_(0, places, values)
    return ids.clamp_(max=size - 1), rows
