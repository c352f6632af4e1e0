"""The conditional Transformer denoiser (Eq. 5), which computes only what the target needs."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainers.diffutkg.settings import ModelSettings

ROWS_AT_ONCE = 16
FUSED_HEAD_MULTIPLE = 8  # A GPU's fused attention takes no other head size, and `paper` has 50.


def attend(query: Tensor, key: Tensor, value: Tensor, present: Tensor, multiple: int) -> Tensor:
    """On [rows, heads, length, size] tensors, whose size is padded with zeros to a `multiple`."""
    size, mask = query.shape[-1], present[:, None, None]
    if padding := -size % multiple:
        query, key, value = (functional.pad(x, (0, padding)) for x in (query, key, value))
    mixed = functional.scaled_dot_product_attention(query, key, value, mask, scale=size**-0.5)
    return mixed[..., :size]


class Layer(nn.Module):
    """A post-norm Transformer encoder layer that can update all tokens, or the target alone."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, self.heads = settings.width, settings.heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)  # A bias would cancel in the softmax.
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.expand = nn.Linear(width, settings.feed_forward)
        self.contract = nn.Linear(settings.feed_forward, width)
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(settings.dropout)

    def update_target(
        self, target: Tensor, history: Tensor, present: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The new target [rows, width], and its attention to the history [rows, heads, length].

        With one query, q·(K h) = (Kᵀq)·h and Σ a (V h) = V (Σ a h). So the key and value matrices
        move onto the query's side, and no history token is ever multiplied by a matrix.
        """
        rows, width = target.shape
        query = self.query(target).view(rows, self.heads, -1) / math.sqrt(width / self.heads)
        probe = torch.einsum("bhd,hdw->bhw", query, self.key.weight.view(self.heads, -1, width))
        to_history = (probe @ history.mT).masked_fill(~present[:, None], -torch.inf)
        to_itself = (probe * target[:, None]).sum(2, keepdim=True)
        attention = torch.cat([to_itself, to_history], dim=2).softmax(2)
        mixed = attention[:, :, :1] * target[:, None] + attention[:, :, 1:] @ history
        values = torch.einsum("bhw,hdw->bhd", mixed, self.value.weight.view(self.heads, -1, width))
        return self._finish(target, values.flatten(1) + self.value.bias), attention[:, :, 1:]

    def update_all(self, tokens: Tensor, present: Tensor) -> Tensor:
        """The new [rows, length, width] tokens."""
        query, key, value = (
            projection(tokens).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for projection in (self.query, self.key, self.value)
        )
        mixed = attend(query, key, value, present, 1 if tokens.is_cpu else FUSED_HEAD_MULTIPLE)
        return self._finish(tokens, mixed.transpose(1, 2).flatten(2))

    def _finish(self, tokens: Tensor, attended: Tensor) -> Tensor:
        tokens = self.attention_norm(tokens + self.dropout(self.output(attended)))
        change = self.contract(functional.gelu(self.expand(tokens)))
        return self.feed_forward_norm(tokens + self.dropout(change))


class Denoiser(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(settings) for _ in range(settings.layers))
        # The last layer's history tokens are never read, so even `encoder` does not compute them.
        self.full_layers = settings.layers - 1 if settings.denoiser == "encoder" else 0
        self.attention_maps = (settings.layers - self.full_layers) * settings.heads

    def forward(self, target: Tensor, history: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted clean target, and [rows, attention_maps, length] weights on the history."""
        # What follows reads the rows' lengths, which would stall a GPU and break a compiled graph.
        if not self.full_layers or not target.is_cpu or torch.compiler.is_compiling():
            return self._all_layers(target, history, present)
        # Rows of about one length go together. That leaves little padding, and fits the cache.
        lengths, order = present.sum(1).sort(descending=True)
        targets, maps = [], []
        parts = (x.index_select(0, order).split(ROWS_AT_ONCE) for x in (target, history, present))
        longest = lengths[::ROWS_AT_ONCE].tolist()
        for length, own, past, there in zip(longest, *parts, strict=True):
            denoised, attention = self._all_layers(own, past[:, :length], there[:, :length])
            targets.append(denoised)
            maps.append(functional.pad(attention, (0, present.shape[1] - length)))
        back = order.argsort()
        return torch.cat(targets).index_select(0, back), torch.cat(maps).index_select(0, back)

    def _all_layers(
        self, target: Tensor, history: Tensor, present: Tensor
    ) -> tuple[Tensor, Tensor]:
        maps = []
        for depth, layer in enumerate(self.layers):
            assert isinstance(layer, Layer)
            if depth < self.full_layers:
                tokens = torch.cat([target[:, None], history], dim=1)
                tokens = layer.update_all(tokens, functional.pad(present, (1, 0), value=True))
                target, history = tokens[:, 0], tokens[:, 1:]
            else:
                target, attention = layer.update_target(target, history, present)
                maps.append(attention)
        return target, torch.cat(maps, dim=1)
