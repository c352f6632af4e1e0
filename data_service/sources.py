"""What `--data` can name: a store, a folder in a benchmark's layout, or a catalogue entry."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cluster.errors import InputError, did_you_mean
from cluster.storage import Folder, default_storage
from data_service.benchmark import read_benchmark
from data_service.catalogue import Entry, catalogue, download
from data_service.demo import demo_events
from data_service.graph import Graph, Kind
from data_service.store import Store

DEMO = "demo"
Url = str | os.PathLike[str]


def open_data(source: Url, kind: Kind) -> Store | Graph:
    """The store that `source` names or, for plain files, their checked content."""
    name = source.casefold() if isinstance(source, str) else None
    data: Store | Graph
    if name == DEMO:
        data = demo_events()
    elif name in catalogue():
        data = _catalogue_store(catalogue()[name])
    else:
        folder = Folder.at(source)
        data = Store.find(folder) or read_files(folder)
    if data.kind != kind:
        raise InputError(f"{source} holds {data.kind}, and this learner needs {kind}.")
    return data


def read_files(folder: Folder) -> Graph:
    if not folder.names():
        names = [DEMO, *(entry.name for entry in catalogue().values())]
        hint = did_you_mean(folder.name, names) if folder.is_local else ""
        raise InputError(
            f"{folder} is not a folder with files in it, nor one of {', '.join(names)}.{hint}"
        )
    return read_benchmark(folder)


def ingest(source: Url, to: Url) -> dict[str, Any]:
    """Fill the store at `to` from the folder `source`, and `describe` it."""
    return _description(Store.create(Folder.at(to), read_files(Folder.at(source))))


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
