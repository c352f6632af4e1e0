"""Other spellings of names, which is how two feeds come to share their actors."""

import json
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service.readers.tables import read_table
from data_service.store.store import Store


@dataclass(frozen=True)
class Aliases:
    """A mapping from other spellings of names to the spellings that the store uses."""

    names: dict[str, str] = field(default_factory=dict)
    """The name for each alias. The aliases are in lower case."""

    @classmethod
    def of(cls, store: Store | None, file: Folder | None = None) -> "Aliases":
        """Combine the store's aliases with those in a file of `alias, name` rows."""
        names = {}
        if store and store.manifest.aliases_file:
            names = store.folder.read_json(store.manifest.aliases_file)
        if file is None:
            return cls(names)

        table = read_table(file.parent, file.name, ("alias", "name"))
        # Arrow lowers the case here as in `apply`: Python differs from it on a few letters.
        keys = table.columns["alias"].map(pc.utf8_lower).texts()
        for row, (alias, name) in enumerate(table.rows()):
            known_name = names.setdefault(keys[row], name)
            if known_name != name:
                table.refuse(row, f"{alias!r} is an alias of {known_name!r} already.")

        aliases = cls(names)
        if renamed := aliases._first_renamed(list(names.values())):
            old, new = renamed
            raise InputError(f"{file}: {old!r} has aliases, and is one of {new!r}.")
        if renamed := aliases._first_renamed(store.entities if store else []):
            old, new = renamed
            raise InputError(
                f"{file}: {old!r} has an id in the store, and ids never change. "
                f"Make {new!r} its alias instead, or start a new store."
            )
        return aliases

    def apply(self, spellings: pa.Array) -> pa.Array:
        """Replace each alias, in any letter case, by its name."""
        if not self.names:
            return spellings
        aliases, names = self._arrays
        positions = pc.index_in(pc.utf8_lower(spellings), aliases)
        return pc.coalesce(names.take(positions), spellings)

    def as_json(self) -> bytes:
        return json.dumps(self.names, sort_keys=True, ensure_ascii=False).encode()

    def _first_renamed(self, names: list[str]) -> tuple[str, str] | None:
        """Return the first of `names` that `apply` changes, and what it becomes."""
        pairs = zip(names, self.apply(pa.array(names, "str")).to_pylist(), strict=True)
        return next(((old, new) for old, new in pairs if old != new), None)

    @cached_property
    def _arrays(self) -> tuple[pa.Array, pa.Array]:
        return pa.array(list(self.names), "str"), pa.array(list(self.names.values()), "str")
