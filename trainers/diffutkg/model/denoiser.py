"""The conditional Transformer denoiser (Eq. 5), which computes only what the target needs."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainers.diffutkg.settings import ModelSettings

ROWS_AT_ONCE = 16
FUSED_HEAD_MULTIPLE = 8  # A GPU's fused attention takes no other head size, and `paper` has 50.


def attend(query: Tensor, key: Tensor, value: Tensor, present: Tensor, multiple: int) -> Tensor:
    """Attend over [rows, heads, length, size] tensors, with the size padded to a `multiple`."""
    size = query.shape[-1]
    mask = present[:, None, None]  # [rows, 1, 1, length]
    if size % multiple:
        padding = multiple - size % multiple
        query, key, value = (functional.pad(x, (0, padding)) for x in (query, key, value))
    mixed = functional.scaled_dot_product_attention(query, key, value, mask, scale=size**-0.5)
    return mixed[..., :size]


class Layer(nn.Module):
    """A post-norm Transformer encoder layer that can update all tokens, or the target alone."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)  # A bias would cancel in the softmax.
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.expand = nn.Linear(width, settings.feed_forward)
        self.contract = nn.Linear(settings.feed_forward, width)
        self.attention_norm = nn.LayerNorm(width)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(settings.dropout)

    def update_target(
        self, target: Tensor, history: Tensor, present: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the new [rows, width] target, and its [rows, heads, length] attention weights.

        With one query, q·(K h) = (Kᵀq)·h and Σ a (V h) = V (Σ a h). So the key and value matrices
        move onto the query's side, and no history token is ever multiplied by a matrix.
        """
        rows, width = target.shape
        query = self.query(target).view(rows, self.heads, -1) / math.sqrt(width / self.heads)
        key_matrices = self.key.weight.view(self.heads, -1, width)  # [heads, head size, width]
        folded_query = torch.einsum("bhd,hdw->bhw", query, key_matrices)  # [rows, heads, width]
        to_history = (folded_query @ history.mT).masked_fill(~present[:, None], -torch.inf)
        to_itself = (folded_query * target[:, None]).sum(2, keepdim=True)
        attention = torch.cat([to_itself, to_history], dim=2).softmax(2)

        mixed = attention[:, :, :1] * target[:, None] + attention[:, :, 1:] @ history
        value_matrices = self.value.weight.view(self.heads, -1, width)
        values = torch.einsum("bhw,hdw->bhd", mixed, value_matrices)  # [rows, heads, head size]
        updated = self._add_and_feed_forward(target, values.flatten(1) + self.value.bias)
        return updated, attention[:, :, 1:]

    def update_all(self, tokens: Tensor, present: Tensor) -> Tensor:
        """Return the new [rows, length, width] tokens."""
        query, key, value = (
            projection(tokens).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for projection in (self.query, self.key, self.value)
        )
        mixed = attend(query, key, value, present, 1 if tokens.is_cpu else FUSED_HEAD_MULTIPLE)
        return self._add_and_feed_forward(tokens, mixed.transpose(1, 2).flatten(2))

    def _add_and_feed_forward(self, tokens: Tensor, attended: Tensor) -> Tensor:
        tokens = self.attention_norm(tokens + self.dropout(self.output(attended)))
        change = self.contract(functional.gelu(self.expand(tokens)))
        return self.feed_forward_norm(tokens + self.dropout(change))


class Denoiser(nn.Module):
    """f_θ of Eq. 5. Its first `full_layers` update all tokens, and the rest the target alone."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(settings) for _ in range(settings.layers))
        # The last layer's history tokens are never read, so even `encoder` does not compute them.
        self.full_layers = settings.layers - 1 if settings.denoiser == "encoder" else 0
        self.attention_maps = (settings.layers - self.full_layers) * settings.heads

    def forward(self, target: Tensor, history: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """Return the denoised target, and its [rows, attention_maps, length] attention weights.

        `target` is [rows, width], `history` is [rows, length, width], and `present` is
        [rows, length]. A row's present tokens come first.
        """
        # Grouping reads the rows' lengths, which would stall a GPU and break a compiled graph.
        if self.full_layers and target.is_cpu and not torch.compiler.is_compiling():
            return self._grouped_by_length(target, history, present)
        return self._all_layers(target, history, present)

    def _grouped_by_length(
        self, target: Tensor, history: Tensor, present: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run rows of about one length together, which leaves little padding and fits the cache."""
        lengths, order = present.sum(1).sort(descending=True)
        groups = zip(
            lengths[::ROWS_AT_ONCE].tolist(),
            target.index_select(0, order).split(ROWS_AT_ONCE),
            history.index_select(0, order).split(ROWS_AT_ONCE),
            present.index_select(0, order).split(ROWS_AT_ONCE),
            strict=True,
        )
        targets, maps = [], []
        for longest, group_target, group_history, group_present in groups:
            denoised, attention = self._all_layers(
                group_target, group_history[:, :longest], group_present[:, :longest]
            )
            targets.append(denoised)
            maps.append(functional.pad(attention, (0, present.shape[1] - longest)))
        unsort = order.argsort()
        return torch.cat(targets).index_select(0, unsort), torch.cat(maps).index_select(0, unsort)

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
