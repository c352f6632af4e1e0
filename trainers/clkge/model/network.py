"""The CLKGE model: two embedding tables and their losses, as a plain module for one device."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from data_service.core.facts import OBJECT, RELATION, SUBJECT
from data_service.tensors.ragged import take
from trainers.clkge.model.examples import Examples
from trainers.clkge.model.functions import N3, log1mexp
from trainers.clkge.model.scorers import make_scorer
from trainers.clkge.model.touched_rows import TouchedRows
from trainers.clkge.settings import CLKGESettings
from trainers.ops.randomness import key_of
from trainers.ops.retention import EnergyRetention, l2_retention
from trainers.ops.transfer import TransferNetwork, transfer

SELF_BIAS_SCALE = 10  # A bias must reach whole logits at a learning rate that suits embeddings.
FACTS_AT_ONCE = 4096  # Bounds the memory that transfer takes.


class EmbeddingTable(nn.Module):
    """The rows of the entities or of the directed relations, with their g and their energy."""

    counts: Tensor
    """How many training facts each row has learned, those of this snapshot included."""
    previous: Tensor
    """The rows as the last snapshot left them. There are fewer if the table has grown since."""

    def __init__(self, settings: CLKGESettings, size: int) -> None:
        super().__init__()
        width, retention = settings.model.width, settings.retention
        self.sparse = settings.sparse
        self.rows = nn.Parameter(torch.empty(size, width).normal_(std=settings.model.initial_scale))
        self.register_buffer("counts", torch.zeros(size))
        self.register_buffer("previous", torch.zeros(0, width), persistent=False)
        self.network = TransferNetwork(width) if settings.transfer.network else None
        self.energy = None
        if retention.energy:
            self.energy = EnergyRetention(
                width, retention.langevin_steps, retention.langevin_step_size
            )

    def forward(self, ids: Tensor) -> Tensor:
        # A sparse gradient keeps its ids, and the next step's lookups may overwrite these.
        return functional.embedding(ids.clone(), self.rows, sparse=self.sparse)

    def previous_rows(self, touched: TouchedRows, rows: Tensor) -> Tensor:
        """Return the touched rows as the last snapshot left them. New ones get arbitrary values."""
        if not len(self.previous):
            return rows.detach()
        return self.previous.index_select(0, touched.ids.clamp(max=len(self.previous) - 1))


class CLKGE(nn.Module):
    """The embeddings of a graph at one snapshot. Row 2r + 1 of the relations is r's inverse."""

    def __init__(self, settings: CLKGESettings, entities: int, relations: int) -> None:
        super().__init__()
        self.settings = settings
        self.scorer = make_scorer(settings.model.scorer, settings.model.margin)
        self.entities = EmbeddingTable(settings, entities)
        self.relations = EmbeddingTable(settings, 2 * relations)
        # How much likelier, or less likely, the head is as its own answer than the scorer says.
        self.self_bias = None
        if settings.model.self_bias:
            self.self_bias = nn.Parameter(torch.zeros(2 * relations))

    def forward(self, examples: Examples) -> dict[str, Tensor]:
        entities = self.entities(examples.entities.ids)
        relations = self.relations(examples.relations.ids)
        return self.losses(examples, entities, relations)

    def losses(self, examples: Examples, entities: Tensor, relations: Tensor) -> dict[str, Tensor]:
        """Compute the terms of Eq. 9 and the auxiliary ones, from the touched rows only."""
        queries = self.scorer.tail(
            entities.index_select(0, examples.heads), relations.index_select(0, examples.relation)
        )
        if self.settings.loss.kind == "softmax":
            query_losses = self._softmax_loss(queries, entities, examples)
        else:
            query_losses = self._logistic_loss(queries, entities, examples)
        losses = {"facts": self.settings.loss.weight * (query_losses * examples.weights).sum()}

        for table, touched, rows in (
            (self.entities, examples.entities, entities),
            (self.relations, examples.relations, relations),
        ):
            for name, value in self._penalties(table, touched, rows):
                losses[name] = losses.get(name, 0) + examples.batch_share * value
        return {name: loss.float() for name, loss in losses.items()}

    def scores(self, heads: Tensor, relations: Tensor, candidates: int) -> Tensor:
        """Score the first `candidates` entities as tails. The result is [queries, candidates]."""
        queries = self.scorer.tail(self.entities(heads), self.relations(relations))
        scores = self.scorer.against_all(queries, self.entities.rows[:candidates])
        return scores.scatter_add_(1, heads[:, None], self._self_bias(relations)[:, None])

    @torch.no_grad()
    def inherit(self, weights: dict[str, Tensor]) -> None:
        """Take over a smaller model's state. The rows that it lacks stay as they were drawn."""
        for name, tensor in self.state_dict().items():
            tensor[: len(weights[name])] = weights[name]
        for name, table in (("entities", self.entities), ("relations", self.relations)):
            table.previous = weights[f"{name}.rows"].to(table.rows.device)

    @torch.no_grad()
    def transfer(self, facts: Tensor) -> None:
        """Apply Eq. 1-4 to each row, from the directed facts whose other two parts are trained."""
        heads, relations, tails = facts.T
        is_old_entity = self.entities.counts > 0
        is_old_relation = self.relations.counts > 0
        self._transfer_to(self.entities, facts[is_old_entity[heads] & is_old_relation[relations]])
        self._transfer_to(self.relations, facts[is_old_entity[heads] & is_old_entity[tails]])

    def _transfer_to(self, table: EmbeddingTable, facts: Tensor) -> None:
        estimates = (
            (self._target_ids(table, chunk), self._estimates(table, chunk, from_previous=True))
            for chunk in facts.split(FACTS_AT_ONCE)
        )
        network = table.network or nn.Identity()
        enabled = self.settings.transfer
        transfer(table.rows, table.counts, estimates, network, enabled.old, enabled.new)

    def _softmax_loss(self, queries: Tensor, entities: Tensor, examples: Examples) -> Tensor:
        """Return a sampled softmax's loss: the touched entities stand for all, after offsets."""
        heads, tails = examples.heads, examples.tails
        sampling = examples.sampling_offsets
        logits = self.scorer.against_all(queries, entities).float()
        is_old = examples.entities.is_old
        is_old_question = is_old[heads] & examples.relations.is_old[examples.relation]
        logits += sampling + examples.rebalance_offsets
        logits.addcmul_(is_old_question[:, None] * examples.old_rival_offset, is_old.float())

        # A query's own head and answer are candidates for certain, so their sampling offset goes.
        self_bias = self._self_bias(examples.relations.ids[examples.relation])
        head_change = self_bias - sampling[heads]
        tail_change = -sampling[tails] * (tails != heads)
        changes = torch.stack([head_change, tail_change], 1)
        logits.scatter_add_(1, torch.stack([heads, tails], 1), changes)

        negative_log_likelihood = functional.cross_entropy(logits, tails, reduction="none")
        # A removed fact has -log(1 - p) in place of -log p. The clamp keeps that finite at p = 1.
        unlearning_loss = -log1mexp(negative_log_likelihood.clamp(min=1e-6))
        return torch.where(examples.is_removed, unlearning_loss, negative_log_likelihood)

    def _logistic_loss(self, queries: Tensor, entities: Tensor, examples: Examples) -> Tensor:
        """Return Eq. 5's loss. A fact's negatives weigh as much together as the fact does."""
        assert examples.uses_negative is not None
        heads, tails, negatives = examples.heads, examples.tails, examples.negatives
        self_bias = self._self_bias(examples.relations.ids[examples.relation])
        true_scores = self.scorer.against_each(queries, entities.index_select(0, tails)).float()
        true_scores = true_scores + self_bias * (heads == tails)
        false_scores = self.scorer.against_all(queries, entities.index_select(0, negatives)).float()
        false_scores = false_scores + self_bias[:, None] * (heads[:, None] == negatives)
        # Twice the mean, because the fact's two queries share the negatives between them.
        negatives_loss = 2 * (functional.softplus(false_scores) * examples.uses_negative).mean(1)
        unlearning_loss = functional.softplus(true_scores)
        learning_loss = functional.softplus(-true_scores) + negatives_loss
        return torch.where(examples.is_removed, unlearning_loss, learning_loss)

    def _penalties(
        self, table: EmbeddingTable, touched: TouchedRows, rows: Tensor
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the name and value of each enabled loss term that concerns one table."""
        loss, retention = self.settings.loss, self.settings.retention
        if loss.n3:
            yield "n3", loss.n3 * N3.apply(rows, touched.uses)
        if (retention.entities or retention.relations) and len(table.previous):
            previous = table.previous_rows(touched, rows)
            yield "retention", l2_retention(rows, previous, touched.retention)
        if table.energy:
            is_real = touched.old_positions < rows.shape[0]
            old = touched.old_positions * is_real  # Padding reads row 0, and counts for nothing.
            previous = table.previous_rows(touched, rows)
            noise_keys = key_of(touched.step_key, touched.ids)
            rows_loss, energy_model_loss = table.energy(
                take(rows, old), take(previous, old), take(noise_keys, old), is_real
            )
            yield "energy", retention.energy * rows_loss
            yield "energy_model", energy_model_loss
        if table.network:  # g learns to reconstruct rows from their neighbours, and changes no row.
            samples = touched.reconstruction_samples
            with torch.no_grad():
                means = self._estimates(table, samples).mean(1)
                targets = table(self._target_ids(table, samples[:, 0]))
            yield "network", (table.network(means) - targets).square().sum() / max(len(means), 1)

    def _target_ids(self, table: EmbeddingTable, facts: Tensor) -> Tensor:
        """Return the row of `table` that each directed fact gives an estimate of."""
        return facts[..., OBJECT if table is self.entities else RELATION]

    def _estimates(
        self, table: EmbeddingTable, facts: Tensor, from_previous: bool = False
    ) -> Tensor:
        """Return each fact's estimate, f_t or f_r, from the current rows or the last snapshot's."""

        def rows_of(source: EmbeddingTable, column: int) -> Tensor:
            ids = facts[..., column]
            return source.previous[ids] if from_previous else source(ids)

        heads = rows_of(self.entities, SUBJECT)
        if table is self.entities:
            return self.scorer.tail(heads, rows_of(self.relations, RELATION))
        return self.scorer.relation(heads, rows_of(self.entities, OBJECT))

    def _self_bias(self, relations: Tensor) -> Tensor:
        if self.self_bias is None:
            return torch.zeros(len(relations), device=relations.device)
        return SELF_BIAS_SCALE * self.self_bias.index_select(0, relations)
