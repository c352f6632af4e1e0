"""The words by which a table's header names its columns."""

import re
from collections.abc import Sequence

# The headings for each role that a column can have, the surest first.
HEADINGS = {
    "subject": ("subject", "head", "entity1", "src", "s", "h", "source", "from"),
    "relation": ("relation", "predicate", "relationship", "rel", "r", "p", "type"),
    "object": ("object", "tail", "entity2", "dst", "o", "target", "to", "t"),
    "time": ("timestamp", "datetime", "date", "time", "ts", "step", "when", "day", "year", "t"),
    "alias": ("alias", "variant", "spelling", "from", "old"),
    "name": ("canonical", "name", "entity", "relation", "label", "to", "new"),
    "id": ("id", "index"),
}
# `Head Entity` and `subject_id` name the same column as `head`.
SUFFIXES = {"id", "name", "entity", "step"}
NEO4J = {"start_id": "subject", "type": "relation", "end_id": "object"}


def positions_in(header: list[str], roles: Sequence[str]) -> list[int] | None:
    """Return the column that `header` gives each role, or None if it does not name them all."""
    headings = [_words(cell) for cell in header]
    positions: list[int] = []
    for role in roles:
        candidates = [
            (rank, position)
            for position, words in enumerate(headings)
            if position not in positions
            for rank in _ranks(words, role)
        ]
        if not candidates:
            return None
        _, best = min(candidates)
        positions.append(best)
    return positions


def _words(heading: str) -> list[str]:
    """Split a heading into a word and its SUFFIXES. Any other heading has no words."""
    text = re.sub(r"^(# ?)*(event[\s_-]*(?=date|time|type))?", "", heading.casefold())
    text = re.sub(r"^(relation|predicate|edge)[\s_-]*type$", "relation", text)
    if neo4j := re.fullmatch(r"\w*:(start_id|end_id|type)(\(.*\))?", text):
        text = NEO4J[neo4j[1]]
    words = re.split(r"[\s_-]+", text)
    return words if set(words[1:]) <= SUFFIXES else []


def _ranks(words: list[str], role: str) -> list[tuple[bool, int]]:
    """Rank the ways in which a heading's last and first words name `role`. The lowest is best."""
    known = HEADINGS[role]
    ranks = []
    if words and words[-1] in known:
        ranks.append((False, known.index(words[-1])))
    if words and words[0] in known:
        # `subject_id` is the subject, but `entity_id` is an id rather than a name.
        is_last_resort = role in ("name", "id")
        ranks.append((is_last_resort, known.index(words[0])))
    return ranks
