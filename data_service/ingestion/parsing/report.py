"""What parsing has found in one table."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from data_service.core.histogram import Histogram, add_up
from data_service.ingestion.parsing.outcomes import FAR_DATE
from data_service.provenance.accounts import RowOutcomes
from data_service.provenance.coverage import Stretches, as_stretches
from data_service.readers.syntax.layout import Feed

TimeFormat = Literal["dates", "numbers", "none"]
"""How a table or a store tells time. Triples without time have `none`."""


@dataclass
class Report:
    """What parsing found in one table, which is a file or a member of an archive."""

    name: str
    file: str
    """The URL of its file."""
    stamp: str | None
    """Identifies its file without reading it. See `Parser.stamp`."""
    skipped: str = ""
    """If it cannot be used, the reason, as the end of a sentence that begins "It is"."""
    digest: str = ""
    """A hash of its text, by which a copy under another name is recognised."""
    feed: Feed = "table"
    time: TimeFormat | None = None
    """None until a row has been kept."""
    rows: RowOutcomes = field(default_factory=Counter)
    malformed: int = 0
    first_malformed: str = ""
    """A sentence for messages, which quotes the first malformed row."""
    side_file: str | None = None
    """The file in the store that lists its malformed rows."""
    covered_until: int | None = None
    """The second up to which its events reach."""
    covers: Stretches = field(default_factory=lambda: as_stretches([]))
    times: Histogram = field(default_factory=lambda: add_up([]))
    """Of the rows that were kept, in the store's unit."""
    dates_digest: str = ""
    """A hash of the rows' times, far-off ones too, which tells two orders of dates apart."""
    columns: dict[str, str] = field(default_factory=dict)
    """The heading or the number of the column that each role was taken from."""
    header_key: str | None = None
    example: list[str | int] = field(default_factory=list)
    """Its first fact, by name."""
    notes: list[str] = field(default_factory=list)
    split: str | None = None
    """`train`, `valid` or `test`, if it is one of a folder of splits."""
    split_folder: str | None = None

    @property
    def far_dates(self) -> int:
        return sum(count for (_, outcome), count in self.rows.items() if outcome == FAR_DATE)


def rows_read(reports: list[Report]) -> int:
    return sum(report.rows.total() for report in reports)


def most_malformed(reports: list[Report]) -> Report:
    return max(reports, key=lambda report: report.malformed)
