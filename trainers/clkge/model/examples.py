"""From a batch of facts to everything that a step needs, at a cost that follows the batch."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cluster.training.compiling import LookupGraphs
from cluster.training.ranks import Ranks
from data_service.batching.batches import Batch
from data_service.core.facts import OBJECT, RELATION, Facts, with_inverses
from data_service.core.growth import REMOVED, ROLE, TRAIN
from data_service.tensors.padding import Padding
from data_service.tensors.ragged import segment_sum, take
from trainers.clkge.settings import CLKGESettings
from trainers.ops import randomness

DRILLS, NEIGHBOURS = 16, 8  # Each step, g rebuilds this many rows from this many facts each.


@dataclass(frozen=True)
class Touched:
    """The rows of one table that the global batch uses. They are the same on every rank.

    Padding repeats the table's last row, with no uses and no retention.
    """

    ids: Tensor
    uses: Tensor
    """How often the mean query uses the row."""
    retention: Tensor
    """ω of Eq. 25."""
    old: Tensor
    old_places: Tensor
    """Where `old` is true. Padding is `len(ids)`."""
    key: Tensor
    """Of the step."""
    drills: Tensor
    """[DRILLS, NEIGHBOURS, 3] facts; those of one drill share a row of this table."""


@dataclass(frozen=True)
class Examples:
    """This rank's facts as queries, two for each, which point into the touched rows."""

    entities: Touched
    relations: Touched
    heads: Tensor
    relation: Tensor
    tails: Tensor
    weights: Tensor
    removed: Tensor
    share: Tensor
    """This micro-batch's part of the terms that belong to the whole batch."""
    negatives: Tensor
    """The entities that were drawn uniformly."""
    corrupted: Tensor | None
    """[queries, negatives], for Eq. 5: which end of the fact each negative replaces."""
    sampling_offsets: Tensor
    """[entities]: less the log of the chance of being a candidate. Padding has -inf."""
    rebalance_offsets: Tensor
    old_rival_offset: Tensor


class ExampleMaker:
    """Holds one snapshot's statistics. Counts are of the training facts of earlier snapshots."""

    def __init__(
        self,
        settings: CLKGESettings,
        stage: int,
        rows: Facts,
        entity_counts: Tensor,
        relation_counts: Tensor,
        ranks: Ranks,
        padding: Padding,
    ) -> None:
        self._settings, self._stage, self._ranks = settings, stage, ranks
        self._padding = padding
        self._graphs = LookupGraphs(settings.cluster, ranks.device)
        facts, retention = self._directed(rows), settings.retention
        entity_uses = facts[:, OBJECT].bincount(minlength=len(entity_counts)).float()
        relation_uses = facts[:, RELATION].bincount(minlength=len(relation_counts)).float()

        size, queries = min(settings.train.batch_size, len(rows)), max(len(facts), 1)
        undrawn = (1 - 1 / max(len(entity_counts), 1)) ** settings.loss.negatives
        entity_chance = 1 - undrawn * (1 - entity_uses.double() / queries) ** (2 * size)
        relation_chance = 1 - (1 - 2 * relation_uses.double() / queries) ** size
        drilled = self._directed(rows[(rows[:, ROLE] == TRAIN) & settings.transfer.network])
        self._entities = _TableStatistics(
            entity_counts,
            entity_chance.float(),
            retention.entities / queries,
            _FactsByRow(drilled, OBJECT),
            uses_a_query=2,  # As the tail of one query, and the head of its inverse.
        )
        self._relations = _TableStatistics(
            relation_counts,
            relation_chance.float(),
            retention.relations / queries,
            _FactsByRow(drilled, RELATION),
            uses_a_query=1,
        )

        # An entity meets only this snapshot's share of the facts that it answers. Lowering its
        # logit by that share keeps the softmax from concluding that it has become unlikely.
        shares = (entity_uses + 0.5) / (entity_uses + entity_counts + 0.5)
        self._sampling = -self._entities.chances.log()
        self._rebalance = shares.log() * retention.rebalance
        self._old_rival_offset = self._old_share(facts).clamp(min=retention.old_rivals).log()

        self._tail_chance = torch.full_like(relation_counts, 0.5)
        if settings.loss.sampling == "bernoulli":
            self._tail_chance = tail_corruption_chance(facts, len(relation_counts))

    def __call__(self, batch: Batch) -> Examples:
        settings, padding, facts = self._settings, self._padding, len(batch.whole)
        batch = batch.padded(padding.rows(len(batch.rows)))
        # Each query of the global batch counts for its share of them, and padding for nothing.
        slots = np.arange(padding.rows(facts))
        shares = (slots < facts).astype(np.float32).repeat(2) / (2 * facts)
        # Scaled by the full batch size, so that a fact of a small update weighs what any fact does.
        fill = facts / settings.train.batch_size
        given = (
            with_inverses(batch.rows[:, :3]),
            batch.positions,
            batch.weights.repeat(2) * fill / 2,
            (batch.rows[:, ROLE] == REMOVED).repeat(2),
            with_inverses(batch.whole[slots % facts, :3]),
            shares,
            randomness.key_of(settings.seed, self._stage, batch.step),
        )
        return self._graphs(self._examples, *map(self._ranks.to_device, given))

    def _examples(
        self,
        queries: Tensor,
        positions: Tensor,
        weights: Tensor,
        removed: Tensor,
        whole: Tensor,
        shares: Tensor,
        key: Tensor,
    ) -> Examples:
        settings, padding = self._settings, self._padding
        drawn = randomness.integers(key, settings.loss.negatives, len(self._entities.counts))
        entity_ids, entities = self._entities.touched(whole[:, OBJECT], shares, drawn, key, padding)
        relation_ids, relations = self._relations.touched(
            whole[:, RELATION], shares, drawn[:0], key, padding
        )

        heads, relation, tails = queries.T.contiguous()
        corrupted = None
        if settings.loss.kind == "logistic":
            row_keys = randomness.key_of(key, positions)
            at_tail = (
                randomness.uniform(row_keys, len(drawn)) < self._tail_chance[relation[::2], None]
            )
            corrupted = torch.stack([at_tail, ~at_tail], 1).flatten(0, 1)
            corrupted &= drawn != tails[:, None]
        return Examples(
            entities,
            relations,
            heads=torch.searchsorted(entity_ids, heads),
            relation=torch.searchsorted(relation_ids, relation),
            tails=torch.searchsorted(entity_ids, tails),
            weights=weights,
            removed=removed,
            share=weights.sum(),
            negatives=torch.searchsorted(entity_ids, drawn),
            corrupted=corrupted,
            sampling_offsets=take(self._sampling, entities.ids).masked_fill_(
                entity_ids != entities.ids, -torch.inf
            ),
            rebalance_offsets=take(self._rebalance, entities.ids),
            old_rival_offset=self._old_rival_offset,
        )

    def _old_share(self, facts: Tensor) -> Tensor:
        """Of all facts so far among old entities and relations, the share in this snapshot."""
        entities, relations = self._entities.counts > 0, self._relations.counts > 0
        heads, relation, tails = facts.T
        among_old = (entities[heads] & relations[relation] & entities[tails]).sum()
        return among_old / (among_old + self._entities.counts.sum()).clamp(min=1)

    def _directed(self, rows: Facts) -> Tensor:
        return self._ranks.to_device(with_inverses(rows[:, :3]))


@dataclass(frozen=True)
class _TableStatistics:
    counts: Tensor
    chances: Tensor
    """That a step touches the row. Dividing by it undoes the bias of using only touched rows."""
    retention: float
    facts: "_FactsByRow"
    uses_a_query: int

    def touched(
        self, used: Tensor, shares: Tensor, drawn: Tensor, key: Tensor, padding: Padding
    ) -> tuple[Tensor, Touched]:
        """The ascending ids with their padding, and what the step needs of those rows.

        `used` and `shares` have one row for each query of the global batch.
        """
        size = len(self.counts)
        padded, places = padding.distinct(torch.cat([used, drawn]), none=size)
        padded = padded[:size]
        ids = padded.clamp(max=size - 1)
        uses = self.uses_a_query * segment_sum(places[: len(used)], shares, len(ids))
        counts = take(self.counts, ids) * (padded < size)
        old = counts > 0
        retention = torch.where(old, self.retention * counts / take(self.chances, ids), 0)
        drills = self.facts.sample(key)
        return padded, Touched(ids, uses, retention, old, padding.positions(old), key, drills)


class _FactsByRow:
    """Directed facts, grouped by the row that one of their columns names."""

    def __init__(self, facts: Tensor, column: int) -> None:
        self._facts = facts[facts[:, column].argsort(stable=True)]
        self._sizes = self._facts[:, column].unique_consecutive(return_counts=True)[1]
        self._starts = self._sizes.cumsum(0) - self._sizes

    def sample(self, key: Tensor) -> Tensor:
        if not len(self._facts):
            return self._facts.new_zeros(0, NEIGHBOURS, 3)
        groups = randomness.integers(randomness.key_of(key), DRILLS, len(self._sizes))
        picks = randomness.uniform(randomness.key_of(key, groups), NEIGHBOURS).double()
        return self._facts[self._starts[groups, None] + (picks * self._sizes[groups, None]).long()]


def tail_corruption_chance(facts: Tensor, relations: int) -> Tensor:
    """Bernoulli sampling (Wang et al., 2014): hpt / (tph + hpt), for each directed relation.

    With tph = facts / heads and hpt = facts / tails, that is heads / (heads + tails).
    """
    pairs = (facts[:, 0] * relations + facts[:, 1]).unique()
    heads = (pairs % relations).bincount(minlength=relations)
    tails = heads.view(-1, 2).flip(1).flatten()  # The heads of the inverse.
    return heads / (heads + tails).clamp(min=1)
