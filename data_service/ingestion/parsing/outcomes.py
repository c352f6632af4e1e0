"""Which outcome a row has, as far as the row alone tells it."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_service.provenance.accounts import KEPT, NO_ROOT, RowOutcomes
from data_service.readers.feeds.codebooks import root_of
from data_service.readers.feeds.dates import NO_TIME
from data_service.readers.feeds.events import Events
from data_service.readers.syntax.blocks import BLANK, UNDECODED
from data_service.readers.syntax.columns import Cells, Column, Mask, may_contain
from data_service.readers.syntax.layout import Chunk, TableLayout

NOT_UTF8, FAR_DATE = "not UTF-8", "far-off date"

PARSING_OUTCOMES = (KEPT, "no actor", "no relation", NOT_UTF8, "bad date", "bad code", FAR_DATE)
OutcomeCodes = NDArray[np.int64]
"""For each row, the position of its outcome in PARSING_OUTCOMES, or NOT_A_ROW."""
NOT_A_ROW = -1  # An empty line or a repeated header, which is not counted.
KEPT_CODE = PARSING_OUTCOMES.index(KEPT)
FIRST_MALFORMED_CODE = PARSING_OUTCOMES.index(NOT_UTF8)


def classify_rows(events: Events, cells: Cells, chunk: Chunk, layout: TableLayout) -> OutcomeCodes:
    names = (events.subject, events.relation, events.object)
    no_relation = events.relation.is_missing
    if layout.feed != "table":
        # A code that is in the file, but not in CAMEO, is a bad code rather than a missing one.
        no_relation = no_relation & cells.get("relation", events.relation).is_missing
    # The first of these that applies to a row is its outcome.
    applies = {
        NOT_UTF8: _has_undecodable_name(names),
        "no actor": events.subject.is_missing | events.object.is_missing,
        "no relation": no_relation,
        "bad code": events.relation.is_missing,
        "bad date": np.False_ if events.times is None else events.times == NO_TIME,
    }
    reason_codes = [PARSING_OUTCOMES.index(reason) for reason in applies]
    codes = np.select(list(applies.values()), reason_codes, KEPT_CODE)

    has_no_relation = events.relation.is_missing | ("relation" not in cells)
    has_no_names = events.subject.is_missing & events.object.is_missing & has_no_relation
    for row in np.flatnonzero(has_no_names):
        if BLANK.fullmatch(chunk.text_of(chunk.lines[row])):
            codes[row] = NOT_A_ROW
    if layout.header:
        codes[_repeats_header(cells, layout.columns, layout.header, len(codes))] = NOT_A_ROW
    return codes


def count_by_root(relation: Column, codes: OutcomeCodes) -> RowOutcomes:
    """Count the classified rows by the CAMEO root of their relation and by their outcome."""
    # Roots run from 01 to 20, which leaves 0 for none. Each pair is packed into one integer.
    roots = np.array([int(root_of(name) or 0) for name in relation.values.to_pylist()])
    pairs = roots[relation.codes] * len(PARSING_OUTCOMES) + codes
    outcomes: RowOutcomes = Counter()
    for pair, count in enumerate(np.bincount(pairs[codes != NOT_A_ROW]).tolist()):
        if count:
            root, code = divmod(pair, len(PARSING_OUTCOMES))
            outcomes[f"{root:02d}" if root else NO_ROOT, PARSING_OUTCOMES[code]] = count
    return outcomes


def _has_undecodable_name(names: Iterable[Column]) -> Mask | np.bool_:
    masks = [
        column.where(pc.match_substring(column.values, UNDECODED))
        for column in names
        if may_contain(column.values, UNDECODED)  # Much faster, and nearly always false.
    ]
    return np.any(masks, axis=0)


def _repeats_header(cells: Cells, columns: dict[str, int], header: list[str], rows: int) -> Mask:
    """Find the header lines that remain inside a file that was concatenated from several."""
    is_header = np.ones(rows, bool)
    for role, position in columns.items():
        if not is_header.any():
            break
        heading = header[position].strip('" ').lower()
        texts = pc.utf8_ltrim(pc.utf8_lower(cells[role].values), '\ufeff"')
        is_header &= cells[role].where(pc.equal(texts, heading))
    return is_header
