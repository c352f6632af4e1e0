"""The words of entity names: `Police (Australia)` shares one with every police force."""

import re
from collections import Counter
from dataclasses import dataclass

import torch
from torch import Tensor

WORD = re.compile(r"[^\W_]+")


@dataclass(frozen=True)
class NameWords:
    """(entity, word) pairs, sorted by entity. A word that only one name has is left out."""

    entity: Tensor
    word: Tensor
    vocabulary: int

    @classmethod
    def of(cls, names: list[str], device: torch.device | str = "cpu") -> "NameWords":
        words = [dict.fromkeys(WORD.findall(name.casefold())) for name in names]
        uses = Counter(word for name in words for word in name)
        ids = {word: at for at, word in enumerate(word for word in uses if uses[word] > 1)}
        pairs = [(at, ids[word]) for at, name in enumerate(words) for word in name if word in ids]
        entity, word = torch.tensor(pairs, dtype=torch.int64, device=device).view(-1, 2).T
        return cls(entity.contiguous(), word.contiguous(), max(len(ids), 1))
