"""ICEWS as Harvard Dataverse serves it. Columns are taken by name: releases differ in them."""

import numpy as np
import pyarrow.compute as pc

from data_service.core.clock import DAY
from data_service.readers.feeds import codebooks
from data_service.readers.feeds.dates import DateReader
from data_service.readers.feeds.events import Events, actor, find_header, require, widths_under
from data_service.readers.feeds.options import FactOptions, FileOptions
from data_service.readers.syntax.columns import Cells
from data_service.readers.syntax.files import NotEventsError
from data_service.readers.syntax.layout import Chunk, Sample, TableLayout

OPTIONAL = {"relation": "CAMEO Code", "text": "Event Text", "id": "Event ID"}
MISSING = (
    *TableLayout.missing,
    "None",
    "NA",
)  # ICEWS spells countries out, so NA is not Namibia here.
HINTS = {"object": " A table with no second actor holds no facts."}


def recognise(sample: Sample, choices: FactOptions) -> TableLayout | None:
    found = find_header(sample[:10], "cameocode", "eventtext")
    if not found or not found[1].keys() & {"sourcename", "sourcecountry"}:
        return None
    index, positions = found
    if choices.actors == "code":
        raise NotEventsError("ICEWS, whose files have no actor codes. Choose other --actors.")
    headings = {"day": "Event Date"}
    for role, end in (("subject", "Source"), ("object", "Target")):
        if choices.actors != "country":
            headings[role] = f"{end} Name"
        if choices.actors.endswith("country"):
            headings[f"{role} country"] = f"{end} Country"
    headings |= {r: h for r, h in OPTIONAL.items() if h.casefold().replace(" ", "") in positions}
    columns = require("ICEWS", headings, positions, HINTS)
    return TableLayout(
        "icews", columns, widths_under(sample, index), index + 1, sample[index], MISSING
    )


class Reader:
    def __init__(
        self, file: str, layout: TableLayout, choices: FactOptions, reading: FileOptions
    ) -> None:
        self._choices = choices
        # The releases without a code column are the ones that write 1/2/2017, month first.
        is_2017 = "relation" not in layout.columns
        self._dates = DateReader(file, reading.date_order, "mdy" if is_2017 else None, serials=True)

    def __call__(self, cells: Cells, chunk: Chunk) -> Events:
        def named(code: str | None) -> str | None:
            return codebooks.relation_name(code or "", self._choices.cameo)

        relations = []
        if "relation" in cells:
            relations.append(cells["relation"].look_up(lambda c: named(codebooks.restored(c))))
        if "text" in cells:  # It stands in for a code that is missing or, like 13y, is none.
            relations.append(cells["text"].look_up(lambda t: named(codebooks.code_of_text(t))))
        relation = relations[0].join(relations[-1], pc.coalesce)

        times, keys = self._dates.seconds(cells["day"].values)[cells["day"].codes], None
        if "id" in cells:
            digits = pc.extract_regex(cells["id"].values, r"^(?P<id>\d{1,12})(?:\.0)?$").flatten()[
                0
            ]
            ids = digits.cast("int64").fill_null(-1).to_numpy()[cells["id"].codes] + 1
            # An id alone is no key: ICEWS has used 145,000 of them twice.
            keys = np.where(ids > 0, ids << 20 | times // DAY % 2**20, 0)
        subject, target = (actor(cells, r, self._choices.actors) for r in ("subject", "object"))
        return Events(subject, relation, target, times, lasts=DAY, keys=keys)
