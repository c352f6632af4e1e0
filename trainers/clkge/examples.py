"""From a batch of facts to everything that a step needs, at a cost that follows the batch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from data_service.batches import Batch
from data_service.graph import Facts, with_inverses
from data_service.growth import REMOVED, ROLE, TRAIN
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
    keys: Tensor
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
    corrupted: Tensor
    """[queries, negatives], for Eq. 5: which end of the fact each negative replaces."""
    sampling_offsets: Tensor
    """[entities]: less the log of the chance of being a candidate."""
    rebalance_offsets: Tensor
    old_rival_offset: float


class ExampleMaker:
    """Holds one snapshot's statistics. Counts are of the training facts of earlier snapshots."""

    def __init__(
        self, settings: CLKGESettings, stage: int, rows: Facts, counts: tuple[Tensor, Tensor]
    ) -> None:
        self._settings, self._stage, self._device = settings, stage, counts[0].device
        facts = self._directed(rows)
        self._counts = entity_counts, relation_counts = counts
        _, relations, tails = facts.T
        entity_uses = tails.bincount(minlength=len(entity_counts)).float()
        relation_uses = relations.bincount(minlength=len(relation_counts)).float()

        # The chance that a step touches a row, which undoes the bias of using only those rows.
        size, queries = min(settings.train.batch_size, len(rows)), max(len(facts), 1)
        missed = (1 - 1 / max(len(entity_counts), 1)) ** settings.loss.negatives
        entity_chance = 1 - missed * (1 - entity_uses.double() / queries) ** (2 * size)
        relation_chance = 1 - (1 - 2 * relation_uses.double() / queries) ** size
        self._chances = entity_chance.float(), relation_chance.float().clamp(min=1e-12)
        self._retention = (
            settings.retention.entities / queries,
            settings.retention.relations / queries,
        )

        # An entity meets only this snapshot's share of the facts that it answers. Lowering its
        # logit by that share keeps the softmax from concluding that it has become unlikely.
        shares = (entity_uses + 0.5) / (entity_uses + entity_counts + 0.5)
        self._rebalance = shares.log() * settings.retention.rebalance
        self._old_rivals = (
            self._old_rival_offset(facts) if settings.retention.old_rivals < 1 else 0.0
        )

        self._tail_chance = torch.full_like(relation_counts, 0.5)
        if settings.loss.sampling == "bernoulli":
            self._tail_chance = tail_corruption_chance(facts, len(relation_counts))
        true = self._directed(rows[rows[:, ROLE] == TRAIN])
        drilled = settings.transfer.network and len(true)
        self._by_row = [_FactsByRow(true, column) for column in (2, 1)] if drilled else []

    def __call__(self, batch: Batch) -> Examples:
        settings = self._settings
        key = randomness.key_of(settings.seed, self._stage, batch.step).to(self._device)
        whole, own = self._directed(batch.whole), self._directed(batch.rows)
        drawn = randomness.integers(key, settings.loss.negatives, len(self._counts[0]))
        # Scaled by the full batch size, so that a fact of a small update weighs what any fact does.
        fill = len(batch.whole) / settings.train.batch_size
        weights = self._tensor(batch.weights).repeat_interleave(2) * fill / 2
        entities = self._touched(0, whole[:, 2], drawn, key)
        relations = self._touched(1, whole[:, 1], drawn[:0], key)

        heads, relation, tails = own.T.contiguous()
        corrupted = weights.new_zeros(0, dtype=torch.bool)
        if settings.loss.kind == "logistic":
            coins = randomness.uniform(
                randomness.key_of(key, self._tensor(batch.positions)), len(drawn)
            )
            at_tail = coins < self._tail_chance[relation[::2], None]
            corrupted = torch.stack([at_tail, ~at_tail], 1).flatten(0, 1) & (
                drawn != tails[:, None]
            )
        return Examples(
            entities,
            relations,
            heads=torch.searchsorted(entities.ids, heads),
            relation=torch.searchsorted(relations.ids, relation),
            tails=torch.searchsorted(entities.ids, tails),
            weights=weights,
            removed=self._tensor(batch.rows[:, ROLE] == REMOVED).repeat_interleave(2),
            share=float(batch.weights.sum()) * fill,
            negatives=torch.searchsorted(entities.ids, drawn),
            corrupted=corrupted,
            sampling_offsets=-self._chances[0][entities.ids].log(),
            rebalance_offsets=self._rebalance[entities.ids],
            old_rival_offset=self._old_rivals,
        )

    def _touched(self, table: int, used: Tensor, drawn: Tensor, key: Tensor) -> Touched:
        ids, places = torch.cat([used, drawn]).unique(return_inverse=True)
        # An entity is the tail of one query and the head of that query's inverse.
        uses = places[: len(used)].bincount(minlength=len(ids)) * (2 - table) / len(used)
        counts = self._counts[table][ids]
        retention = self._retention[table] * counts / self._chances[table][ids]
        drills = (
            self._by_row[table].sample(key) if self._by_row else ids.new_zeros(0, NEIGHBOURS, 3)
        )
        return Touched(ids, uses, retention, counts > 0, randomness.key_of(key, ids), drills)

    def _old_rival_offset(self, facts: Tensor) -> float:
        """Likewise for old questions, whose old answers this snapshot mostly does not repeat."""
        entities, relations = (counts > 0 for counts in self._counts)
        among_old = (entities[facts[:, 0]] & relations[facts[:, 1]] & entities[facts[:, 2]]).sum()
        share = among_old / (among_old + self._counts[0].sum()).clamp(min=1)
        return float(share.clamp(min=self._settings.retention.old_rivals).log())

    def _directed(self, rows: Facts) -> Tensor:
        return self._tensor(with_inverses(rows[:, :3]))

    def _tensor(self, array: object) -> Tensor:
        return torch.as_tensor(array, device=self._device)


class _FactsByRow:
    """Directed facts, grouped by the row that one of their columns names."""

    def __init__(self, facts: Tensor, column: int) -> None:
        self._facts = facts[facts[:, column].argsort(stable=True)]
        self._sizes = self._facts[:, column].unique_consecutive(return_counts=True)[1]
        self._starts = self._sizes.cumsum(0) - self._sizes

    def sample(self, key: Tensor) -> Tensor:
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
