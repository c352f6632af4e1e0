"""ICEWS as Harvard Dataverse serves it. Columns are taken by name: releases differ in them."""

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_service.core.clock import DAY, Times
from data_service.readers.feeds import codebooks
from data_service.readers.feeds.dates import DateReader
from data_service.readers.feeds.events import (
    HEADER_ROWS,
    Events,
    actor,
    find_header,
    plain_name,
    require,
    widths_under,
)
from data_service.readers.feeds.options import FactOptions, FileOptions
from data_service.readers.syntax.columns import Cells, Column
from data_service.readers.syntax.files import NotEventsError
from data_service.readers.syntax.layout import MISSING, Chunk, Sample, TableLayout

OPTIONAL = {"relation": "CAMEO Code", "text": "Event Text", "id": "Event ID"}
ICEWS_MISSING = (*MISSING, "None", "NA")  # ICEWS spells countries out, so NA is not Namibia.
DAY_BITS = 20  # The low bits of an event's key, which hold its day.
HINTS = {"object": " A table with no second actor holds no facts."}


def recognise(sample: Sample, choices: FactOptions) -> TableLayout | None:
    """Return the layout if the sample is of ICEWS."""
    found = find_header(sample[:HEADER_ROWS], "cameocode", "eventtext")
    if not found:
        return None
    header_row, positions = found
    if "sourcename" not in positions and "sourcecountry" not in positions:
        return None
    if choices.actors == "code":
        raise NotEventsError("ICEWS, whose files have no actor codes. Choose other --actors.")
    headings = {"day": "Event Date"}
    for role, end in (("subject", "Source"), ("object", "Target")):
        if choices.actors != "country":
            headings[role] = f"{end} Name"
        if choices.actors.endswith("country"):
            headings[f"{role} country"] = f"{end} Country"
    for role, heading in OPTIONAL.items():
        if plain_name(heading) in positions:
            headings[role] = heading
    columns = require("ICEWS", headings, positions, HINTS)
    widths = widths_under(sample, header_row)
    return TableLayout("icews", columns, widths, header_row + 1, sample[header_row], ICEWS_MISSING)


class Reader:
    """Turns the chunks of one ICEWS file into events."""

    def __init__(
        self, file: str, layout: TableLayout, choices: FactOptions, reading: FileOptions
    ) -> None:
        self._choices = choices
        # The releases without a code column are the ones that write 1/2/2017, month first.
        is_2017 = "relation" not in layout.columns
        self._dates = DateReader(file, reading.date_order, "mdy" if is_2017 else None, serials=True)

    def __call__(self, cells: Cells, chunk: Chunk) -> Events:
        subject = actor(cells, "subject", self._choices.actors)
        target = actor(cells, "object", self._choices.actors)
        times = self._dates.seconds(cells["day"].values)[cells["day"].codes]
        keys = _keys(cells["id"], times) if "id" in cells else None
        return Events(subject, self._relations(cells), target, times, duration=DAY, keys=keys)

    def _relations(self, cells: Cells) -> Column:
        """Name relations by their codes, and by their texts where a code is missing or bad."""
        if "text" not in cells:
            return cells["relation"].look_up(self._name_of_code)
        by_text = cells["text"].look_up(self._name_of_text)
        if "relation" not in cells:
            return by_text
        return cells["relation"].look_up(self._name_of_code).join(by_text, pc.coalesce)

    def _name_of_code(self, code: str) -> str | None:
        return codebooks.relation_name(codebooks.restored(code), self._choices.cameo)

    def _name_of_text(self, text: str) -> str | None:
        return codebooks.relation_name(codebooks.code_of_text(text) or "", self._choices.cameo)


def _keys(ids: Column, times: Times) -> NDArray[np.int64]:
    """Pack each id with its day. An id alone is no key: ICEWS has used 145,000 of them twice."""
    (digits,) = pc.extract_regex(ids.values, r"^(?P<id>\d{1,12})(?:\.0)?$").flatten()
    numbers = digits.cast("int64").fill_null(-1).to_numpy()[ids.codes] + 1  # 0 stands for none.
    days = (times // DAY) % 2**DAY_BITS
    return np.where(numbers > 0, (numbers << DAY_BITS) | days, 0)
