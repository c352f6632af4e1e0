"""From a name as someone types it to an id."""

import re
import unicodedata
from functools import cached_property

from cluster.errors import InputError, did_you_mean


class Vocabulary:
    def __init__(self, names: list[str], kind: str) -> None:
        self.names, self._kind = names, kind
        self._ids = {name: at for at, name in enumerate(names)}

    def id_of(self, name: str) -> int:
        """The exact name, or the only one that differs just in case, spaces and underscores."""
        if name in self._ids:
            return self._ids[name]
        matches = self._by_loose_spelling.get(_loose(name), [])
        if len(matches) > 1:
            raise InputError(f"{name!r} could be {' or '.join(map(repr, matches))}. Which one?")
        if not matches:
            hint = did_you_mean(name, self.names, most=3)
            raise InputError(f"The model knows no {self._kind} {name!r}.{hint}")
        return self._ids[matches[0]]

    @cached_property
    def _by_loose_spelling(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in self.names:
            groups.setdefault(_loose(name), []).append(name)
        return groups


def _loose(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()
