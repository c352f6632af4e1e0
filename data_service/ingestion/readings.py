"""Telling the user how the tables were read."""

from cluster.common.records import Record
from cluster.common.shell import say
from data_service.ingestion.parsing.report import Report
from data_service.readers.splits import split_named

READINGS_SHOWN = 10
SPLIT_WORDS = {"train": "for training", "valid": "for validation", "test": "for test"}


class Reading(Record):
    """The way in which some tables of one ingest were read."""

    source: str
    """The first of them."""
    files: int
    format: str
    split: str | None
    columns: dict[str, str]
    example: list[str | int]
    notes: list[str]


def readings_of(reports: list[Report]) -> list[Reading]:
    groups: dict[str, list[Report]] = {}
    for report in reports:
        groups.setdefault(repr([report.feed, report.split, report.columns]), []).append(report)
    return [_reading(alike) for alike in groups.values()]


def mention_readings(readings: list[Reading]) -> None:
    for reading in readings[:READINGS_SHOWN]:
        others = f" and {reading.files - 1:,} more" if reading.files > 1 else ""
        kind = "a table" if reading.format == "table" else reading.format.upper()
        purpose = f", {SPLIT_WORDS[reading.split]}" if reading.split else ""
        columns = ", ".join(
            f"{role} = {'column ' * heading.isdecimal()}{heading}"
            for role, heading in reading.columns.items()
        )
        say(f"Read {reading.source}{others} as {kind}{purpose}: {columns}.")
        if reading.example:
            say(f"  For example: {example_text(reading.example)}")
        for note in reading.notes:
            say(f"  {note}")
    if len(readings) > READINGS_SHOWN:
        say(f"{len(readings) - READINGS_SHOWN:,} more ways of reading are listed by --json.")


def example_text(fact: list[str | int]) -> str:
    triple = " → ".join(str(name)[:100] for name in fact[:3])
    return f"{triple}, at {fact[3]}" if len(fact) > 3 else triple


def _reading(alike: list[Report]) -> Reading:
    first = alike[0]
    # Notes of one kind differ only in the example after their comma.
    notes = {note.partition(", such as")[0]: note for report in alike for note in report.notes}
    for report in alike:
        if not report.split and split_named(report.name) in ("valid", "test"):
            notes["held out"] = (
                f"Warning: {report.name} is not held out, whatever its name says. "
                "For that, ingest it together with its file for training."
            )
    return Reading(
        source=first.name,
        files=len(alike),
        format=first.feed,
        split=first.split,
        columns=first.columns,
        example=next((report.example for report in alike if report.example), []),
        notes=list(notes.values()),
    )
