"""The entities that a batch is scored against: all of them or, to train, a sample."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from trainers import randomness
from trainers.diffutkg.names import NameWords


@dataclass(frozen=True)
class Candidates:
    ids: Tensor  # [candidates], ascending
    place: Tensor  # [entities]: each one's position in `ids`, or -1
    words: NameWords
    """Of their names, with positions for entities."""
    offsets: Tensor | None = None
    """[candidates]: added to the logits, these make the softmax's denominator unbiased."""

    @classmethod
    def everyone(cls, entities: int, words: NameWords) -> "Candidates":
        ids = torch.arange(entities, device=words.word.device)
        return cls(ids, ids, words)

    def sample(self, certain: Iterable[Tensor], draws: int, key: Tensor) -> "Candidates":
        """The `certain` entities, and uniform draws that stand for all the others."""
        entities = len(self.ids)
        offsets = torch.full_like(self.ids, torch.nan, dtype=torch.float32)
        chance = 1 - (1 - 1 / entities) ** draws
        offsets.index_fill_(0, randomness.integers(key, draws, entities), -math.log(chance))
        for some in certain:
            offsets.index_fill_(0, some.flatten(), 0)
        ids = offsets.isfinite().nonzero()[:, 0]
        place = torch.full_like(self.ids, -1).index_copy_(0, ids, self.ids[: len(ids)])
        return Candidates(ids, place, self.words.of_some(ids), offsets[ids])
