"""The CLKGE model: two embedding tables and their losses, as a plain module."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cluster.training.partition import WHOLE, RowPartition
from data_service.core.facts import OBJECT, RELATION
from data_service.tensors.ragged import find, take
from trainers.clkge.model.examples import Examples
from trainers.clkge.model.functions import N3, log1mexp
from trainers.clkge.model.scorers import make_scorer
from trainers.clkge.model.table import EmbeddingTable, FactRows, StepRows
from trainers.clkge.model.touched_rows import TouchedRows
from trainers.clkge.settings import CLKGESettings
from trainers.ops.randomness import key_of
from trainers.ops.retention import DriftEnergy, EnergyRetention, l2_retention
from trainers.ops.transfer import transfer

SELF_BIAS_SCALE = 10  # A bias must reach whole logits at a learning rate that suits embeddings.
FACTS_AT_ONCE = 4096  # Bounds the memory that transfer takes.
ANSWERS_AT_ONCE = 64  # Scoring them takes a square matrix, of which the diagonal is used.


class QueryVectors(NamedTuple):
    """(head, relation, ?) queries, ready to be scored against any entities."""

    predicted_tails: Tensor  # [queries, width]
    heads: Tensor  # [queries]
    self_bias: Tensor  # [queries]

    def at(self, positions: Tensor) -> "QueryVectors":
        return QueryVectors(*(take(values, positions) for values in self))


class CLKGE(nn.Module):
    """The embeddings of a graph at one snapshot. Row 2r + 1 of the relations is r's inverse.

    Where the tables are divided, every rank must call each method that reads rows by their ids.
    """

    TABLES = ("entities.rows", "relations.rows")

    def __init__(
        self,
        settings: CLKGESettings,
        entities: int,
        relations: int,
        partition: RowPartition = WHOLE,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.partition = partition
        self.scorer = make_scorer(settings.model.scorer, settings.model.margin)
        self.entities = EmbeddingTable(settings, entities, partition)
        self.relations = EmbeddingTable(settings, 2 * relations, partition)
        # How much likelier, or less likely, the head is as its own answer than the scorer says.
        self.self_bias = None
        if settings.model.self_bias:
            self.self_bias = nn.Parameter(torch.zeros(2 * relations))

    def forward(self, examples: Examples) -> dict[str, Tensor]:
        # `losses` may be compiled. Reading the tables may not, as it takes the other ranks.
        touched = {self.entities: examples.entities, self.relations: examples.relations}
        reads: dict[tuple[EmbeddingTable, str], tuple[Tensor, Tensor]]
        reads = {(table, "current"): (table.rows, rows.ids) for table, rows in touched.items()}
        for table, rows in touched.items():
            if table.previous is not None and self._retains:
                reads[table, "previous"] = table.previous_at(rows.ids)
            if table.network:
                samples = self._fact_reads(*rows.reconstruction_samples.view(-1, 3).T)
                reads |= {
                    (table, part): read
                    for part, read in zip(FactRows._fields, samples, strict=True)
                }
        fetched = self.partition.read(*reads.values(), sparse=self.settings.sparse)
        found = dict(zip(reads, fetched, strict=True))

        def step_rows(table: EmbeddingTable) -> StepRows:
            samples = None
            if table.network:
                shape = touched[table].reconstruction_samples.shape[:2]
                samples = FactRows(
                    *(found[table, part].unflatten(0, shape) for part in FactRows._fields)
                )
            return StepRows(found[table, "current"], found.get((table, "previous")), samples)

        return self.losses(examples, step_rows(self.entities), step_rows(self.relations))

    def losses(
        self, examples: Examples, entity_rows: StepRows, relation_rows: StepRows
    ) -> dict[str, Tensor]:
        """Compute the terms of Eq. 9 and the auxiliary ones, from the touched rows only."""
        entities, relations = entity_rows.current, relation_rows.current
        queries = self.scorer.tail(
            entities.index_select(0, examples.heads), relations.index_select(0, examples.relation)
        )
        if self.settings.loss.kind == "softmax":
            query_losses = self._softmax_loss(queries, entities, examples)
        else:
            query_losses = self._logistic_loss(queries, entities, examples)
        losses = {"facts": self.settings.loss.weight * (query_losses * examples.weights).sum()}

        for table, touched, rows in (
            (self.entities, examples.entities, entity_rows),
            (self.relations, examples.relations, relation_rows),
        ):
            for name, value in self._penalties(table, touched, rows):
                losses[name] = losses.get(name, 0) + examples.batch_share * value
        return {name: loss.float() for name, loss in losses.items()}

    def queries(
        self, heads: Tensor, relations: Tensor, answers: Tensor
    ) -> tuple[QueryVectors, Tensor]:
        """Return the queries, and the score of each one's answer."""
        rows = FactRows(*self.partition.read(*self._fact_reads(heads, relations, answers)))
        predicted = self.scorer.tail(rows.heads, rows.relations)
        self_bias = self._self_bias(relations)
        # By the same formula as its rivals, so that equal rows tie.
        chunks = zip(
            predicted.split(ANSWERS_AT_ONCE), rows.tails.split(ANSWERS_AT_ONCE), strict=True
        )
        scores = torch.cat([self.scorer.against_all(*chunk).diagonal() for chunk in chunks])
        return QueryVectors(predicted, heads, self_bias), scores + self_bias * (heads == answers)

    def scores_against(self, queries: QueryVectors, ids: Tensor, rows: Tensor) -> Tensor:
        """Return the [queries, entities] scores of some entities, whose `ids` ascend, as tails."""
        scores = self.scorer.against_all(queries.predicted_tails, rows)
        columns, is_here = find(ids, queries.heads)
        return scores.scatter_add_(1, columns[:, None], (queries.self_bias * is_here)[:, None])

    def scores(self, heads: Tensor, relations: Tensor, candidates: int) -> Tensor:
        """Score the first `candidates` entities as tails, in a model that holds all its rows."""
        queries, _ = self.queries(heads, relations, answers=heads)
        ids = torch.arange(candidates, device=heads.device)
        return self.scores_against(queries, ids, self.entities.rows[:candidates])

    @torch.no_grad()
    def inherit(self, weights: dict[str, Tensor]) -> None:
        """Take over a smaller model's state. The rows that it lacks stay as they were drawn."""
        for name, tensor in self.state_dict().items():
            tensor[: len(weights[name])] = weights[name]
        for name, table in (("entities", self.entities), ("relations", self.relations)):
            table.previous_size = len(weights[f"{name}.counts"])
            if table.previous_size:
                table.previous = weights[f"{name}.rows"].to(table.rows.device)

    @torch.no_grad()
    def transfer(self, chunks: Callable[[], Iterable[Tensor]]) -> None:
        """Apply Eq. 1-4 to each row, from the directed facts whose other two parts are trained."""
        enabled, partition = self.settings.transfer, self.partition
        if not self.entities.previous_size:
            return
        for table in (self.entities, self.relations):
            parts = (part for facts in chunks() for part in facts.split(FACTS_AT_ONCE))
            estimates = (self._own_estimates(table, facts) for facts in parts)
            counts, network = partition.own_rows(table.counts), table.network or nn.Identity()
            transfer(table.rows, counts, estimates, network, enabled.old, enabled.new)

    def _own_estimates(self, table: EmbeddingTable, facts: Tensor) -> tuple[Tensor, Tensor]:
        """Return places in this rank's part of `table`, with estimates from the last snapshot."""
        heads, relations, tails = facts.T
        is_old_entity, is_old_relation = self.entities.counts > 0, self.relations.counts > 0
        if table is self.entities:
            column, is_usable = OBJECT, is_old_entity[heads] & is_old_relation[relations]
        else:
            column, is_usable = RELATION, is_old_entity[heads] & is_old_entity[tails]
        facts = facts[is_usable & self.partition.owns(facts[:, column])]
        sources = self.entities, self.relations, self.entities
        reads = (source.previous_at(ids) for source, ids in zip(sources, facts.T, strict=True))
        rows = FactRows(*self.partition.read(*reads))
        return facts[:, column] // self.partition.owners, self._estimates(table, rows)

    def _fact_reads(
        self, heads: Tensor, relations: Tensor, tails: Tensor
    ) -> list[tuple[Tensor, Tensor]]:
        """What `partition.read` takes to give `FactRows`, without gradients."""
        entities = self.entities.rows.detach()
        return [(entities, heads), (self.relations.rows.detach(), relations), (entities, tails)]

    @property
    def _retains(self) -> bool:
        retention = self.settings.retention
        return bool(retention.entities or retention.relations or retention.energy)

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
        """Return Eq. 5's loss. A fact's negatives together weigh `loss.negatives_weight` facts."""
        assert examples.uses_negative is not None
        heads, tails, negatives = examples.heads, examples.tails, examples.negatives
        self_bias = self._self_bias(examples.relations.ids[examples.relation])
        true_scores = self.scorer.against_each(queries, entities.index_select(0, tails)).float()
        true_scores = true_scores + self_bias * (heads == tails)
        false_scores = self.scorer.against_all(queries, entities.index_select(0, negatives)).float()
        false_scores = false_scores + self_bias[:, None] * (heads[:, None] == negatives)
        # Lowering all scores by log(weight) makes a score of 0 even odds, whatever that weight is.
        weight = self.settings.loss.negatives_weight
        true_scores, false_scores = true_scores - math.log(weight), false_scores - math.log(weight)
        # Twice the mean, because the fact's two queries share the negatives between them.
        false_losses = functional.softplus(false_scores) * examples.uses_negative
        negatives_loss = 2 * weight * false_losses.mean(1)
        unlearning_loss = functional.softplus(true_scores)
        learning_loss = functional.softplus(-true_scores) + negatives_loss
        return torch.where(examples.is_removed, unlearning_loss, learning_loss)

    def _penalties(
        self, table: EmbeddingTable, touched: TouchedRows, step_rows: StepRows
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the name and value of each enabled loss term that concerns one table."""
        loss, retention = self.settings.loss, self.settings.retention
        rows, previous, samples = step_rows
        if loss.n3:
            yield "n3", loss.n3 * N3.apply(rows, touched.uses)
        if (retention.entities or retention.relations) and previous is not None:
            strength = retention.entities if table is self.entities else retention.relations
            yield "retention", l2_retention(rows, previous, strength * touched.retention)
        if table.energy:
            # The first snapshot has no old row. The energy runs all the same, for its gradients.
            previous = rows.detach() if previous is None else previous
            rows_loss, energy_model_loss = _energy_losses(table.energy, touched, rows, previous)
            share = 1 if table is self.entities else retention.relation_share
            yield "energy", share * retention.energy * rows_loss
            yield "energy_model", energy_model_loss
        # g learns to reconstruct rows from their neighbours, and changes no row.
        if table.network and samples:
            means = self._estimates(table, samples).mean(1)
            targets = (samples.tails if table is self.entities else samples.relations)[:, 0]
            yield "network", (table.network(means) - targets).square().sum() / max(len(means), 1)

    def _estimates(self, table: EmbeddingTable, rows: FactRows) -> Tensor:
        """Return each fact's estimate of its row of `table`: f_t or f_r."""
        if table is self.entities:
            return self.scorer.tail(rows.heads, rows.relations)
        return self.scorer.relation(rows.heads, rows.tails)

    def _self_bias(self, relations: Tensor) -> Tensor:
        if self.self_bias is None:
            return torch.zeros(len(relations), device=relations.device)
        return SELF_BIAS_SCALE * self.self_bias.index_select(0, relations)


def _energy_losses(
    energy: DriftEnergy | EnergyRetention, touched: TouchedRows, rows: Tensor, previous: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the loss of the old rows among those touched, and that of the energy model."""
    if isinstance(energy, DriftEnergy):
        return energy(rows - previous, touched.retention, touched.ids, touched.step_key)
    is_real = touched.old_positions < rows.shape[0]
    old = touched.old_positions * is_real  # Padding reads row 0, and counts for nothing.
    noise_keys = key_of(touched.step_key, touched.ids)
    return energy(take(rows, old), take(previous, old), take(noise_keys, old), is_real)
