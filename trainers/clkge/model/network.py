"""The CLKGE model: two tables and their losses, as a plain module for one device."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from data_service.tensors.ragged import take
from trainers.clkge.model.examples import Examples, Touched
from trainers.clkge.model.scorers import make_scorer
from trainers.clkge.settings import CLKGESettings
from trainers.ops.randomness import key_of
from trainers.ops.retention import EnergyRetention, l2_retention
from trainers.ops.transfer import TransferNetwork, transfer

SELF_BIAS_SCALE = 10  # A bias must reach whole logits at a learning rate that suits embeddings.
FACTS_AT_ONCE = 4096


class Table(nn.Module):
    """The entities' rows, or the directed relations', with what transfer and retention need."""

    counts: Tensor
    previous: Tensor

    def __init__(self, settings: CLKGESettings, size: int) -> None:
        super().__init__()
        width, retention = settings.model.width, settings.retention
        self.sparse = settings.sparse
        self.rows = nn.Parameter(torch.empty(size, width).normal_(std=settings.model.initial_scale))
        self.register_buffer("counts", torch.zeros(size))  # Training facts, this snapshot included.
        self.register_buffer("previous", torch.zeros(0, width), persistent=False)
        self.network = TransferNetwork(width) if settings.transfer.network else None
        self.energy = None
        if retention.energy:
            self.energy = EnergyRetention(
                width, retention.langevin_steps, retention.langevin_step_size
            )

    def forward(self, ids: Tensor) -> Tensor:
        # A sparse gradient keeps its ids, and the next lookups may overwrite these.
        return functional.embedding(ids.clone(), self.rows, sparse=self.sparse)

    def previous_rows(self, touched: Touched, rows: Tensor) -> Tensor:
        """As the last snapshot left them. Those that were not there get arbitrary values."""
        if not len(self.previous):
            return rows.detach()
        return self.previous.index_select(0, touched.ids.clamp(max=len(self.previous) - 1))


class CLKGE(nn.Module):
    def __init__(self, settings: CLKGESettings, entities: int, relations: int) -> None:
        super().__init__()
        self.settings = settings
        self.scorer = make_scorer(settings.model.scorer, settings.model.margin)
        self.entities, self.relations = Table(settings, entities), Table(settings, 2 * relations)
        # How much likelier, or less likely, the head is as its own answer than the scorer says.
        self.self_bias = (
            nn.Parameter(torch.zeros(2 * relations)) if settings.model.self_bias else None
        )

    def forward(self, examples: Examples) -> dict[str, Tensor]:
        entities = self.entities(examples.entities.ids)
        return self.losses(examples, entities, self.relations(examples.relations.ids))

    def losses(self, examples: Examples, entities: Tensor, relations: Tensor) -> dict[str, Tensor]:
        """The terms of Eq. 9 and the auxiliary ones, on the touched rows only."""
        settings = self.settings
        queries = self.scorer.tail(
            entities.index_select(0, examples.heads), relations.index_select(0, examples.relation)
        )
        fit = self._softmax_loss if settings.loss.kind == "softmax" else self._logistic_loss
        of_facts = (fit(queries, entities, examples) * examples.weights).sum()
        losses = {"facts": settings.loss.weight * of_facts}

        parts = (
            (self.entities, examples.entities, entities),
            (self.relations, examples.relations, relations),
        )
        for table, touched, rows in parts:
            for name, value in self._penalties(table, touched, rows):
                losses[name] = losses.get(name, 0) + examples.share * value
        return {name: loss.float() for name, loss in losses.items()}

    def scores(self, heads: Tensor, relations: Tensor, candidates: int) -> Tensor:
        """[queries, candidates] scores of the first `candidates` entities as tails."""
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
        """Eq. 1-4, from directed facts whose other two parts have been trained."""
        heads, relations, tails = facts.T
        entity_known, relation_known = self.entities.counts > 0, self.relations.counts > 0
        for table, usable in (
            (self.entities, entity_known[heads] & relation_known[relations]),
            (self.relations, entity_known[heads] & entity_known[tails]),
        ):
            estimates = (
                (self._estimated(table, chunk), self._estimate(table, chunk, before=True))
                for chunk in facts[usable].split(FACTS_AT_ONCE)
            )
            network, wanted = table.network or nn.Identity(), self.settings.transfer
            transfer(table.rows, table.counts, estimates, network, wanted.old, wanted.new)

    def _softmax_loss(self, queries: Tensor, entities: Tensor, examples: Examples) -> Tensor:
        """Against the batch's own entities and the drawn ones, corrected to stand for all."""
        heads, tails, sampling = examples.heads, examples.tails, examples.sampling_offsets
        logits = self.scorer.against_all(queries, entities).float()
        old = examples.entities.old
        asks_old = old[heads] & examples.relations.old[examples.relation]
        logits += sampling + examples.rebalance_offsets
        logits.addcmul_(asks_old[:, None] * examples.old_rival_offset, old.float())
        # A query's own head and answer are candidates for certain.
        bias = self._self_bias(examples.relations.ids[examples.relation])
        changes = [bias - sampling[heads], -sampling[tails] * (tails != heads)]
        logits.scatter_add_(1, torch.stack([heads, tails], 1), torch.stack(changes, 1))
        surprise = functional.cross_entropy(logits, tails, reduction="none")
        # For a removed fact, -log(1 - p) in place of -log p.
        return torch.where(
            examples.removed, -(-(-surprise.clamp(min=1e-6)).expm1()).log(), surprise
        )

    def _logistic_loss(self, queries: Tensor, entities: Tensor, examples: Examples) -> Tensor:
        """Eq. 5. A fact's negatives weigh as much together as the fact does."""
        assert examples.corrupted is not None
        heads, tails, negatives = examples.heads, examples.tails, examples.negatives
        bias = self._self_bias(examples.relations.ids[examples.relation])
        own = self.scorer.against_each(queries, entities.index_select(0, tails)).float()
        own = own + bias * (heads == tails)
        drawn = self.scorer.against_all(queries, entities.index_select(0, negatives)).float()
        drawn = drawn + bias[:, None] * (heads[:, None] == negatives)
        # Twice the mean, because the fact's two queries share the negatives between them.
        false = 2 * (functional.softplus(drawn) * examples.corrupted).mean(1)
        return torch.where(
            examples.removed, functional.softplus(own), functional.softplus(-own) + false
        )

    def _penalties(
        self, table: Table, touched: Touched, rows: Tensor
    ) -> Iterator[tuple[str, Tensor]]:
        loss, retention = self.settings.loss, self.settings.retention
        if loss.n3:
            yield "n3", loss.n3 * N3.apply(rows, touched.uses)
        if (retention.entities or retention.relations) and len(table.previous):
            yield (
                "retention",
                l2_retention(rows, table.previous_rows(touched, rows), touched.retention),
            )
        if table.energy:
            is_real = touched.old_places < rows.shape[0]
            old = touched.old_places * is_real
            previous, keys = table.previous_rows(touched, rows), key_of(touched.key, touched.ids)
            of_rows, of_energy = table.energy(
                *(take(values, old) for values in (rows, previous, keys)), is_real
            )
            yield "energy", retention.energy * of_rows
            yield "energy_model", of_energy
        if table.network:  # g learns to rebuild rows from their neighbours, and changes no row.
            with torch.no_grad():
                means = self._estimate(table, touched.drills).mean(1)
                wanted = table(self._estimated(table, touched.drills[:, 0]))
            yield "network", (table.network(means) - wanted).square().sum() / max(len(means), 1)

    def _estimated(self, table: Table, facts: Tensor) -> Tensor:
        """The row of `table` that each directed fact says something about."""
        return facts[..., 2 if table is self.entities else 1]

    def _estimate(self, table: Table, facts: Tensor, before: bool = False) -> Tensor:
        """What it says: f_t or f_r, from the current rows or those of the last snapshot."""
        entities, relations = (
            t.previous.__getitem__ if before else t for t in (self.entities, self.relations)
        )
        if table is self.entities:
            return self.scorer.tail(entities(facts[..., 0]), relations(facts[..., 1]))
        return self.scorer.relation(entities(facts[..., 0]), entities(facts[..., 2]))

    def _self_bias(self, relations: Tensor) -> Tensor:
        if self.self_bias is None:
            return torch.zeros(len(relations), device=relations.device)
        return SELF_BIAS_SCALE * self.self_bias.index_select(0, relations)


class N3(torch.autograd.Function):
    """Σ weight · |z|³ over the rows' (real, imaginary) pairs (Lacroix et al., 2018).

    Its slope is 3 · weight · |z| · row, which autograd would take several times as long to find.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weights: Tensor) -> Tensor:
        squares = rows.square()
        moduli = (squares[:, 0::2] + squares[:, 1::2]).sqrt_().mul_(weights[:, None])
        third = torch.view_as_real(torch.complex(moduli, moduli)).flatten(1).mul_(rows)
        ctx.save_for_backward(third)
        return (third * rows).sum()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (third,) = ctx.saved_tensors
        return third * (3 * gradient), None
