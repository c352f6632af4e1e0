"""The entities that a batch is scored against: all of them or, to train, a sample."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from data_service.tensors.padding import EXACT, Padding, Subset
from data_service.tensors.ragged import take
from trainers.diffutkg.features.names import NameWords, WordList
from trainers.diffutkg.features.sparse import bag_starts
from trainers.ops import randomness


@dataclass(frozen=True)
class Candidates(Subset):
    words: WordList
    word_starts: Tensor
    """Of each candidate's words, from `bag_starts`."""
    offsets: Tensor | None = None
    """[candidates]: added to the logits, these make the softmax's denominator unbiased."""

    @classmethod
    def everyone(cls, entities: int, words: NameWords) -> Self:
        place = torch.arange(entities + 1, device=words.word.device)
        own = WordList(words.entity, words.word, words.rarity)
        return cls(place[:entities], place, own, bag_starts(words.entity, entities, EXACT))

    @classmethod
    def sample(
        cls,
        entities: int,
        words: NameWords,
        certain: Iterable[Tensor],
        draws: int,
        key: Tensor,
        padding: Padding,
    ) -> Self:
        """The `certain` entities, and uniform draws that stand for all the others."""
        named = torch.cat([some.flatten() for some in certain])
        drawn = randomness.integers(key, draws, entities)
        chosen = Subset.of(torch.cat([named, drawn]), entities, padding)

        chance = 1 - (1 - 1 / entities) ** draws
        offsets = torch.full((chosen.size + 1,), -torch.inf, device=key.device)  # For padding.
        offsets.index_fill_(0, take(chosen.place, drawn), -math.log(chance))
        offsets.index_fill_(0, take(chosen.place, named), 0)
        own = words.of_some(chosen.ids, padding)
        starts = bag_starts(own.position, chosen.size, padding)
        return cls(chosen.ids, chosen.place, own, starts, offsets[:-1])
