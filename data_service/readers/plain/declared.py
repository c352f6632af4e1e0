"""Feeds that are plain tables with known headings. A new one is a line in DECLARED."""

from dataclasses import dataclass, field

from data_service.core.facts import COLUMNS
from data_service.readers.feeds.events import HEADER_ROWS, find_header, plain_name, widths_under
from data_service.readers.syntax.layout import MISSING, Feed, Sample, TableLayout


@dataclass(frozen=True)
class Declaration:
    headings: tuple[str, str, str, str]
    """Of the subject, the relation, the object and the time."""
    event_id: str | None = None
    """The heading of an id that an event keeps when it is revised."""
    relations: dict[str, str] = field(default_factory=dict)
    """The words for relations that the feed writes as codes."""
    actor_separator: str | None = None
    """Stands between several actors in one cell."""


DECLARED: dict[Feed, Declaration] = {
    "acled": Declaration(("actor1", "event_type", "actor2", "event_date"), "event_id_cnty"),
    "ucdp": Declaration(
        ("side_a", "type_of_violence", "side_b", "date_start"),
        relations={
            "1": "state-based conflict",
            "2": "non-state conflict",
            "3": "one-sided violence",
        },
    ),
    "polecat": Declaration(
        ("Actor Name", "Event Type", "Recipient Name", "Event Date"), actor_separator=";"
    ),
}


def recognise(feed: Feed, sample: Sample) -> TableLayout | None:
    declaration = DECLARED[feed]
    names = [plain_name(heading) for heading in declaration.headings]
    found = find_header(sample[:HEADER_ROWS], names[0])
    if not found or not found[1].keys() >= set(names):
        return None
    header_row, positions = found
    columns = {role: positions[name] for role, name in zip(COLUMNS["events"], names, strict=True)}
    if declaration.event_id and plain_name(declaration.event_id) in positions:
        columns["id"] = positions[plain_name(declaration.event_id)]
    # These feeds spell their actors out, so NA is not Namibia.
    missing = (*MISSING, "NA", "None")
    widths = widths_under(sample, header_row)
    return TableLayout(feed, columns, widths, header_row + 1, sample[header_row], missing)
