"""From a batch of facts to everything that a step needs, at a cost that follows the batch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from data_service.batches import Batch
from data_service.graph import OBJECT, RELATION, Facts, with_inverses
from data_service.growth import REMOVED, ROLE, TRAIN
from data_service.ordering import distinct
from trainers import randomness
from trainers.clkge.settings import CLKGESettings

DRILLS, NEIGHBOURS = 16, 8  # Each step, g rebuilds this many rows from this many facts each.


@dataclass(frozen=True)
class Touched:
    """The rows of one table that the global batch uses. They are the same on every rank."""

    ids: Tensor
    uses: Tensor
    """How often the mean query uses the row."""
    retention: Tensor
    """ω of Eq. 25."""
    old: Tensor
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
    share: float
    """This micro-batch's part of the terms that belong to the whole batch."""
    negatives: Tensor
    """The entities that were drawn uniformly."""
    corrupted: Tensor | None
    """[queries, negatives], for Eq. 5: which end of the fact each negative replaces."""
    sampling_offsets: Tensor
    """[entities]: less the log of the chance of being a candidate."""
    rebalance_offsets: Tensor
    old_rival_offset: float


class ExampleMaker:
    """Holds one snapshot's statistics. Counts are of the training facts of earlier snapshots."""

    def __init__(
        self,
        settings: CLKGESettings,
        stage: int,
        rows: Facts,
        entity_counts: Tensor,
        relation_counts: Tensor,
    ) -> None:
        self._settings, self._stage, self._device = settings, stage, entity_counts.device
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
        self._rebalance = shares.log() * retention.rebalance
        self._old_rival_offset = self._old_share(facts).clamp(min=retention.old_rivals).log().item()

        self._tail_chance = torch.full_like(relation_counts, 0.5)
        if settings.loss.sampling == "bernoulli":
            self._tail_chance = tail_corruption_chance(facts, len(relation_counts))

    def __call__(self, batch: Batch) -> Examples:
        settings = self._settings
        key = randomness.key_of(settings.seed, self._stage, batch.step).to(self._device)
        whole = self._directed(batch.whole)
        drawn = randomness.integers(key, settings.loss.negatives, len(self._entities.counts))
        entities = self._entities.touched(whole[:, OBJECT], drawn, key)
        relations = self._relations.touched(whole[:, RELATION], drawn[:0], key)

        heads, relation, tails = self._directed(batch.rows).T.contiguous()
        corrupted = None
        if settings.loss.kind == "logistic":
            row_keys = randomness.key_of(key, self._tensor(batch.positions))
            at_tail = (
                randomness.uniform(row_keys, len(drawn)) < self._tail_chance[relation[::2], None]
            )
            corrupted = torch.stack([at_tail, ~at_tail], 1).flatten(0, 1)
            corrupted &= drawn != tails[:, None]
        # Scaled by the full batch size, so that a fact of a small update weighs what any fact does.
        fill = len(batch.whole) / settings.train.batch_size
        return Examples(
            entities,
            relations,
            heads=torch.searchsorted(entities.ids, heads),
            relation=torch.searchsorted(relations.ids, relation),
            tails=torch.searchsorted(entities.ids, tails),
            weights=self._tensor(batch.weights).repeat_interleave(2) * fill / 2,
            removed=self._tensor(batch.rows[:, ROLE] == REMOVED).repeat_interleave(2),
            share=float(batch.weights.sum()) * fill,
            negatives=torch.searchsorted(entities.ids, drawn),
            corrupted=corrupted,
            sampling_offsets=-self._entities.chances[entities.ids].log(),
            rebalance_offsets=self._rebalance[entities.ids],
            old_rival_offset=self._old_rival_offset,
        )

    def _old_share(self, facts: Tensor) -> Tensor:
        """Of all facts so far among old entities and relations, the share in this snapshot."""
        entities, relations = self._entities.counts > 0, self._relations.counts > 0
        heads, relation, tails = facts.T
        among_old = (entities[heads] & relations[relation] & entities[tails]).sum()
        return among_old / (among_old + self._entities.counts.sum()).clamp(min=1)

    def _directed(self, rows: Facts) -> Tensor:
        return self._tensor(with_inverses(rows[:, :3]))

    def _tensor(self, array: object) -> Tensor:
        return torch.as_tensor(array, device=self._device)


@dataclass(frozen=True)
class _TableStatistics:
    counts: Tensor
    chances: Tensor
    """That a step touches the row. Dividing by it undoes the bias of using only touched rows."""
    retention: float
    facts: "_FactsByRow"
    uses_a_query: int

    def touched(self, used: Tensor, drawn: Tensor, key: Tensor) -> Touched:
        """`used` has one row for each query of the global batch."""
        ids, places = distinct(torch.cat([used, drawn]))
        uses = places[: len(used)].bincount(minlength=len(ids)) * self.uses_a_query / len(used)
        counts = self.counts[ids]
        retention = self.retention * counts / self.chances[ids]
        return Touched(ids, uses, retention, counts > 0, key, self.facts.sample(key))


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
