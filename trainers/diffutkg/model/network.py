"""The DiffuTKG model: a plain module.

docs/diffutkg.md says how each of the paper's equations is read.
"""

import math
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cluster.training.partition import ROWS_AT_ONCE, WHOLE, RowPartition
from cluster.training.ranks import Tensors
from data_service.tensors.padding import EXACT
from trainers.diffutkg.features.candidates import Candidates
from trainers.diffutkg.features.context import QueryContext
from trainers.diffutkg.features.names import NameWords
from trainers.diffutkg.features.sparse import bag_starts
from trainers.diffutkg.model.member import SCALE, Examples, Member
from trainers.diffutkg.model.refinement import refine
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.ops.retention import l2_retention


class Prediction(NamedTuple):
    """The model's forecast for a batch of queries."""

    scores: Tensor  # [rows, entities]
    seen_logits: Tensor  # [rows]: that the answer has completed this (s, r) before
    past_answers: Tensor  # [rows]: log(1 + the number of events that have)


class DiffuTKG(Member):
    """The first member, with the entity table and any other members.

    Members share a batch's lookups and no weight. Each has its own columns of the table, and its
    own loss.
    """

    name_entity: Tensor  # [pairs]: `NameWords.entity`
    name_word: Tensor  # [pairs]: `NameWords.word`

    def __init__(
        self,
        settings: DiffuTKGSettings,
        entities: int,
        relations: int,
        words: NameWords,
        partition: RowPartition = WHOLE,
    ) -> None:
        super().__init__(settings, relations)
        self.partition = partition
        self.entity_count = entities
        model = settings.model
        self.others = nn.ModuleList(Member(settings, relations) for _ in range(model.members - 1))

        # Entities and words are stored divided by `embedding_rate`, which slows their learning.
        stored_scale, width = SCALE / math.sqrt(model.embedding_rate), model.members * model.width
        self.entities = nn.Parameter(partition.normal_rows(entities, width, stored_scale))
        self.words = None
        if model.name_words:
            self.words = nn.Parameter(partition.normal_rows(words.vocabulary, width, stored_scale))
        self.register_buffer("name_entity", words.entity.cpu())
        self.register_buffer("name_word", words.word.cpu())

    def forward(self, examples: Examples) -> dict[str, Tensor]:
        # `losses` may be compiled. Reading the table may not, as its gradient can be sparse.
        return self.losses(examples, self.entity_table(examples.context.candidates))

    def losses(self, examples: Examples, table: Tensor) -> dict[str, Tensor]:
        """Return the terms of Eq. 10, each summed over the rows with their weights.

        `table` is the candidates' `entity_table`.
        """
        members = self._members_with(table)
        sums: dict[str, Tensor] = {}
        weights = examples.weights / len(members)
        for member, columns in members:
            for name, loss in member.row_losses(examples, columns).items():
                sums[name] = sums.get(name, 0) + (loss.float() * weights).sum()
        if examples.anchor is not None:
            sums["retention"] = l2_retention(self.entities, *examples.anchor) / len(members)
        return sums

    def predict(self, context: QueryContext, table: Tensor, now: int) -> Prediction:
        """Score the candidates, whose `entity_table` is `table`, by the members' mean logits."""
        inference = self.settings.inference
        found = [member.logits(context, own, now) for member, own in self._members_with(table)]
        logits, seen_logits = map(_mean_, zip(*found, strict=True))
        logits = logits.T
        if inference.refinement:
            confidence = seen_logits.sigmoid()
            # Without its loss, the head has learned nothing.
            if not (inference.confidence and self.settings.loss.uncertainty):
                confidence = torch.ones_like(confidence)
            logits = refine(logits, context.answers, confidence, inference.refinement)
        return Prediction(logits, seen_logits, context.log_past_answers)

    def entity_table(self, candidates: Candidates | None = None) -> Tensor:
        """Return E_e for the candidates, or for all entities, as [candidates, members × width].

        An entity's embedding is its own row plus the mean of the rows of its name's words. Where
        the tables are divided, every rank must call this.
        """
        if candidates is not None:
            ids = candidates.ids.clamp(max=self.entity_count - 1)  # Padding reads the last row.
            return self._embed(ids, candidates.words.word, candidates.word_starts)
        table = self.entities.new_empty(self.entity_count, self.entities.shape[1])
        starts = bag_starts(self.name_entity, self.entity_count, EXACT)
        for ids in torch.arange(self.entity_count, device=table.device).split(ROWS_AT_ONCE):
            first, stop = int(ids[0]), int(ids[-1]) + 1
            word_ids = self.name_word[int(starts[first]) : int(starts[stop])]
            table[first:stop] = self._embed(ids, word_ids, starts[first:stop] - starts[first])
        return table

    def _embed(self, ids: Tensor, word_ids: Tensor, starts: Tensor) -> Tensor:
        """Embed some entities. `starts` says where each one's words begin in `word_ids`."""
        sparse = self.settings.sparse
        words: Tensor | None = self.words
        if words is not None and self.partition.owners > 1:
            table, words = self.partition.read(
                (self.entities, ids), (words, word_ids), sparse=sparse
            )
            word_ids, sparse = torch.arange(len(words), device=words.device), False
        else:
            (table,) = self.partition.read((self.entities, ids), sparse=sparse)
        entity_dropout = self.settings.model.entity_dropout
        if self.training and entity_dropout:
            # Drop whole rows, so that the model learns to do with a name alone, as for a newcomer.
            rows = table.unflatten(1, (self.settings.model.members, -1))
            table = (rows * (torch.rand_like(rows[..., :1]) >= entity_dropout)).flatten(1)
        if words is not None:
            # A sparse gradient keeps its ids, and the next batch's lookups may overwrite these.
            names = functional.embedding_bag(
                word_ids.clone(), words, starts, mode="mean", sparse=sparse
            )
            table = table + names[: table.shape[0]]  # The further bags hold padding.
        return self.settings.model.embedding_rate * table

    @torch.no_grad()
    def inherit(self, weights: Tensors) -> None:
        """Take the weights of a model that may have had fewer entities and relations.

        A new entity has only its name, like those that entity dropout makes. A new relation is
        the mean of the old ones in its direction.
        """
        for name, parameter in self.named_parameters():
            old = weights[name]
            parameter[: len(old)] = old
            if len(old) == len(parameter):
                continue
            new_rows = parameter[len(old) :]
            if name == "entities":
                new_rows.zero_()
            else:  # Only the relations' tables grow too. Their rows alternate in direction.
                new_rows.unflatten(0, (-1, 2))[:] = old.unflatten(0, (-1, 2)).mean(0)

    def _members_with(self, table: Tensor) -> list[tuple[Member, Tensor]]:
        """Pair each member with its columns of an `entity_table`."""
        members = [self, *(member for member in self.others if isinstance(member, Member))]
        parts = table.chunk(len(members), dim=1)
        return [(member, part.contiguous()) for member, part in zip(members, parts, strict=True)]


def _mean_(tensors: tuple[Tensor, ...]) -> Tensor:
    """Average into the first tensor."""
    return tensors[0] if len(tensors) == 1 else reduce(Tensor.add_, tensors).div_(len(tensors))
