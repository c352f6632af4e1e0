"""Two modules over one set of weights: the engine's, and a plain one that validates.

ZeRO 3 hooks into every call of its module and needs all ranks to make the same calls, which they
do not when they rank. So validation has a module of its own, which only borrows the weights.
"""

import copy
from typing import Any

import torch
from torch import nn

from cluster.training.ranks import Tensors


def take_weights(model: nn.Module) -> nn.Module:
    """Return a copy of the module that has its weights and shares its buffers."""
    shared: dict[int, Any] = {id(buffer): buffer for buffer in model.buffers()}
    for parameter in model.parameters():
        shared[id(parameter)] = nn.Parameter(parameter.detach(), parameter.requires_grad)
    taker = copy.deepcopy(model, shared)
    drop_weights(model)
    return taker


def use_weights(model: nn.Module, weights: Tensors, device: torch.device) -> None:
    """Make the module's parameters these very tensors, if they are on its device."""
    for name, parameter in model.named_parameters():
        parameter.data = weights[name].to(device)
    for name, buffer in model.named_buffers():
        if name in weights:
            buffer.copy_(weights[name])


def drop_weights(model: nn.Module) -> None:
    for parameter in model.parameters():
        parameter.data = parameter.new_empty(0)
