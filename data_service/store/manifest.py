"""The manifest: the JSON file that says what one version of a store holds. See docs/formats.md."""

from typing import Any

from pydantic import Field

from cluster.common.records import Record
from data_service.core.facts import Kind
from data_service.core.layouts import Layout

FORMAT = 3
EARLIEST, LATEST = -(2**62), 2**62  # Before and after every time.


class StoreCounts(Record):
    rows_read: int
    facts: int
    dropped: dict[str, int]
    """Rows that did not become facts, by reason."""
    entities: int
    relations: int


class Part(Record):
    """The files of the events from time `first` to time `last`. Parts do not overlap."""

    first: int = EARLIEST
    last: int = LATEST
    facts: tuple[str, ...] = ()
    issues: tuple[str, ...] = ()
    """Hashes of each ICEWS event's versions, by which later revisions are recognised."""
    reports: tuple[str, ...] = ()
    """Which sources state each fact. A part of an earlier format, or of a benchmark, has none."""


class NamesDigest(Record):
    """Identifies a store's ids. A later version, or a copy, starts with the same names."""

    entities: int
    relations: int
    digest: str


class FollowedStore(NamesDigest):
    """The store that a model takes its new events from."""

    store: str | None
    """Its URL. An exported model has none."""
    version: int = 0
    """The last one that the model has taken in; 0 if that is not known."""


class Update(Record):
    """What the workers need to know about one update of a forecaster."""

    stage: int
    base: int
    """The version of the model that the update starts from."""
    store_version: int
    learned_before: int
    """The last time that the base model had learned from."""
    new_file: str | None
    """The events that the base model has not seen. None if events were only withdrawn."""
    calibration: dict[str, Any]


class StoreManifest(Record):
    kind: Kind
    fingerprint: str
    synthetic: bool
    layout: Layout
    counts: StoreCounts
    fact_files: list[str]
    entity_files: list[str]
    relation_files: list[str]

    shards: list[Part] | None = None
    """Events that were written at once, if they are too many for one shard."""
    times_files: list[str] | None = None
    """Their counts add up to the number of facts at each time."""
    times_file: str | None = None
    """The same in format 2, as one file."""
    untrained_file: str | None = None
    """The entities that no training event names, and whose words a model must not learn from."""
    shard_facts: int | None = None
    """The size of a shard of snapshots, if their facts are too many for one."""

    # Only a store that raw files were ingested into has these.
    choices: dict[str, str] | None = None
    """The `FactOptions` that it was created with."""
    clock: str | None = None
    parts: list[Part] | None = None
    checksum: int | None = None
    covered_until: int | None = None
    """The second that its source files reach to."""
    source_files: tuple[str, ...] = ()
    files: int | None = None
    malformed: int | None = None
    fates: dict[str, dict[str, int]] | None = None
    """How many rows had each outcome, by CAMEO root."""
    feeds_file: str | None = None
    entities_by_feed: dict[str, int] | None = None
    aliases_file: str | None = None
    columns_by_header: dict[str, str] = Field(default_factory=dict)
    """The `--columns` that were given for tables with a header, by a hash of that header."""
    report_files: list[str] | None = None
    """Which sources state each fact of a store of snapshots."""
    untraced_until: int | None = None
    """The `covered_until` of the files that an earlier format has taken."""
    last_correction: int | None = None
    """The last version that has done anything but add facts."""
    restores: int | None = None
    """If this version is a rollback, the version that it went back to."""

    # Only the facts inside an updated or exported model have these.
    update: Update | None = None
    followed: FollowedStore | None = None
