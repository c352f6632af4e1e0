"""The functions behind `merge` and `rollback`, and how every correction is published."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Folder, Url
from cluster.storage.lease import shared_writer
from cluster.storage.versions import outlasts_clean
from data_service.commands.description import description
from data_service.corrections.applying import corrected, rolled_back
from data_service.corrections.changes import MergeEntities
from data_service.provenance.aliases import Aliases
from data_service.readers.vocabulary import Vocabulary
from data_service.store.store import Store, open_store, publish_change


def merge(url: Url, *, aliases: Url) -> dict[str, Any]:
    """Move the facts of each alias in a file of `alias, name` rows to its name.

    The store keeps the aliases for later ingests. Returns as `retract` does.
    """
    return publish_correction(url, partial(_merged, file=Folder.at(aliases)))


def rollback(url: Url, *, to: int | None = None) -> dict[str, Any]:
    """Undo the store's last change, or go back to the version `to`. Returns as `retract` does."""
    return publish_correction(url, partial(rolled_back, version=to))


def publish_correction(url: Url, correct: Callable[[Store], Store]) -> dict[str, Any]:
    def change(store: Store | None) -> tuple[Store, Store]:
        assert store
        changed = correct(store)
        if not changed.manifest.counts.facts:
            raise InputError(f"That would leave {store.folder} without facts. Start a new store.")
        return changed, store

    folder = outlasts_clean(open_store)(Folder.for_results(url).url).folder
    with shared_writer(folder) as confirm:
        after, before = publish_change(folder, change, confirm)
        removed = before.manifest.counts.facts - after.manifest.counts.facts
        if after is before:
            say("That changes nothing. The store stays as it is.")
        elif restored := after.manifest.restores:
            say(f"Version {after.version} has the facts of version {restored} again.")
        else:
            say(f"Version {after.version} has {removed:,} facts fewer. `rollback` undoes that.")
        return description(after) | {"correction": {"facts_removed": removed}}


def _merged(store: Store, file: Folder) -> Store:
    entities = Vocabulary(store.entities, "entity", owner="store")
    known = set(pc.utf8_lower(pa.array(store.entities, "str")).to_pylist())

    def spelling(alias: str, name: str) -> str:
        """A name that takes facts over must have an id. Any other is for later files."""
        if alias in known:
            return entities.names[entities.id_of_spelling(name)]
        say(f"The store has no name {alias!r}, in any letter case. It is kept for later files.")
        return name

    aliases = Aliases.of(store).with_file(file, spelling)
    new_ids = np.arange(len(store.entities))
    for old, new in aliases.renamed(store.entities).items():
        new_ids[entities.id_of_spelling(old)] = entities.id_of_spelling(new)
    return corrected(store, MergeEntities(new_ids, aliases.write(store.versions)))
