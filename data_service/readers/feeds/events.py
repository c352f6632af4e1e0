"""The events that every feed's rows become, and the helpers that the feeds' readers share."""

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

HEADER_ROWS = 10  # How far down a header is looked for.


@dataclass(frozen=True)
class Events:
    """The columns of a chunk's events: an entry for each row, whether or not it can be kept."""

    subject: Column
    relation: Column
    object: Column
    times: Times | None
    """Seconds if `dated`, else the file's own numbers; NO_TIME if bad. None for bare triples."""
    dated: bool = True
    duration: int = 0
    """How many seconds a time stands for, if the feed says so."""
    keys: NDArray[np.int64] | None = None
    """A number that an event keeps when the feed issues it again; 0 if it has none."""
    ends: Times | None = None
    """Where facts last from `times` on: their last time, or NO_TIME if that is not known."""
    links: Column | None = None
    """The address of the article that each row is from."""
    covers: NDArray[np.int64] | None = None
    """[stretches, 2] of Unix time that the rows stand for, if not simply their first to last."""


def plain_name(heading: str) -> str:
    """Give one spelling to `Actor1Name`, `actor1_name` and `"ACTOR1 NAME"`."""
    return re.sub(r"[\W_]", "", heading.casefold())


def find_header(sample: Sample, *headings: str) -> tuple[int, dict[str, int]] | None:
    """Return the first row that has one of the `headings`, and its columns by their plain names."""
    for index, row in enumerate(sample):
        # One search through the whole row spares most rows the work on each cell.
        letters = "".join(row).encode().lower().translate(None, b"_ .-")
        if not any(heading.encode() in letters for heading in headings):
            continue
        positions: dict[str, int] = {}
        for position, cell in enumerate(row):
            positions.setdefault(plain_name(cell), position)
        if positions.keys() & headings:
            return index, positions
    return None


def first_row_after_title(sample: Sample) -> int:
    """Return the first row that has more than one filled cell."""
    return next((index for index, row in enumerate(sample) if sum(map(bool, row)) > 1), 0)


def widths_under(sample: Sample, header_row: int) -> tuple[int, ...]:
    """Return the header's width, and the rows' if only separators at the line's end differ."""
    header, rows = sample[header_row], sample[header_row + 1 :]
    width = len(header)
    if any(len(row) >= width and sum(map(bool, row)) >= 3 for row in sample[:header_row]):
        raise InputError("a row above the header could be a title or data. Remove it.")
    usual = Counter(map(len, rows)).most_common(1)[0][0] if rows else width
    if usual == width:
        return (width,)
    surplus = [row[min(width, usual) :] for row in (header, *rows) if len(row) in (width, usual)]
    is_padding = not any("".join(cells).strip() for cells in surplus)
    return (usual, width) if is_padding else (width,)


def require(
    feed: str, headings: dict[str, str], positions: dict[str, int], hints: dict[str, str]
) -> dict[str, int]:
    """Return the position of each role's heading. `hints` say what to do about a missing one."""
    for role, heading in headings.items():
        if plain_name(heading) not in positions:
            raise NotEventsError(f"{feed} without the column {heading}.{hints.get(role, '')}")
    return {role: positions[plain_name(heading)] for role, heading in headings.items()}


def actor(cells: Cells, role: str, actors: str, capitals: bool = False) -> Column:
    """Return the names of the subjects or the objects, as the choice of `--actors` has them."""
    if actors == "country":
        return cells[f"{role} country"].look_up(country_name)
    names = cells[role].map(pc.utf8_upper) if capitals else cells[role]
    if actors == "name-country":
        return names.join(actor(cells, role, "country"), _with_country)
    return names


def _with_country(names: pa.Array, countries: pa.Array) -> pa.Array:
    """Write `POLICE (Benin)`, but not `BENIN (Benin)` or `Police (Benin) (Benin)`."""
    # The text in a name's last brackets or, without any, the whole name.
    places = pc.replace_substring_regex(names, r"^.*\((.*)\)$", r"\1").dictionary_encode()
    stated = Column(places.indices.fill_null(0).to_numpy(), places.dictionary).look_up(country_name)
    if not len(stated.values):
        return names
    stays = pc.equal(stated.values.take(stated.codes), countries).fill_null(True)
    return pc.if_else(stays, names, pc.binary_join_element_wise(names, " (", countries, ")", ""))
