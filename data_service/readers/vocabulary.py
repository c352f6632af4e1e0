"""From a name as someone types it to an id. See "Names in questions" in docs/data.md."""

import re
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.common.errors import InputError
from data_service.readers.feeds.codebooks import code_of_text
from data_service.readers.words.actors import other_names, roles_in_countries
from data_service.readers.words.cameo import codes_meant, codes_of
from data_service.readers.words.forms import loose, phrase, phrases, plain, stem, words

MOST_LISTED = 12
MOST_SUGGESTED = 3
LONGEST_SEARCH = 200  # Characters.
Spelling = tuple[str, int]
"""A text that stands for an id, and that id."""
Index = dict[str, list[Spelling]]


class Vocabulary:
    """The names of entities or of relations, as `kind` says. A name's position is its id.

    `joined` has the name that each of some others has been merged into. `labels` has a readable
    text for some names, by which they are found too. Several may share one.
    """

    def __init__(
        self,
        names: list[str],
        kind: str,
        owner: str = "model",
        joined: Mapping[str, str] = {},
        labels: Mapping[str, str] = {},
    ) -> None:
        self.names = names
        self.labels = labels
        self._kind = kind
        self._owner = owner
        self._ids = {name: position for position, name in enumerate(names)}
        self._ids |= {old: self._ids[new] for old, new in joined.items() if new in self._ids}

    def id_of(self, name: str, suggest: bool = True) -> int:
        """Return the id of the only name that is spelled so, or that these ordinary words mean.

        `protest` finds `protests against (14)`, and `USA` finds `United States`. The suggestions
        in a refusal take a search through all names, which `suggest=False` saves.
        """
        return self._only(name, self._spelled(name) or self._meant(name), suggest)

    def id_of_spelling(self, name: str) -> int:
        """Do as `id_of` without ordinary words, for a command that changes the facts of a name.

        Case, spaces and underscores do not count. `visits` and `042` both find `visits (042)`.
        """
        return self._only(name, self._spelled(name))

    def ids_of(self, name: str) -> list[int]:
        """Do as `id_of`, but let a CAMEO root, such as `protest` or `14`, stand for its codes."""
        if self._kind == "relation" and loose(name) not in self._by_loose:
            codes = codes_meant(name)
            if len(codes) == 1 and len(codes[0]) == 2 and (ids := self._under(codes[0])):
                return sorted({*ids, *_ids_in(self._by_phrase.get(phrase(name), []))})
        return [self.id_of(name)]

    def search(self, text: str, lenient: bool = True) -> list[list[int]]:
        """Return the ids that `text` may be about, in groups from the surest to the least sure.

        First come those that it names, then those that belong to the country or CAMEO code that it
        means, then those with words that begin with its words. Only if there are none and the
        search is `lenient`, it may be any part of a name, or misspelled.
        """
        text = text[:LONGEST_SEARCH]
        named = self._spelled(text) or self._meant(text)
        related = self._near_codes(text) if self._kind == "relation" else self._of_country(text)
        worded = self._with_words(words(text))
        # A country that is absent is not a misspelling of something else.
        is_country = self._kind != "relation" and other_names(text)
        if lenient and not (named or related or worded or is_country):
            worded = self._resembling(text)
        return [named, sorted({*related} - {*named}), sorted({*worded} - {*related, *named})]

    def _only(self, name: str, ids: list[int], suggest: bool = True) -> int:
        if len(ids) == 1:
            return ids[0]
        if ids:
            more = f", or {len(ids) - MOST_LISTED} more" if len(ids) > MOST_LISTED else ""
            raise InputError(
                f"{name!r} could be {self._listed(ids[:MOST_LISTED])}{more}. Which one?"
            )
        groups = self.search(name) if suggest else []
        near = [id_ for group in groups for id_ in sorted(group, key=self._length)]
        hint = f" Did you mean {self._listed(near[:MOST_SUGGESTED])}?" if near else ""
        raise InputError(f"The {self._owner} knows no {self._kind} {name!r}.{hint}")

    def _listed(self, ids: list[int]) -> str:
        names = [self.names[id_] for id_ in ids]
        return " or ".join(
            f"{name!r} ({self.labels[name]})" if name in self.labels else repr(name)
            for name in names
        )

    def _length(self, id_: int) -> int:
        return len(self.labels.get(self.names[id_], self.names[id_]))

    def _spelled(self, name: str) -> list[int]:
        if name in self._ids:
            return [self._ids[name]]
        matches = self._by_loose.get(loose(name)) or self._by_part.get(loose(name), [])
        if not matches and self._kind == "relation":  # It may be ICEWS's text for a CAMEO code.
            return _ids_in(self._by_part.get(code_of_text(name) or "", []))
        same_text = [match for match in matches if match[0] == name]
        # Spaces do count where they tell `NEW ARK` from `NEWARK`.
        same_words = [match for match in matches if words(match[0]) == words(name)]
        return _ids_in(same_text or same_words or matches)

    def _meant(self, text: str) -> list[int]:
        if self._kind == "relation":
            matches = self._by_plain.get(plain(text)) or self._by_phrase.get(phrase(text), [])
            return _ids_in(matches) or self._coded(text)
        return self._actors(text) or _ids_in(self._by_plain.get(plain(text), []))

    def _actors(self, text: str) -> list[int]:
        """Find a country by its usual name or else by any, and likewise a role in a country."""
        readings = [other_names(text)]
        readings += [
            [f"{role} ({name})" for name in names] for role, names in roles_in_countries(text)
        ]
        ids: set[int] = set()
        for usual, *others in filter(None, readings):
            ids.update(
                self._spelled(usual) or [id_ for name in others for id_ in self._spelled(name)]
            )
        return sorted(ids)

    def _of_country(self, text: str) -> list[int]:
        ids = []
        for role, names in [("", other_names(text)), *roles_in_countries(text)]:
            for name in names:
                ids += _ids_in(self._by_plain.get(plain(f"{role} {name}"), []))
                if not name.isupper():  # As the start of a word, `US` is in far too many.
                    ids += self._with_words(words(f"{role} {name}"))
        return ids

    def _coded(self, text: str) -> list[int]:
        """Find relations by their CAMEO codes. A root's words prefer its general code, as 140."""
        ids = []
        for code in codes_meant(text):
            same = [code] if text.strip() == code else [code, code.ljust(3, "0")]
            ids += [id_ for id_, own in self._codes if own in same] or self._under(code)
        return sorted(set(ids))

    def _under(self, code: str) -> list[int]:
        return [id_ for id_, own in self._codes if own.startswith(code)]

    def _near_codes(self, text: str) -> list[int]:
        """Find the codes below those that `text` means, and above them in a coarser store."""
        codes = codes_meant(text)
        above = [id_ for id_, own in self._codes if any(code.startswith(own) for code in codes)]
        return above + [id_ for code in codes for id_ in self._under(code)]

    def _with_words(self, wanted: list[str]) -> list[int]:
        """Find the names in which each wanted word begins a word, or is one in another form."""
        is_found = np.full(len(self._spellings), bool(wanted))
        for word in wanted:
            has_word = self._containing(f" {word}")
            if self._kind == "relation":
                has_word = has_word | self._containing(f" {stem(word)} ")
            is_found &= has_word
        return self._ids_at(is_found)

    def _resembling(self, text: str) -> list[int]:
        wanted = words(text)
        if not wanted:
            return []
        if within := self._ids_at(self._containing(" ".join(wanted))):
            return within
        corrected = [get_close_matches(word, self._words, n=1, cutoff=0.75) for word in wanted]
        if all(corrected) and (found := self._with_words([word for (word,) in corrected])):
            return found
        alike = get_close_matches(loose(text), self._by_loose, n=MOST_SUGGESTED, cutoff=0.7)
        return _ids_in(match for key in alike for match in self._by_loose[key])

    def _containing(self, text: str) -> np.ndarray:
        # Bytes of a command line that are not UTF-8 arrive as surrogates, which Arrow refuses.
        return np.asarray(pc.match_substring(self._searched, text.encode(errors="replace")))

    def _ids_at(self, is_found: np.ndarray) -> list[int]:
        return _ids_in(self._spellings[position] for position in np.flatnonzero(is_found))

    def _index(self, keys_of: Callable[[str], Iterable[str]]) -> Index:
        index: Index = {}
        for spelling in self._spellings:
            for key in filter(None, keys_of(spelling[0])):
                index.setdefault(key, []).append(spelling)
        return index

    @cached_property
    def _spellings(self) -> list[Spelling]:
        labelled = [(self.labels.get(name), id_) for name, id_ in self._ids.items()]
        return [*self._ids.items(), *((label, id_) for label, id_ in labelled if label)]

    @cached_property
    def _by_loose(self) -> Index:
        return self._index(lambda text: [loose(text)])

    @cached_property
    def _by_part(self) -> Index:
        """Group the names by what stands before their brackets, and by a code within them."""

        def parts(text: str) -> Iterable[str]:
            match = re.fullmatch(r"(.+?)\((?:(\d+)|.+)\)", loose(text))
            return match.groups() if match else ()

        return self._index(parts)

    @cached_property
    def _by_plain(self) -> Index:
        return self._index(lambda text: {plain(text), plain(_last_segment(text))})

    @cached_property
    def _by_phrase(self) -> Index:
        return self._index(lambda text: phrases(re.sub(r"\(\d+\)$", "", _last_segment(text))))

    @cached_property
    def _codes(self) -> list[tuple[int, str]]:
        return [(id_, code) for id_, code in enumerate(codes_of(self.names)) if code]

    @cached_property
    def _searched(self) -> pa.Array:
        """The words of each spelling between spaces, and of a relation also their stems."""
        texts = []
        for text, _ in self._spellings:
            stems = phrase(text) if self._kind == "relation" else ""
            texts.append(f" {' '.join(words(text))} {stems} ")
        return pa.array(texts, "str")

    @cached_property
    def _words(self) -> list[str]:
        return pc.unique(pc.list_flatten(pc.split_pattern(self._searched, " "))).to_pylist()


def _ids_in(spellings: Iterable[Spelling]) -> list[int]:
    return sorted({id_ for _, id_ in spellings})


def _last_segment(name: str) -> str:
    """Return the end of a path or an IRI, such as `/people/person/gender`, or any other name."""
    is_path = name.startswith("/") or "://" in name
    return re.split(r"[/#]", name)[-1] if is_path else name
