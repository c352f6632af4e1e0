"""Other spellings of names, which is how two feeds come to share their actors."""

import json
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service.readers.syntax.headers import read_table
from data_service.store.store import Store


@dataclass(frozen=True)
class Aliases:
    names: dict[str, str] = field(default_factory=dict)
    """By their aliases, in lower case."""

    @classmethod
    def of(cls, store: Store | None, file: Folder | None = None) -> "Aliases":
        """The store's own, and those in a file of `alias, name` rows."""
        kept = store and store.manifest.aliases_file
        names = store.folder.read_json(kept) if store and kept else {}
        if file is None:
            return cls(names)
        table = read_table(file.parent, file.name, ("alias", "name"))
        keys = pc.utf8_lower(pa.array([alias for alias, _ in table.rows], "str")).to_pylist()
        for row, (key, (alias, name)) in enumerate(zip(keys, table.rows, strict=True)):
            if names.setdefault(key, name) != name:
                table.refuse(row, f"{alias!r} is an alias of {names[key]!r} already.")
        aliases = cls(names)
        if change := aliases._first_change(list(names.values())):
            raise InputError(f"{file}: {change[0]!r} has aliases, and is one of {change[1]!r}.")
        if change := aliases._first_change(store.entities if store else []):
            raise InputError(
                f"{file}: {change[0]!r} has an id in the store, and ids never change. "
                f"Make {change[1]!r} its alias instead, or start a new store."
            )
        return aliases

    def apply(self, spellings: pa.Array) -> pa.Array:
        if not self.names:
            return spellings
        aliases, names = self._arrays
        return pc.coalesce(names.take(pc.index_in(pc.utf8_lower(spellings), aliases)), spellings)

    def as_json(self) -> bytes:
        return json.dumps(self.names, sort_keys=True, ensure_ascii=False).encode()

    def _first_change(self, names: list[str]) -> tuple[str, str] | None:
        pairs = zip(names, self.apply(pa.array(names, "str")).to_pylist(), strict=True)
        return next((pair for pair in pairs if pair[0] != pair[1]), None)

    @cached_property
    def _arrays(self) -> tuple[pa.Array, pa.Array]:
        return pa.array(list(self.names), "str"), pa.array(list(self.names.values()), "str")
