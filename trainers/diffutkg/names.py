"""The words of entity names: `Police (Australia)` shares one with every police force."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from data_service.ragged import expand, pick

WORD = re.compile(r"[^\W_]+")


@dataclass(frozen=True)
class NameWords:
    """(entity, word) pairs, sorted by entity. A word that only one name has is left out."""

    entity: Tensor
    word: Tensor
    vocabulary: int
    rarity: Tensor
    """Of each pair: a word that n names share gives each 1/√n, so a country says more than `of`."""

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
        return cls(columns[0], columns[1], max(len(ids), 1), columns[2].float().rsqrt())

    def of_some(self, entities: Tensor) -> "NameWords":
        """The pairs of these entities, each under its position among them."""
        last = len(self._starts) - 1
        starts, stops = (self._starts[at.clamp(max=last)] for at in (entities, entities + 1))
        position, pairs = expand(starts, stops)
        word, rarity = (pick(column, pairs) for column in (self.word, self.rarity))
        return NameWords(position, word, self.vocabulary, rarity)

    @cached_property
    def _starts(self) -> Tensor:
        """Where each entity's pairs begin, up to the one after the last that has any."""
        return torch.nn.functional.pad(self.entity.bincount().cumsum(0), (1, 0))
