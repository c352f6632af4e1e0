"""Whether a table's first row is a header in unusual words, or a fact."""

import re
from collections import Counter
from typing import Literal

from data_service.readers.plain.values import are_numbers
from data_service.readers.syntax.headers import HEADINGS
from data_service.readers.syntax.layout import Sample

RELATION_WORDS = {*HEADINGS["relation"], "attribute", "property", "action", "edge", "verb", "label"}
RELATION_WORDS |= {"link", "interaction"}
OTHER_WORDS = {"actor", "code", "description", "who", "what", "whom", "node", "item", "product"}
OTHER_WORDS |= {"value", "key", "start", "end", "parent", "child", "user", "left", "right", "col"}
OTHER_WORDS |= {"column", "sender", "receiver", "recipient", "origin", "destination", "category"}
OBJECT_WORDS = {"value", "whom", "receiver", "recipient", "destination", "end", "right"}
HEADER_WORDS = {word for words in HEADINGS.values() for word in words if len(word) > 2}
HEADER_WORDS |= {word for word in RELATION_WORDS if len(word) > 2} | OTHER_WORDS
HEADING_LIKE = re.compile(r"[#:]? ?[^\W\d][\w -]{0,24}")
VARIABLE = re.compile(r"\?\w+|[a-z]\.(name|id|title)|type\(\w+\)")  # Of SPARQL and Cypher.

FirstRow = Literal["header", "fact", "unclear"]


def kind_of_first_row(rows: Sample) -> FirstRow:
    """`rows` have only the names: subject, relation and object, or the two ends of an edge."""
    first, later = rows[0], [row for row in rows[1:] if row != rows[0]]
    later_cells = {cell for row in later for cell in row}
    if all(map(VARIABLE.fullmatch, first)) and not any(map(VARIABLE.fullmatch, later_cells)):
        return "header"
    if first == list("012")[: len(first)] and later and not any(map(str.isdecimal, later_cells)):
        return "header"  # Those of a data frame that was given none.
    if not all(map(HEADING_LIKE.fullmatch, first)):
        return "fact"

    # `user1` above `user2` is a name, and `user` above `user1` is a heading.
    later_stems = set(map(_stem, later_cells))
    numbered = [cell for cell in first if re.search(r"\d", cell)]
    if any(_stem(cell) in later_stems or not later for cell in numbered):
        return "fact"
    words = sum(_stem(cell) in HEADER_WORDS and cell not in later_cells for cell in first)
    is_relation_used = len(first) == 3 and first[1] in {row[1] for row in later}
    if words >= 2:
        return "unclear" if is_relation_used else "header"
    if later_cells & set(first):
        return "fact"
    if len(later) > 1 and all(map(are_numbers, later)):
        return "header"
    if not later or len(set(map(_style, first))) > 1:  # Headings are written in one style.
        return "fact"

    columns = list(zip(*later, strict=True))
    has_own_style = any(_style(first[0]) not in map(_style, column) for column in columns)
    relations = Counter(columns[1])
    is_only_rare_relation = len(first) == 3 and min(relations.values()) >= 5
    is_odd = words or is_only_rare_relation or (has_own_style and len(later) >= 3)
    return "unclear" if is_odd else "fact"


def has_usual_order(header: list[str]) -> bool:
    """Whether three unusual headings, as `product, attribute, value`, are in the usual order."""
    if len(header) != 3:
        return False
    if header == list("012") or header[1].startswith("type("):
        return True
    first, middle, last = map(_stem, header)
    not_ends = {*HEADINGS["time"], *RELATION_WORDS}
    is_reversed = first in (*HEADINGS["object"], *OBJECT_WORDS) or last in HEADINGS["subject"]
    return middle in RELATION_WORDS and not {first, last} & not_ends and not is_reversed


def _stem(cell: str) -> str:
    """`Node_1` and `node id` are both `node`. A number stays itself."""
    return re.sub(r"[\W_\d]|[ _](id|name)$", "", cell.casefold()) or cell


def _style(cell: str) -> str:
    if not re.search(r"[^\W\d_]", cell):
        return "no letters"
    return "lower" if cell.islower() else "upper" if cell.isupper() else "mixed"
