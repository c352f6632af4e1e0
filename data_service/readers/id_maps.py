"""The files that name the ids in a folder of splits."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from cluster.common.errors import InputError
from data_service.readers.feeds.events import Events
from data_service.readers.splits import SplitFolder, stem_of
from data_service.readers.syntax.archives import unpacked
from data_service.readers.syntax.columns import Column
from data_service.readers.syntax.files import File
from data_service.readers.tables import table_in

SPARE_COLUMNS = 8  # Such as YAGO's dates.


@dataclass(frozen=True)
class IdMap:
    file: str
    ids: pa.Array
    names: pa.Array

    def named(self, table: str, role: str, column: Column) -> Column:
        names = self.names.take(pc.index_in(column.values, self.ids))
        if len(unknown := column.values.filter(names.is_null()).drop_null()):
            raise InputError(f"{table}: the {role} {unknown[0]} is not in {self.file}.")
        return Column(column.codes, names)

    def lists(self, column: Column) -> bool:
        return bool(pc.all(pc.is_in(column.values.drop_null(), self.names)).as_py())


@dataclass(frozen=True)
class IdMaps:
    entities: IdMap | None = None
    relations: IdMap | None = None

    @classmethod
    def of(cls, folder: SplitFolder, files: list[File]) -> "IdMaps":
        kinds, maps = {table: kind for kind, table in folder.maps.items()}, {}
        for file in files:
            if any(f"{table}/".startswith(f"{file.url}/") for table in kinds):
                with unpacked(file) as members:
                    for table, stream in members:
                        if table in kinds:
                            maps[kinds[table]] = _read_map(file, table, stream)
        return cls(**maps)

    def named(self, table: str, events: Events) -> Events:
        """Put names in place of ids. A table that has names already stays as it is."""
        subject, relation, target = events.subject, events.relation, events.object
        if not all(_are_ids(column.values) for column in (subject, relation, target)):
            if self.relations and self.relations.lists(target) > self.relations.lists(relation):
                raise InputError(
                    f"{table} has the relations of {self.relations.file} in place of its objects. "
                    "Likelier: --columns 1,3,2"
                )
            return events
        if self.entities:
            subject = self.entities.named(table, "subject", subject)
            target = self.entities.named(table, "object", target)
        if self.relations:
            relation = self.relations.named(table, "relation", relation)
        return replace(events, subject=subject, relation=relation, object=target)


def _read_map(file: File, table: str, stream: IO[bytes]) -> IdMap | None:
    roles = ("name", "id") if stem_of(table).endswith(("2id", "_to_id")) else ("id", "name")
    try:
        columns = table_in(file, table, stream, roles, SPARE_COLUMNS).columns
    except InputError:
        if stem_of(table) in ("entities", "relations"):  # Often that is a mere list of names.
            return None
        raise
    ids, names = (pa.array(columns[role].texts(), "str") for role in ("id", "name"))
    if not _are_ids(ids):
        ids, names = names, ids
    if not _are_ids(ids):
        return None
    for column in (ids, names):
        text, count = Counter(column.to_pylist()).most_common(1)[0]
        if count > 1:
            raise InputError(f"{table} has {text!r} on {count} lines.")
    return IdMap(table, ids, names)


def _are_ids(texts: pa.Array) -> bool:
    return bool(pc.all(pc.utf8_is_decimal(texts)).as_py())
