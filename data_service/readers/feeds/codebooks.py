"""CAMEO's event codes and the countries, under one name each, whichever feed spells them."""

import hashlib
import re
from functools import cache
from importlib import resources
from typing import Literal

Level = Literal["root", "base", "full"]
DIGITS = {"root": 2, "base": 3, "full": 4}
CODE = re.compile(r"(0[1-9]|1\d|20)\d{0,2}")


@cache
def relation_name(code: str, level: Level = "full") -> str | None:
    """Such as `visits (042)`. A code that CAMEO lacks has the label of the one above it."""
    if not CODE.fullmatch(code):
        return None
    code = code.ljust(3, "0")[: DIGITS[level]]
    labels = _labels()
    return f"{labels.get(code) or labels.get(code[:3]) or labels[code[:2]]} ({code})"


@cache
def root_of(relation: str | None) -> str:
    """The root code of a `relation_name`; nothing for any other name."""
    code = (relation or "").rpartition("(")[2].removesuffix(")")
    level: Level = "root" if len(code) == 2 else "full"
    return code[:2] if relation and relation_name(code, level) == relation else ""


@cache
def restored(code: str, root: str = "") -> str:
    """A code with the leading zero that it lost when it was kept as a number.

    Without the root: no event has a two-digit code, and no three-digit code lies above 204.
    """
    code, root = (re.sub(r"[.,]0+$", "", text) for text in (code, root))
    if not code.isdecimal() or code.startswith("0"):
        return code
    if root.isdecimal():
        return f"0{code}" if int(root) < 10 else code
    return f"0{code}" if len(code) <= 2 or (len(code) == 3 and code > "204") else code


def code_of_text(text: str) -> str | None:
    """The code of an ICEWS event text. The table knows the texts by their digests."""
    digest = hashlib.sha256(re.sub(r"[^a-z0-9]", "", text.casefold()).encode()).hexdigest()
    return _codes_by_digest().get(digest[:8])


def country_name(spelling: str) -> str:
    """A place that the table lacks keeps the spelling that it has."""
    return _countries().get(spelling.casefold(), spelling)


def _rows(table: str) -> list[list[str]]:
    text = resources.files("data_service.readers.feeds").joinpath(table).read_text("utf-8")
    return [[*line.split("\t"), ""][:3] for line in text.splitlines()[1:]]


@cache
def _labels() -> dict[str, str]:
    return {code: label for code, label, _ in _rows("cameo.tsv")}


@cache
def _codes_by_digest() -> dict[str, str]:
    return {digest: code for code, _, digests in _rows("cameo.tsv") for digest in digests.split()}


@cache
def _countries() -> dict[str, str]:
    return {
        spelling.casefold(): name
        for code, name, others in _rows("countries.tsv")
        for spelling in (code, name, *others.split("|"))
    }
