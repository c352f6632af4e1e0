"""From a batch of facts to everything that a step needs, at a cost that follows the batch."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cluster.training.compiling import LookupGraphs
from cluster.training.ranks import Ranks
from data_service.batching.batches import Batch
from data_service.core.facts import OBJECT, RELATION, Facts, with_inverses
from data_service.core.growth import REMOVED, ROLE
from data_service.tensors.padding import Padding
from data_service.tensors.ragged import take
from trainers.clkge.model.snapshot_counts import SnapshotCounts
from trainers.clkge.model.touched_rows import FactsByRow, TableStatistics, TouchedRows
from trainers.clkge.settings import CLKGESettings
from trainers.ops import randomness


@dataclass(frozen=True)
class Examples:
    """One micro-batch. Each fact gives two queries: (h, r, ?) and then (t, r⁻¹, ?).

    `heads`, `tails` and `negatives` are positions in `entities.ids`, and `relation` holds
    positions in `relations.ids`. The touched entities are also the softmax's candidates.
    """

    entities: TouchedRows
    relations: TouchedRows
    heads: Tensor
    relation: Tensor
    tails: Tensor
    weights: Tensor
    is_removed: Tensor
    """[queries]: whether the snapshot removes the fact, so that it is trained against."""
    batch_share: Tensor
    """This micro-batch's part of the loss terms that belong to the whole batch."""
    negatives: Tensor
    """The entities that were drawn uniformly. All queries share them."""
    uses_negative: Tensor | None
    """[queries, negatives], for Eq. 5. A negative replaces one end of a fact, so it counts for
    one of the fact's two queries."""
    sampling_offsets: Tensor
    """[entities]: -log of the chance of being a candidate. Padding has -inf."""
    rebalance_offsets: Tensor
    """[entities]: the log of the share of the entity's facts that this snapshot holds."""
    old_rival_offset: Tensor
    """Added to an old entity's logit in an old question: the log of this snapshot's share of the
    facts among old rows. That share is taken to be at least `retention.old_rivals`."""


class ExampleBuilder:
    """Turns the batches of one snapshot into `Examples`.

    `shards` are the facts that the snapshot trains on, and a step has `scale` batches of them. The
    counts say how many training facts of earlier snapshots each row has learned.
    """

    def __init__(
        self,
        settings: CLKGESettings,
        stage: int,
        shards: Iterable[Facts],
        scale: int,
        entity_counts: Tensor,
        relation_counts: Tensor,
        ranks: Ranks,
        padding: Padding,
    ) -> None:
        self._settings = settings
        self._stage = stage
        self._scale = scale
        self._ranks = ranks
        self._padding = padding
        self._graphs = LookupGraphs(settings.cluster, ranks.device)

        snapshot = SnapshotCounts(settings, shards, entity_counts, relation_counts, ranks)
        query_count = max(snapshot.queries, 1)
        entity_uses, relation_uses = snapshot.entity_uses.float(), snapshot.relation_uses.float()

        # A batch touches a row unless all its draws miss the row. A fact has two entities, but
        # only one chance at a relation, whose two directions always come together.
        batch_size = min(settings.train.batch_size, snapshot.queries // 2)
        not_a_negative = (1 - 1 / max(len(entity_counts), 1)) ** settings.loss.negatives
        entity_not_in_batch = (1 - entity_uses.double() / query_count) ** (2 * batch_size)
        relation_not_in_batch = (1 - 2 * relation_uses.double() / query_count) ** batch_size

        retention = settings.retention
        self._entities = TableStatistics(
            counts=entity_counts,
            touch_chances=(1 - not_a_negative * entity_not_in_batch).float(),
            query_count=query_count,
            facts=FactsByRow(snapshot.reconstruction_facts, OBJECT),
            uses_per_query=2,  # As the tail of one query, and the head of its inverse.
        )
        self._relations = TableStatistics(
            counts=relation_counts,
            touch_chances=(1 - relation_not_in_batch).float(),
            query_count=query_count,
            facts=FactsByRow(snapshot.reconstruction_facts, RELATION),
            uses_per_query=1,
        )

        self._sampling_offsets = -self._entities.touch_chances.log()
        # An entity meets only this snapshot's share of the facts that it answers. Lowering its
        # logit by that share keeps the softmax from concluding that it has become unlikely.
        snapshot_shares = (entity_uses + 0.5) / (entity_uses + entity_counts + 0.5)
        self._rebalance_offsets = snapshot_shares.log() * retention.rebalance
        # This snapshot's share of all facts so far among old entities and relations.
        old_share = snapshot.among_old / (snapshot.among_old + entity_counts.sum()).clamp(min=1)
        self._old_rival_offset = old_share.clamp(min=retention.old_rivals).log()

        if settings.loss.sampling == "bernoulli":
            self._tail_chance = snapshot.tail_corruption_chance()
        else:
            self._tail_chance = torch.full_like(relation_counts, 0.5)

    def __call__(self, batch: Batch) -> Examples:
        """Pad the batch on the host, and do its lookups on the device."""
        fact_count = len(batch.whole)
        batch = batch.padded(self._padding.rows(len(batch.rows)))
        # Each query of the whole batch counts for an equal share, and padding for nothing.
        slots = np.arange(self._padding.rows(fact_count))
        batch_queries = with_inverses(batch.whole[slots % fact_count, :3])
        batch_shares = (slots < fact_count).astype(np.float32).repeat(2) / (2 * fact_count)

        queries = with_inverses(batch.rows[:, :3])
        # By a full step's size, so that a fact of a small update weighs what any fact does.
        full_step = 2 * self._settings.train.batch_size * self._scale
        weights = (batch.weights > 0).astype(np.float32).repeat(2) / full_step
        is_removed = (batch.rows[:, ROLE] == REMOVED).repeat(2)
        batch_number = batch.step * self._scale + batch.numbers.item()
        step_key = randomness.key_of(self._settings.seed, self._stage, batch_number)
        to_device = self._ranks.to_device
        return self._graphs(
            self._examples,
            to_device(queries),
            to_device(batch.positions),
            to_device(weights),
            to_device(is_removed),
            to_device(batch_queries),
            to_device(batch_shares),
            to_device(step_key),
        )

    def _examples(
        self,
        queries: Tensor,
        fact_positions: Tensor,
        weights: Tensor,
        is_removed: Tensor,
        batch_queries: Tensor,
        batch_shares: Tensor,
        step_key: Tensor,
    ) -> Examples:
        loss = self._settings.loss
        drawn = randomness.integers(step_key, loss.negatives, len(self._entities.counts))
        entity_ids, entities = self._entities.touched(
            batch_queries[:, OBJECT], batch_shares, drawn, step_key, self._padding
        )
        none_drawn = drawn[:0]
        relation_ids, relations = self._relations.touched(
            batch_queries[:, RELATION], batch_shares, none_drawn, step_key, self._padding
        )

        heads, relation, tails = queries.T.contiguous()
        uses_negative = None
        if loss.kind == "logistic":
            fact_keys = randomness.key_of(step_key, fact_positions)
            uses_negative = self._assign_negatives(relation, tails, drawn, fact_keys)
        sampling_offsets = take(self._sampling_offsets, entities.ids)
        is_padding = entity_ids != entities.ids
        return Examples(
            entities,
            relations,
            heads=torch.searchsorted(entity_ids, heads),
            relation=torch.searchsorted(relation_ids, relation),
            tails=torch.searchsorted(entity_ids, tails),
            weights=weights,
            is_removed=is_removed,
            batch_share=weights.sum(),
            negatives=torch.searchsorted(entity_ids, drawn),
            uses_negative=uses_negative,
            sampling_offsets=sampling_offsets.masked_fill_(is_padding, -torch.inf),
            rebalance_offsets=take(self._rebalance_offsets, entities.ids),
            old_rival_offset=self._old_rival_offset,
        )

    def _assign_negatives(
        self, relations: Tensor, tails: Tensor, drawn: Tensor, fact_keys: Tensor
    ) -> Tensor:
        """Give each negative to one of each fact's two queries, unless it is that one's answer."""
        draws = randomness.uniform(fact_keys, len(drawn))
        replaces_tail = draws < self._tail_chance[relations[::2], None]
        uses_negative = torch.stack([replaces_tail, ~replaces_tail], 1).flatten(0, 1)
        uses_negative &= drawn != tails[:, None]
        return uses_negative
