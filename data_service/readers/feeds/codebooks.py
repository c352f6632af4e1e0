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
    """Name a code, as in `visits (042)`. A code that CAMEO lacks gets its parent's label."""
    if not CODE.fullmatch(code):
        return None
    code = code.ljust(3, "0")[: DIGITS[level]]
    known = labels()
    label = known.get(code) or known.get(code[:3]) or known[code[:2]]
    return f"{label} ({code})"


@cache
def root_of(relation: str | None) -> str:
    """Return the root code of a `relation_name`, and an empty string for any other name."""
    code = (relation or "").rpartition("(")[2].removesuffix(")")
    level: Level = "root" if len(code) == 2 else "full"
    return code[:2] if relation and relation_name(code, level) == relation else ""


@cache
def restored(code: str, root: str = "") -> str:
    """Give a code back the leading zero that it lost when it was kept as a number.

    The root code settles it. Without one, it follows from two facts: no event has a two-digit code,
    and no three-digit code lies above 204.
    """
    code, root = (re.sub(r"[.,]0+$", "", text) for text in (code, root))
    if not code.isdecimal() or code.startswith("0"):
        return code
    if root.isdecimal():
        return f"0{code}" if int(root) < 10 else code
    return f"0{code}" if len(code) <= 2 or (len(code) == 3 and code > "204") else code


def code_of_text(text: str) -> str | None:
    """Return the code of an ICEWS event text. The table holds digests, not the texts."""
    letters = re.sub(r"[^a-z0-9]", "", text.casefold())
    digest = hashlib.sha256(letters.encode()).hexdigest()
    return _codes_by_digest().get(digest[:8])


def country_name(spelling: str) -> str:
    """Return a country's one name. A place that the table lacks keeps its spelling."""
    return _countries().get(spelling.casefold(), spelling)


def _rows(table: str) -> list[list[str]]:
    """Read a table of three columns, of which a line may leave out the last."""
    text = resources.files("data_service.readers.feeds").joinpath(table).read_text("utf-8")
    return [[*line.split("\t"), ""][:3] for line in text.splitlines()[1:]]


@cache
def labels() -> dict[str, str]:
    return {code: label for code, label, _ in _rows("cameo.tsv")}


@cache
def _codes_by_digest() -> dict[str, str]:
    return {digest: code for code, _, digests in _rows("cameo.tsv") for digest in digests.split()}


def countries() -> dict[str, list[str]]:
    """Return the code and the other spellings of each country, by its name."""
    rows = _rows("countries.tsv")
    return {name: [code, *filter(None, others.split("|"))] for code, name, others in rows}


@cache
def _countries() -> dict[str, str]:
    return {
        spelling.casefold(): name
        for name, others in countries().items()
        for spelling in (name, *others)
    }
