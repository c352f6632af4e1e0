"""What a step must know about all the rows that its snapshot trains on."""

from collections.abc import Iterable

import torch
from torch import Tensor

from cluster.training.ranks import Ranks
from data_service.core.facts import Facts, with_inverses
from data_service.core.growth import ROLE, TRAIN
from trainers.clkge.settings import CLKGESettings


class SnapshotCounts:
    """Counts over the directed facts of a snapshot, taken one shard at a time.

    `entity_counts` and `relation_counts` are those of the earlier snapshots.
    """

    def __init__(
        self,
        settings: CLKGESettings,
        shards: Iterable[Facts],
        entity_counts: Tensor,
        relation_counts: Tensor,
        ranks: Ranks,
    ) -> None:
        self.queries = 0
        self.entity_uses = torch.zeros_like(entity_counts, dtype=torch.int64)  # As the tail.
        self.relation_uses = torch.zeros_like(relation_counts, dtype=torch.int64)
        self.among_old = self.entity_uses.new_zeros(())  # Facts whose three rows are all trained.
        # The distinct (head, relation) pairs, each as one key. Only Bernoulli sampling needs them.
        self._questions = self.entity_uses[:0]
        # The facts that g reconstructs rows from: those of the first shard.
        self.reconstruction_facts = self.entity_uses.new_zeros(0, 3)

        is_old_entity, is_old_relation = entity_counts > 0, relation_counts > 0
        for number, rows in enumerate(shards):
            facts = ranks.to_device(with_inverses(rows[:, :3]))
            heads, relations, tails = facts.T
            self.queries += len(facts)
            self.entity_uses += tails.bincount(minlength=len(entity_counts))
            self.relation_uses += relations.bincount(minlength=len(relation_counts))
            is_old = is_old_entity[heads] & is_old_relation[relations] & is_old_entity[tails]
            self.among_old += is_old.sum()
            if settings.loss.sampling == "bernoulli":
                questions = heads * len(relation_counts) + relations
                self._questions = torch.cat([self._questions, questions]).unique()
            if settings.transfer.network and number == 0:
                added = rows[rows[:, ROLE] == TRAIN]
                self.reconstruction_facts = ranks.to_device(with_inverses(added[:, :3]))

    def tail_corruption_chance(self) -> Tensor:
        """Return hpt / (tph + hpt) by directed relation: Bernoulli sampling (Wang et al., 2014).

        With tph = facts / heads and hpt = facts / tails, that is heads / (heads + tails).
        """
        relation_count = len(self.relation_uses)
        heads = (self._questions % relation_count).bincount(minlength=relation_count)
        tails = heads.view(-1, 2).flip(1).flatten()  # The heads of the inverse.
        return heads / (heads + tails).clamp(min=1)
