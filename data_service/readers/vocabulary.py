"""From a name as someone types it to an id."""

import re
import unicodedata
from collections.abc import Mapping
from functools import cached_property

from cluster.common.errors import InputError, did_you_mean
from data_service.readers.feeds.codebooks import code_of_text

MOST_LISTED = 12


class Vocabulary:
    """The names of entities or of relations, as `kind` says. A name's position is its id.

    `joined` has the name that each of some others has been merged into.
    """

    def __init__(
        self, names: list[str], kind: str, owner: str = "model", joined: Mapping[str, str] = {}
    ) -> None:
        self.names = names
        self._kind = kind
        self._owner = owner
        self._ids = {name: position for position, name in enumerate(names)}
        self._ids |= {old: self._ids[new] for old, new in joined.items() if new in self._ids}

    def id_of(self, name: str) -> int:
        """Return the id of the exact name or, failing that, of the only one spelled nearly so.

        Case, spaces and underscores do not count. `visits` and `042` both find `visits (042)`.
        """
        if name in self._ids:
            return self._ids[name]
        matches = self._near_matches(name)
        if not matches:
            raise InputError(f"The {self._owner} knows no {self._kind} {name!r}.{self._hint(name)}")
        if len({self._ids[match] for match in matches}) > 1:
            listed = " or ".join(map(repr, matches[:MOST_LISTED]))
            if len(matches) > MOST_LISTED:
                listed += f", or {len(matches) - MOST_LISTED} more"
            raise InputError(f"{name!r} could be {listed}. Which one?")
        return self._ids[matches[0]]

    def _near_matches(self, name: str) -> list[str]:
        matches = self._by_loose_spelling.get(_loose(name)) or self._by_part.get(_loose(name), [])
        if not matches and self._kind == "relation":  # It may be ICEWS's text for a CAMEO code.
            return self._by_part.get(code_of_text(name) or "", [])
        # Spaces do count where they tell `NEW ARK` from `NEWARK`.
        same_words = [match for match in matches if _words(match) == _words(name)]
        return same_words or matches

    def _hint(self, name: str) -> str:
        """Suggest the shortest names that have all its words, or else those spelled most alike."""
        words = _words(name)
        containing = [known for known in self.names if words <= _words(known)]
        if words and containing:
            shortest = sorted(containing, key=len)[:3]
            return f" Did you mean {' or '.join(map(repr, shortest))}?"
        return did_you_mean(name, self.names, most=3)

    @cached_property
    def _by_loose_spelling(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in self.names:
            groups.setdefault(_loose(name), []).append(name)
        return groups

    @cached_property
    def _by_part(self) -> dict[str, list[str]]:
        """Group the names by what stands before their brackets, and by a code within them."""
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
