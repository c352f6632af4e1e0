"""Which CAMEO code a relation has, and which codes a word may mean."""

import re
from functools import cache

from data_service.readers.feeds.codebooks import CODE, code_of_text, labels, root_of
from data_service.readers.words.forms import phrase, phrases

# What people say, where the labels in cameo.tsv have other words.
EVERYDAY = {
    "01": ("statement", "make a statement"),
    "02": ("request", "ask"),
    "03": ("intend to cooperate",),
    "04": ("consult", "meet", "talk"),
    "041": ("call", "telephone"),
    "046": ("negotiation",),
    "05": ("diplomacy", "cooperate diplomatically", "cooperate"),
    "051": ("praise", "endorse"),
    "054": ("recognise", "recognize"),
    "055": ("apologise", "apologize", "apology"),
    "057": ("sign", "agreement", "treaty"),
    "06": ("cooperate materially", "cooperate"),
    "061": ("trade",),
    "07": ("help", "provide aid"),
    "071": ("economic aid", "financial aid"),
    "072": ("military aid",),
    "073": ("humanitarian aid",),
    "075": ("asylum",),
    "08": ("yield", "concede"),
    "0841": ("release",),
    "0871": ("ceasefire", "truce"),
    "0874": ("retreat", "surrender"),
    "09": ("investigate", "investigation"),
    "10": ("demand",),
    "11": ("disapprove",),
    "111": ("criticise", "criticize", "denounce"),
    "112": ("accuse",),
    "114": ("complain",),
    "12": ("reject", "refuse"),
    "129": ("veto",),
    "13": ("threaten", "threat"),
    "139": ("ultimatum",),
    "141": ("demonstrate", "demonstration", "rally"),
    "142": ("hunger strike",),
    "143": ("boycott",),
    "15": ("show of force",),
    "154": ("mobilise", "mobilize"),
    "16": ("reduce relations",),
    "163": ("embargo",),
    "17": ("coerce", "coercion"),
    "173": ("arrest", "detain", "prosecute"),
    "174": ("expel",),
    "175": ("repress", "crackdown"),
    "18": ("assault",),
    "181": ("abduct",),
    "1822": ("torture",),
    "186": ("assassinate",),
    "19": ("fight", "armed force", "military force"),
    "191": ("blockade",),
    "192": ("occupy",),
    "195": ("air strike", "airstrike"),
    "20": ("atrocity", "mass violence"),
}


def codes_of(relations: list[str]) -> list[str]:
    """Return each relation's code, or an empty string. It may be ours, ICEWS's or a bare code."""
    # Numbers may as well be ids. GDELT's codes are known by their leading zeros.
    if all(map(CODE.fullmatch, relations)) and any(name[0] == "0" for name in relations):
        return relations
    return [_code_in(name) or code_of_text(name) or "" for name in relations]


def codes_meant(text: str) -> list[str]:
    """Return the codes that `text` is, or is a word for. A root has two digits."""
    text = text.strip()
    if code := text if CODE.fullmatch(text) else _code_in(text):
        return [code]
    return _codes_by_phrase().get(phrase(text)) or list(filter(None, [code_of_text(text)]))


def _code_in(name: str) -> str:
    return name.rpartition("(")[2].removesuffix(")") if root_of(name) else ""


@cache
def _codes_by_phrase() -> dict[str, list[str]]:
    codes: dict[str, list[str]] = {}
    for code, label in labels().items():
        if not re.fullmatch(r"\d\d0", code):  # It has the label of its root.
            texts = (label, *EVERYDAY.get(code, ()))
            for key in set().union(*map(phrases, texts)):
                codes.setdefault(key, []).append(code)
    return codes
