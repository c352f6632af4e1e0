"""The words of entity names: `Police (Australia)` shares one with every police force."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from data_service.tensors.padding import Padding
from data_service.tensors.ragged import expand_ranges, take

WORD = re.compile(r"[^\W_]+")


class WordList(NamedTuple):
    """The words of a list of entities, as flat (entity, word) pairs."""

    position: Tensor  # [pairs]: the entity's position in that list, ascending
    word: Tensor  # [pairs]
    rarity: Tensor  # [pairs]


@dataclass(frozen=True)
class NameWords:
    """All (entity, word) pairs, sorted by entity. A word that only one name has is left out."""

    entity: Tensor  # [pairs]
    word: Tensor  # [pairs]
    vocabulary: int  # The number of words, and at least 1.
    rarity: Tensor  # [pairs]: 1/√n for a word in n names, so a country counts for more than `of`
    starts: Tensor  # [names + 1]: where each entity's pairs begin
    max_words: int  # In any one name.

    @classmethod
    def of(
        cls,
        names: list[str],
        device: torch.device | str = "cpu",
        trained: int | None = None,
        untrained: Collection[int] = (),
    ) -> "NameWords":
        """Split the names into words.

        Only the first `trained` names make the vocabulary, so that entities which are added later
        change no word's id or rarity. Nor do the `untrained` among them, which would tell the
        model who appears in validation and test.
        """
        # The keys of a dictionary drop a name's repeated words, and keep their order.
        name_words = [dict.fromkeys(WORD.findall(name.casefold())) for name in names]
        counted = (words for at, words in enumerate(name_words[:trained]) if at not in untrained)
        uses = Counter(word for words in counted for word in words)
        shared = [word for word, count in uses.items() if count > 1]
        word_ids = {word: number for number, word in enumerate(shared)}

        pairs, lengths = [], []
        for entity, words in enumerate(name_words):
            kept = [(entity, word_ids[word], uses[word]) for word in words if word in word_ids]
            pairs += kept
            lengths.append(len(kept))
        table = torch.tensor(pairs, dtype=torch.int64, device=device).view(-1, 3)
        pair_entities, pair_words, pair_uses = table.T.contiguous()
        return cls(
            entity=pair_entities,
            word=pair_words,
            vocabulary=max(len(word_ids), 1),
            rarity=pair_uses.float().rsqrt(),
            starts=torch.tensor(list(accumulate(lengths, initial=0)), device=device),
            max_words=max(lengths, default=0),
        )

    def of_entities(self, entities: Tensor, padding: Padding, repeats: bool = False) -> WordList:
        """List the words of these entities. Set `repeats` if one may be given more than once."""
        bound = len(entities) * self.max_words
        if not repeats:
            bound = min(bound, len(self.word))
        # The clamp gives padding an empty range.
        ends = torch.stack([entities, entities + 1]).clamp_(max=len(self.starts) - 1)
        starts, stops = take(self.starts, ends)
        position, pairs = expand_ranges(starts, stops, padding, bound)
        return WordList(position, take(self.word, pairs), take(self.rarity, pairs))
