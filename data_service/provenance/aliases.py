"""Other spellings of names, which is how two feeds come to share their actors."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from cluster.common.errors import InputError
from cluster.storage.folder import Folder, parse_json
from cluster.storage.integrity import read_checked
from cluster.storage.versions import Versions
from data_service.readers.tables import read_table
from data_service.store.store import Store


@dataclass(frozen=True)
class Aliases:
    """A mapping from other spellings of names to the spellings that the store uses."""

    names: dict[str, str] = field(default_factory=dict)
    """The name for each alias. The aliases are in lower case."""

    @classmethod
    def of(cls, store: Store | None, file: Folder | None = None) -> "Aliases":
        """Combine the store's aliases with those in a file, which must not rename a known name."""
        stored = cls()
        if store and (name := store.manifest.aliases_file):
            stored = cls(parse_json(read_checked(store.folder, name), store.folder / name))
        if file is None:
            return stored
        aliases, entities = stored.with_file(file), store.entities if store else []
        renamed = aliases.renamed(entities).items() - stored.renamed(entities).items()
        if store and renamed:
            old, new = min(renamed)
            raise InputError(
                f"{file}: {old!r} has an id in the store. To join it with {new!r}, run "
                f"`python -m data_service merge {store.folder} --aliases {file}` first."
            )
        return aliases

    def with_file(
        self, file: Folder, spelling: Callable[[str, str], str] | None = None
    ) -> "Aliases":
        """Add a file of `alias, name` rows. `spelling(alias, name)` may correct each name."""
        table = read_table(file.parent, file.name, ("alias", "name"))
        # Arrow lowers the case here as in `apply`: Python differs from it on a few letters.
        keys = table.columns["alias"].map(pc.utf8_lower).texts()
        given: dict[str, str] = {}
        for row, (alias, name) in enumerate(table.rows()):
            name = spelling(keys[row], name) if spelling else name
            known_name = given.setdefault(keys[row], self.names.get(keys[row], name))
            # An earlier merge may have moved the name on, and the alias with it.
            if known_name not in (name, self.renamed([name]).get(name)):
                table.refuse(row, f"{alias!r} is an alias of {known_name!r} already.")

        # The aliases of a name that now becomes one itself go with it.
        moved = Aliases(given).renamed(list(self.names.values()))
        aliases = Aliases(
            {alias: moved.get(name, name) for alias, name in self.names.items()} | given
        )
        for old, new in aliases.renamed(list(aliases.names.values())).items():
            raise InputError(f"{file}: {old!r} has aliases, and is one of {new!r}.")
        return aliases

    def apply(self, spellings: pa.Array) -> pa.Array:
        """Replace each alias, in any letter case, by its name."""
        if not self.names:
            return spellings
        aliases, names = self._arrays
        positions = pc.index_in(pc.utf8_lower(spellings), aliases)
        return pc.coalesce(names.take(positions), spellings)

    def renamed(self, names: list[str]) -> dict[str, str]:
        """Return those of `names` that `apply` changes, and what they become."""
        pairs = zip(names, self.apply(pa.array(names, "str")).to_pylist(), strict=True)
        return {old: new for old, new in pairs if old != new}

    def write(self, versions: Versions) -> str | None:
        content = json.dumps(self.names, sort_keys=True, ensure_ascii=False).encode()
        return versions.add_file("aliases", ".json", content) if self.names else None

    @cached_property
    def _arrays(self) -> tuple[pa.Array, pa.Array]:
        return pa.array(list(self.names), "str"), pa.array(list(self.names.values()), "str")
