"""What the history says about each candidate, beside the denoiser: learned, or as in Eq. 12."""

import torch
from torch import Tensor, nn

from data_service.history.index import PairCounts
from trainers.diffutkg.features.context import (
    COUNT_FEATURES,
    PAIR_FEATURES,
    SUMMARY_FEATURES,
    PriorInputs,
    QueryContext,
)
from trainers.diffutkg.features.pair_history import Rules
from trainers.diffutkg.features.propagation import SHORT_TERM_SPREADS, SPREADS
from trainers.diffutkg.features.sparse import sum_of_rows
from trainers.diffutkg.model.readout import read_out
from trainers.diffutkg.settings import PriorSettings

ACTIVITY_EMBEDDING_WIDTH, ACTIVITY_WIDTH = 32, 8
TYPICAL_SHORTLIST = 16


class LearnedPrior(nn.Module):
    """Terms added to the logits and trained with them. Each is gated by the query."""

    def __init__(
        self, settings: PriorSettings, model_width: int, relations: int, attention_maps: int
    ) -> None:
        super().__init__()
        width, spreads = settings.width, SPREADS + SHORT_TERM_SPREADS * settings.short_term
        activity = ACTIVITY_EMBEDDING_WIDTH if settings.profiles else ACTIVITY_WIDTH
        self.gate_widths = [width, width, activity, spreads, width if settings.meetings else 0]
        self.gates = nn.Sequential(
            nn.Linear(model_width + SUMMARY_FEATURES, 2 * width),
            nn.SiLU(),
            nn.Linear(2 * width, sum(self.gate_widths)),
        )
        self.read_pair = nn.Linear(PAIR_FEATURES + spreads + attention_maps, width)
        self.last_relation = nn.Embedding(relations, width)
        nn.init.normal_(self.last_relation.weight, std=0.1)
        self.pair_layer = nn.Linear(width, width)
        self.read_activity = nn.Sequential(
            nn.Linear(COUNT_FEATURES, ACTIVITY_EMBEDDING_WIDTH),
            nn.SiLU(),
            nn.Linear(
                ACTIVITY_EMBEDDING_WIDTH, activity, bias=False
            ),  # A bias would cancel in the softmax.
        )
        self.rules = Rules(relations, width) if settings.meetings else None
        self.read_rivals = nn.Linear(width, width, bias=False) if settings.rivals else None
        self.read_profile = None
        if settings.profiles:
            self.read_profile = nn.Parameter(
                0.03 * torch.randn(relations, ACTIVITY_EMBEDDING_WIDTH)
            )
            self.read_standing = nn.Linear(ACTIVITY_EMBEDDING_WIDTH, width, bias=False)

    def activity_embedding(self, evidence: PriorInputs) -> Tensor:
        """[candidates, STANDING_WIDTH]: how active each one is, and in which relations."""
        hidden = self.read_activity[0](evidence.activity)
        if self.read_profile is not None and evidence.profiles:
            hidden = hidden + (evidence.profiles @ self.read_profile)[:-1]
        return self.read_activity[1](hidden)

    def forward(
        self,
        table: Tensor,
        queries: Tensor,
        denoised: Tensor,
        attention: Tensor,
        activity_embedding: Tensor,
        context: QueryContext,
    ) -> Tensor:
        """[candidates, rows]: the logits `table @ queries.T`, with the prior added."""
        evidence = context.evidence
        assert evidence is not None
        gates = self.gates(torch.cat([denoised, context.summary], dim=1))
        shift, pair_gate, activity_gate, spread_gate, rule_gate = gates.split(self.gate_widths, 1)

        hidden = self._read_shortlist(evidence, attention, activity_embedding, shift)
        if self.rules:
            hidden = self.rules(evidence.meetings, context.relations, rule_gate).add_(hidden)
        # What a candidate is worth depends on what else is on offer.
        layer, shares = self.pair_layer, evidence.is_listed / TYPICAL_SHORTLIST
        rivals = self.read_rivals.weight if self.read_rivals else torch.zeros_like(layer.weight)
        bonus = read_out(hidden, shares, rivals, layer.weight, layer.bias, pair_gate)

        # One product gives Eq. 6 and the term of each candidate's standing.
        table = torch.cat([table, self.read_activity[2](activity_embedding)], dim=1)
        logits = (table @ torch.cat([queries, activity_gate], dim=1).T).float()
        logits = evidence.spreads.added_to(logits, spread_gate.float())
        return logits.scatter_add_(0, evidence.shortlist.T, (bonus * evidence.is_listed).T)

    def _read_shortlist(
        self, evidence: PriorInputs, attention: Tensor, activity_embedding: Tensor, shift: Tensor
    ) -> Tensor:
        """[rows, shortlist, width]."""
        rows, slots, features = evidence.features.shape
        of_features, of_attention = self.read_pair.weight.split([features, attention.shape[1]], 1)
        terms = [(self.last_relation.weight, evidence.last_relation)]
        if self.read_profile is not None:
            terms.append((self.read_standing(activity_embedding), evidence.shortlist))
        hidden = sum_of_rows(shift + self.read_pair.bias, terms)
        hidden.addmm_(evidence.features.flatten(0, 1), of_features.T)
        attended = (attention * evidence.token_is_listed[:, None]).mT.flatten(0, 1)
        hidden.index_add_(0, evidence.token_slots.flatten(), (attended @ of_attention.T).float())
        return hidden.view(rows, slots, -1)


def refine(logits: Tensor, answers: PairCounts, confidence: Tensor, strength: float) -> Tensor:
    """Eq. 12: seen answers gain λ·softmax(their counts) and unseen ones lose λ, by `confidence`."""
    query, counts, stakes = answers.query, answers.counts.count.float(), strength * confidence
    most = torch.zeros_like(stakes).scatter_reduce_(0, query, counts, "amax")
    odds = (counts - most[query]).exp()
    shares = odds / torch.zeros_like(stakes).index_add_(0, query, odds)[query]
    refined = logits - stakes[:, None]
    refined[query, answers.entity] = logits[query, answers.entity] + stakes[query] * shares
    return refined
