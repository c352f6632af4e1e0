"""The denoiser as torch's own Transformer: the reference for the tests and the benchmarks."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainers.diffutkg.model.denoiser import Denoiser, Layer


def plain_layer(layer: Layer) -> nn.TransformerEncoderLayer:
    """With the same weights, and dropout in the same places."""
    width, inner = layer.expand.in_features, layer.expand.out_features
    plain = nn.TransformerEncoderLayer(
        width, layer.heads, inner, dropout=0, activation="gelu", batch_first=True
    )
    attention, projections = plain.self_attn, (layer.query, layer.key, layer.value)
    attention.in_proj_weight.data = torch.cat([p.weight.data for p in projections])
    biases = [layer.query.bias.data, torch.randn(width), layer.value.bias.data]
    attention.in_proj_bias.data = torch.cat(biases)  # The keys' bias must make no difference.
    attention.out_proj.load_state_dict(layer.output.state_dict())
    plain.linear1, plain.linear2 = layer.expand, layer.contract
    plain.norm1, plain.norm2 = layer.attention_norm, layer.feed_forward_norm
    plain.dropout1 = plain.dropout2 = layer.dropout
    return plain


class PlainDenoiser(nn.Module):
    """Stands in for an `encoder` denoiser. It computes every token in every layer."""

    def __init__(self, denoiser: Denoiser) -> None:
        super().__init__()
        layers = [plain_layer(layer) for layer in denoiser.layers if isinstance(layer, Layer)]
        self.encoder = nn.TransformerEncoder(layers[0], len(layers))
        self.encoder.layers = nn.ModuleList(layers)

    def forward(self, target: Tensor, history: Tensor, present: Tensor) -> tuple[Tensor, None]:
        tokens = torch.cat([target[:, None], history], dim=1)
        padding = functional.pad(~present, (1, 0))
        return self.encoder(tokens, src_key_padding_mask=padding)[:, 0], None
