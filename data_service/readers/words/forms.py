"""The forms in which two texts are compared, from the strictest to the most lenient."""

import re
import unicodedata

ARTICLES = ("a", "an", "the")
# `by` is not among them, because `owned by` is the reverse of `owns`.
PREPOSITIONS = (
    *("about", "against", "at", "for", "from", "in", "of"),
    *("on", "over", "to", "toward", "with"),
)


def loose(text: str) -> str:
    """Drop letter case, spaces and underscores."""
    return "".join(unicodedata.normalize("NFC", text).replace("_", " ").casefold().split())


def words(text: str) -> list[str]:
    """Split a text into words without case, accents, punctuation or a leading `the`.

    Symbols stay, and so does punctuation before a digit: `C++` is not `C`, nor `1.5` `15`.
    """
    text = re.sub(r"[\u0300-\u036f]|[.'’](?!\d)", "", unicodedata.normalize("NFKD", text))
    found = re.sub(r'[_()\[\]"]|[-–,;:/](?!\d)', " ", text.casefold()).split()
    return found[1:] if len(found) > 1 and found[0] == "the" else found


def plain(text: str) -> str:
    return "".join(words(text))


def stem(word: str) -> str:
    """Give the regular forms of an English word one spelling, such as `deni` for `denied`."""
    word = re.sub(r"(?<=[^\W\d]{2}[^\W\ds])s$", "", word)
    word = re.sub(r"(?<=[^\W\d]{3})(ing|ed|e)$", "", word)
    word = re.sub(r"([b-df-hj-np-tv-z])\1$", r"\1", word)
    return re.sub(r"(?<=\w\w)y$", "i", word)


def phrase(text: str) -> str:
    """Reduce the words of a relation to their stems, without articles."""
    return " ".join(stem(word) for word in words(text) if word not in ARTICLES)


def phrases(label: str) -> set[str]:
    """Return each `phrase` that asks for a relation: with its last preposition, and without."""
    whole = phrase(label)
    start, _, last = whole.rpartition(" ")
    return {whole, start if last in PREPOSITIONS else ""} - {""}
