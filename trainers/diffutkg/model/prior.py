"""The learned prior: what the history says about each candidate, in place of Eq. 12."""

import torch
from torch import Tensor, nn

from trainers.diffutkg.features.context import SUMMARY_FEATURES, QueryContext
from trainers.diffutkg.features.prior_inputs import (
    PAIR_FEATURES,
    PriorInputs,
    propagated_feature_count,
)
from trainers.diffutkg.features.time_step import COUNT_FEATURES
from trainers.diffutkg.model.direct import DirectTerms
from trainers.diffutkg.model.rules import Rules
from trainers.diffutkg.model.shortlist_ops import read_out, sum_of_rows
from trainers.diffutkg.settings import PriorSettings

ACTIVITY_EMBEDDING_WIDTH = 32
ACTIVITY_WIDTH_WITHOUT_PROFILES = 8
TYPICAL_SHORTLIST = 16  # Divides the sum over a shortlist, to keep it near the scale of one slot.


class LearnedPrior(nn.Module):
    """Terms that are added to the logits and trained with them. The query gates each.

    Every candidate gets a term for its activity, and one for each propagated feature. A shortlisted
    one also gets the score of a two-layer network. With `prior.rivals`, that network sees the
    candidate's rivals: the sum over the query's whole shortlist.
    """

    def __init__(
        self, settings: PriorSettings, model_width: int, relations: int, attention_maps: int
    ) -> None:
        super().__init__()
        width = settings.width
        propagated = propagated_feature_count(settings)
        activity_width = ACTIVITY_WIDTH_WITHOUT_PROFILES
        if settings.profiles:
            activity_width = ACTIVITY_EMBEDDING_WIDTH
        rule_width = width if settings.meetings else 0
        self.gate_widths = [width, width, activity_width, propagated, rule_width]  # See `forward`.
        self.gates = nn.Sequential(
            nn.Linear(model_width + SUMMARY_FEATURES, 2 * width),
            nn.SiLU(),
            nn.Linear(2 * width, sum(self.gate_widths)),
        )
        self.read_pair = nn.Linear(PAIR_FEATURES + propagated + attention_maps, width)
        self.last_relation = nn.Embedding(relations, width)
        nn.init.normal_(self.last_relation.weight, std=0.1)
        self.pair_layer = nn.Linear(width, width)
        # The first two modules make the activity embedding, and the third its term of the logits.
        self.read_activity = nn.Sequential(
            nn.Linear(COUNT_FEATURES, ACTIVITY_EMBEDDING_WIDTH),
            nn.SiLU(),
            # A bias would cancel in the softmax.
            nn.Linear(ACTIVITY_EMBEDDING_WIDTH, activity_width, bias=False),
        )
        self.rules = Rules(relations, width) if settings.meetings else None
        self.read_rivals = nn.Linear(width, width, bias=False) if settings.rivals else None
        self.direct = DirectTerms(model_width + SUMMARY_FEATURES) if settings.direct else None
        self.read_profile = None
        if settings.profiles:
            initial = 0.03 * torch.randn(relations, ACTIVITY_EMBEDDING_WIDTH)
            self.read_profile = nn.Parameter(initial)
            # It reads a shortlisted candidate's activity embedding. Saved models have this name.
            self.read_standing = nn.Linear(ACTIVITY_EMBEDDING_WIDTH, width, bias=False)

    def activity_embedding(self, prior_inputs: PriorInputs) -> Tensor:
        """Embed how active each candidate is, and in which relations.

        The result is [candidates, ACTIVITY_EMBEDDING_WIDTH].
        """
        hidden = self.read_activity[0](prior_inputs.activity)
        if self.read_profile is not None and prior_inputs.profiles is not None:
            hidden = hidden + (prior_inputs.profiles @ self.read_profile)[:-1]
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
        """Return the [candidates, rows] logits `table @ queries.T` (Eq. 6), plus the prior."""
        prior_inputs = context.prior_inputs
        assert prior_inputs is not None
        gate_inputs = torch.cat([denoised, context.summary], dim=1)
        gates = self.gates(gate_inputs).split(self.gate_widths, 1)
        shift, output_gate, activity_gate, propagation_gate, rule_gate = gates

        hidden = self._first_layer(prior_inputs, attention, activity_embedding, shift)
        if self.rules is not None:
            hidden = self.rules(prior_inputs.meetings, context.relations, rule_gate).add_(hidden)
        slot_scores = self._score_slots(hidden, prior_inputs.is_listed, output_gate)

        # One product gives both Eq. 6 and the term of each candidate's activity.
        extended_table = torch.cat([table, self.read_activity[2](activity_embedding)], dim=1)
        extended_queries = torch.cat([queries, activity_gate], dim=1)
        logits = (extended_table @ extended_queries.T).float()
        logits = prior_inputs.propagation.added_to(logits, propagation_gate.float())
        if self.direct is not None:
            logits = self.direct(logits, gate_inputs, context)
        return logits.scatter_add_(
            0, prior_inputs.shortlist.T, (slot_scores * prior_inputs.is_listed).T
        )

    def _first_layer(
        self,
        prior_inputs: PriorInputs,
        attention: Tensor,
        activity_embedding: Tensor,
        shift: Tensor,
    ) -> Tensor:
        """Return the shortlist network's [rows, slots, width] hidden values, before activation."""
        rows, slots, features = prior_inputs.features.shape
        maps = attention.shape[1]
        feature_weight, attention_weight = self.read_pair.weight.split([features, maps], 1)
        lookups = [(self.last_relation.weight, prior_inputs.last_relation)]
        if self.read_profile is not None:
            lookups.append((self.read_standing(activity_embedding), prior_inputs.shortlist))
        hidden = sum_of_rows(shift + self.read_pair.bias, lookups)  # [rows × slots, width]
        hidden.addmm_(prior_inputs.features.flatten(0, 1), feature_weight.T)

        # A slot also gets the denoiser's attention to the history tokens that name its candidate.
        attended = (attention * prior_inputs.token_is_listed[:, None]).mT.flatten(0, 1)
        token_slots = prior_inputs.token_slots.flatten()  # [rows × length]
        hidden.index_add_(0, token_slots, (attended @ attention_weight.T).float())
        return hidden.view(rows, slots, -1)

    def _score_slots(self, hidden: Tensor, is_listed: Tensor, gate: Tensor) -> Tensor:
        """Return the shortlist network's [rows, slots] output."""
        layer = self.pair_layer
        shares = is_listed / TYPICAL_SHORTLIST
        if self.read_rivals is None:
            rival_map = torch.zeros_like(layer.weight)
        else:
            rival_map = self.read_rivals.weight
        return read_out(hidden, shares, rival_map, layer.weight, layer.bias, gate)
