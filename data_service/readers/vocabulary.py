"""From a name as someone types it to an id."""

import re
import unicodedata
from functools import cached_property

from cluster.common.errors import InputError, did_you_mean
from data_service.readers.feeds.codebooks import code_of_text

MOST_LISTED = 12


class Vocabulary:
    def __init__(self, names: list[str], kind: str) -> None:
        self.names, self._kind = names, kind
        self._ids = {name: at for at, name in enumerate(names)}

    def id_of(self, name: str) -> int:
        """The exact name or, failing that, the only one that is spelled nearly so.

        Case, spaces and underscores do not count. `visits` and `042` both find `visits (042)`.
        """
        if name in self._ids:
            return self._ids[name]
        matches = self._by_loose_spelling.get(_loose(name)) or self._by_part.get(_loose(name), [])
        matches = [
            m for m in matches if _words(m) == _words(name)
        ] or matches  # `NEW ARK`, `NEWARK`.
        if not matches and self._kind == "relation":  # As ICEWS words it.
            matches = self._by_part.get(code_of_text(name) or "", [])
        if len(matches) > 1:
            listed = " or ".join(map(repr, matches[:MOST_LISTED]))
            more = f", or {len(matches) - MOST_LISTED} more" * (len(matches) > MOST_LISTED)
            raise InputError(f"{name!r} could be {listed}{more}. Which one?")
        if not matches:
            raise InputError(f"The model knows no {self._kind} {name!r}.{self._hint(name)}")
        return self._ids[matches[0]]

    def _hint(self, name: str) -> str:
        words = _words(name)
        holding = [known for known in self.names if words <= _words(known)]
        if words and holding:
            return f" Did you mean {' or '.join(map(repr, sorted(holding, key=len)[:3]))}?"
        return did_you_mean(name, self.names, most=3)

    @cached_property
    def _by_loose_spelling(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in self.names:
            groups.setdefault(_loose(name), []).append(name)
        return groups

    @cached_property
    def _by_part(self) -> dict[str, list[str]]:
        """By what stands before the brackets, and by a code within them."""
        groups: dict[str, list[str]] = {}
        for loose, names in self._by_loose_spelling.items():
            if match := re.fullmatch(r"(.+?)\((?:(\d+)|.+)\)", loose):
                for part in filter(None, match.groups()):
                    groups.setdefault(part, []).extend(names)
        return groups


def _loose(name: str) -> str:
    return "".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.casefold()))
