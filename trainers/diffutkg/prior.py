"""What the history says about each candidate, beside the denoiser: learned, or as in Eq. 12."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from data_service.history import Past
from trainers.diffutkg.context import (
    COUNT_FEATURES,
    PARTNER_FEATURES,
    SPREADS,
    SUMMARY_FEATURES,
    Context,
)

ACTIVITY_WIDTH = 8


class LearnedPrior(nn.Module):
    """Terms added to the logits and trained with them. Each is gated by the query."""

    def __init__(self, model_width: int, width: int, relations: int, attention_maps: int) -> None:
        super().__init__()
        self.gate_widths = [width, width, ACTIVITY_WIDTH, SPREADS]
        self.gates = nn.Sequential(
            nn.Linear(model_width + SUMMARY_FEATURES, 2 * width),
            nn.SiLU(),
            nn.Linear(2 * width, sum(self.gate_widths)),
        )
        self.read_pair = nn.Linear(PARTNER_FEATURES + attention_maps, width)
        self.last_relation = nn.Embedding(relations, width)
        nn.init.normal_(self.last_relation.weight, std=0.1)
        self.pair_layer = nn.Linear(width, width)
        self.read_activity = nn.Sequential(
            nn.Linear(COUNT_FEATURES, 32),
            nn.SiLU(),
            nn.Linear(32, ACTIVITY_WIDTH, bias=False),  # A bias would cancel in the softmax.
        )

    def forward(
        self, logits: Tensor, denoised: Tensor, attention: Tensor, context: Context
    ) -> Tensor:
        """`logits` [rows, entities] with the prior added."""
        evidence = context.evidence
        assert evidence is not None
        gates = self.gates(torch.cat([denoised, context.summary], dim=1))
        shift, pair_gate, activity_gate, spread_gate = gates.split(self.gate_widths, dim=1)

        pairs = len(evidence.query)
        attended = attention.new_zeros(pairs + 1, attention.shape[1])  # The last row is for "none".
        attended = attended.index_add(0, evidence.slots.flatten(), attention.mT.flatten(0, 1))
        hidden = self.read_pair(torch.cat([evidence.features, attended[:pairs]], dim=1))
        hidden = hidden + self.last_relation(evidence.last_relation)
        hidden = functional.silu(hidden + shift.index_select(0, evidence.query))
        hidden = functional.silu(self.pair_layer(hidden))
        bonus = (hidden * pair_gate.index_select(0, evidence.query)).sum(1)

        logits = torch.addmm(logits, activity_gate, self.read_activity(evidence.activity).T).float()
        logits = logits + _GatedSum.apply(spread_gate.float(), *evidence.spreads).T
        return logits.index_put_((evidence.query, evidence.partner), bonus.float(), accumulate=True)


class _GatedSum(torch.autograd.Function):
    """Σ gates[:, c] * spreads[c], without the [entities, rows] temporaries that autograd makes."""

    @staticmethod
    def forward(ctx: Any, gates: Tensor, *spreads: Tensor) -> Tensor:
        ctx.spreads = spreads
        total = torch.zeros_like(spreads[0])
        for gate, spread in zip(gates.T.contiguous(), spreads, strict=True):
            total.addcmul_(spread, gate)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradient = gradient.contiguous()
        product = torch.empty_like(gradient)
        gates = [torch.mul(gradient, spread, out=product).sum(0) for spread in ctx.spreads]
        return torch.stack(gates, dim=1), *[None] * len(gates)


def refine(logits: Tensor, answers: Past, confidence: Tensor, strength: float) -> Tensor:
    """Eq. 12: seen answers gain λ·softmax(their counts) and unseen ones lose λ, by `confidence`."""
    counts = torch.full_like(logits, -torch.inf)
    counts[answers.query, answers.entity] = answers.counts.count.to(logits.dtype)
    change = torch.where(counts > 0, counts.softmax(1), -1)
    return logits + strength * confidence[:, None] * change
