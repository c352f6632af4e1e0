"""What `--data` can name: a store, a folder in a benchmark's layout, or a catalogue entry."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cluster.errors import InputError, did_you_mean
from cluster.storage import Folder, default_storage
from data_service.benchmark import FILES, read_benchmark
from data_service.catalogue import Entry, catalogue, download
from data_service.demo_events import demo_events
from data_service.demo_graph import demo_snapshots
from data_service.graph import Graph, Kind
from data_service.snapshots import read_snapshots, snapshot_folders
from data_service.store import Store
from data_service.tables import find_file

DEMO = "demo"
Url = str | os.PathLike[str]


def open_data(source: Url, kind: Kind) -> Store | Graph:
    """The store that `source` names or, for plain files, their checked content."""
    name = source.casefold() if isinstance(source, str) else None
    if name == DEMO:
        return demo_events() if kind == "events" else demo_snapshots()
    found: Entry | Store | Graph
    if name in catalogue():
        found = catalogue()[name]
    else:
        place = Folder.at(source)
        found = Store.find(place) or read_files(place, kind)
    if found.kind != kind:
        raise InputError(f"{source} holds {found.kind}, and this learner needs {kind}.")
    return _catalogue_store(found) if isinstance(found, Entry) else found


def read_files(place: Folder, expected: Kind | None = None) -> Graph:
    """Files in either benchmark layout. `expected` decides where their names do not."""
    if place.is_file():
        if expected == "events":
            raise InputError(f"{place} is a file. Events need a folder with {', '.join(FILES)}.")
        return read_snapshots(place)
    if not (present := place.names()):
        names = [DEMO, *(e.name for e in catalogue().values() if expected in (e.kind, None))]
        hint = did_you_mean(place.name, names) if place.is_local else ""
        raise InputError(
            f"{place} is not a folder with files in it, nor one of {', '.join(names)}.{hint}"
        )
    if not find_file(place, "train.txt", present) and snapshot_folders(place):
        return read_snapshots(place)
    is_events = expected == "events" or find_file(place, "entity2id.txt", present)
    return read_benchmark(place) if is_events else read_snapshots(place)


def ingest(source: Url, to: Url) -> dict[str, Any]:
    """Fill the store at `to` from the folder `source`, and `describe` it."""
    return _description(Store.create(Folder.for_results(to), read_files(Folder.at(source))))


def describe(url: Url) -> dict[str, Any]:
    """What the newest version of a store holds."""
    store = Store.find(Folder.at(url))
    if store is None:
        raise InputError(f"{url} is not a store. `python -m data_service ingest` makes one.")
    return _description(store)


def _description(store: Store) -> dict[str, Any]:
    return {
        "store": store.folder.url,
        "version": store.version,
        "kind": store.kind,
        "synthetic": store.synthetic,
        **store.manifest["counts"],
        "layout": store.layout,
    }


def _catalogue_store(entry: Entry) -> Store:
    folder = default_storage() / "data" / entry.name
    if store := Store.find(folder):
        return store
    with TemporaryDirectory() as downloads:
        download(entry, Path(downloads))
        return Store.create(folder, read_files(Folder.at(downloads)))
