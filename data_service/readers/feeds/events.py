"""What every feed's rows become, and what the two CAMEO feeds have in common."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cluster.common.errors import InputError
from data_service.core.clock import Times
from data_service.readers.feeds.codebooks import country_name
from data_service.readers.syntax.columns import Cells, Column
from data_service.readers.syntax.files import NotEventsError
from data_service.readers.syntax.layout import Sample


@dataclass(frozen=True)
class Events:
    """One for each row, whether or not it can be kept."""

    subject: Column
    relation: Column
    object: Column
    times: Times | None
    """Seconds if `dated`, else the file's own numbers; NO_TIME if bad. None for bare triples."""
    dated: bool = True
    lasts: int = 0
    """How many seconds a time stands for, if the feed says so."""
    keys: NDArray[np.int64] | None = None
    """Name an event across its reissues; 0 for none."""


def plain_name(heading: str) -> str:
    """`Actor1Name`, `actor1_name` and `"ACTOR1 NAME"` are one heading."""
    return re.sub(r"[\W_]", "", heading.casefold())


def find_header(sample: Sample, *signs: str) -> tuple[int, dict[str, int]] | None:
    """The first row that has one of `signs` as a heading, and the position of each heading."""
    for index, row in enumerate(sample):
        letters = "".join(row).encode().lower().translate(None, b"_ .-")
        if any(sign.encode() in letters for sign in signs):
            positions = {plain_name(cell): at for at, cell in reversed(list(enumerate(row)))}
            if positions.keys() & signs:
                return index, positions
    return None


def widths_under(sample: Sample, header: int) -> tuple[int, ...]:
    """The header's own and, if only a separator at the line's end differs, that of the rows."""
    width, rows = len(sample[header]), sample[header + 1 :]
    if any(len(row) >= width and sum(map(bool, row)) >= 3 for row in sample[:header]):
        raise InputError("a row above the header could be a title or data. Remove it.")
    usual = Counter(map(len, rows)).most_common(1)[0][0] if rows else width
    ends = (
        row[min(width, usual) :] for row in (sample[header], *rows) if len(row) in (width, usual)
    )
    is_padding = not any(cell.strip() for end in ends for cell in end)
    return (usual, width) if is_padding and usual != width else (width,)


def require(
    feed: str, headings: dict[str, str], positions: dict[str, int], hints: dict[str, str]
) -> dict[str, int]:
    """Where each role's heading stands. `hints` names the way around a missing one."""
    for role, heading in headings.items():
        if plain_name(heading) not in positions:
            raise NotEventsError(f"{feed} without the column {heading}.{hints.get(role, '')}")
    return {role: positions[plain_name(heading)] for role, heading in headings.items()}


def actor(cells: Cells, role: str, actors: str, capitals: bool = False) -> Column:
    """The subject or the object, under the choice of `actors`."""
    if actors == "country":
        return cells[f"{role} country"].look_up(country_name)
    names = cells[role].map(pc.utf8_upper) if capitals else cells[role]
    if actors == "name-country":
        return names.join(actor(cells, role, "country"), _with_country)
    return names


def _with_country(names: pa.Array, countries: pa.Array) -> pa.Array:
    """`POLICE (Benin)`; but not `BENIN (Benin)`, nor `Police (Benin) (Benin)`."""
    last = pc.replace_substring_regex(names, r"^.*\((.*)\)$", r"\1").dictionary_encode()
    said = Column(last.indices.fill_null(0).to_numpy(), last.dictionary).look_up(country_name)
    if not len(said.values):
        return names
    has_it = pc.equal(said.values.take(said.codes), countries).fill_null(True)
    return pc.if_else(has_it, names, pc.binary_join_element_wise(names, " (", countries, ")", ""))
