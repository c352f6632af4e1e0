"""The words of entity names: `Police (Australia)` shares one with every police force."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from data_service.tensors.padding import Padding
from data_service.tensors.ragged import expand_ranges, take

WORD = re.compile(r"[^\W_]+")


class WordList(NamedTuple):
    """The words of some entities, each under its entity's position among them."""

    position: Tensor
    word: Tensor
    rarity: Tensor


@dataclass(frozen=True)
class NameWords:
    """(entity, word) pairs, sorted by entity. A word that only one name has is left out."""

    entity: Tensor
    word: Tensor
    vocabulary: int
    rarity: Tensor
    """Of each pair: a word that n names share gives each 1/√n, so a country says more than `of`."""
    starts: Tensor
    """[names + 1]: where each entity's pairs begin."""
    longest: int
    """The most pairs that an entity has."""

    @classmethod
    def of(
        cls, names: list[str], device: torch.device | str = "cpu", trained: int | None = None
    ) -> "NameWords":
        """Only the first `trained` names make the vocabulary, so later ones change nothing."""
        words = [dict.fromkeys(WORD.findall(name.casefold())) for name in names]
        uses = Counter(word for name in words[:trained] for word in name)
        ids = {word: at for at, word in enumerate(word for word in uses if uses[word] > 1)}
        pairs = [(at, ids[w], uses[w]) for at, name in enumerate(words) for w in name if w in ids]
        columns = torch.tensor(pairs, dtype=torch.int64, device=device).view(-1, 3).T.contiguous()
        lengths = [len(name.keys() & ids.keys()) for name in words]
        return cls(
            entity=columns[0],
            word=columns[1],
            vocabulary=max(len(ids), 1),
            rarity=columns[2].float().rsqrt(),
            starts=torch.tensor([*accumulate(lengths, initial=0)], device=device),
            longest=max(lengths, default=0),
        )

    def of_some(self, entities: Tensor, padding: Padding, repeats: bool = False) -> WordList:
        """`repeats` says that an entity may be given more than once."""
        bound = len(entities) * self.longest
        bound = bound if repeats else min(bound, len(self.word))
        ends = torch.stack([entities, entities + 1]).clamp_(max=len(self.starts) - 1)
        starts, stops = take(self.starts, ends)
        position, pairs = expand_ranges(starts, stops, padding, bound)
        return WordList(position, take(self.word, pairs), take(self.rarity, pairs))
