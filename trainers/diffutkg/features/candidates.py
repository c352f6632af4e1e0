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
    """A subset of the entities, with the words of their names."""

    words: WordList
    word_starts: Tensor  # Where each candidate's words begin; see `bag_starts`.
    offsets: Tensor | None = None
    """[candidates]: added to a sample's logits, these make the softmax's denominator unbiased."""

    @classmethod
    def all_entities(cls, entities: int, words: NameWords) -> Self:
        place = torch.arange(entities + 1, device=words.word.device)
        all_words = WordList(words.entity, words.word, words.rarity)
        return cls(place[:entities], place, all_words, bag_starts(words.entity, entities, EXACT))

    @classmethod
    def sample(
        cls,
        entities: int,
        words: NameWords,
        required: Iterable[Tensor],
        draws: int,
        key: Tensor,
        padding: Padding,
    ) -> Self:
        """Take the `required` entities, and uniform draws that stand for all the others."""
        required_ids = torch.cat([ids.flatten() for ids in required])
        drawn_ids = randomness.integers(key, draws, entities)
        chosen = Subset.of(torch.cat([required_ids, drawn_ids]), entities, padding)

        # An offset is -log(the chance of being in the sample). Padding keeps -inf.
        chance_of_draw = 1 - (1 - 1 / entities) ** draws
        offsets = torch.full((chosen.size + 1,), -torch.inf, device=key.device)
        offsets.index_fill_(0, take(chosen.place, drawn_ids), -math.log(chance_of_draw))
        offsets.index_fill_(0, take(chosen.place, required_ids), 0)

        chosen_words = words.of_entities(chosen.ids, padding)
        word_starts = bag_starts(chosen_words.position, chosen.size, padding)
        return cls(chosen.ids, chosen.place, chosen_words, word_starts, offsets[:-1])
