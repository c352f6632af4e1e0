"""What `--data` can name: a store, a folder in a benchmark's layout, or a catalogue entry."""

from pathlib import Path
from tempfile import TemporaryDirectory

from cluster.common.errors import InputError, did_you_mean
from cluster.storage.folder import Folder, Url, default_storage
from data_service.core.facts import Kind
from data_service.core.graph import FactSource, Graph
from data_service.datasets.benchmark import FILES, INGEST_FIRST, read_benchmark
from data_service.datasets.catalogue import Entry, catalogue, download
from data_service.datasets.demo_events import demo_events
from data_service.datasets.demo_graph import demo_snapshots
from data_service.datasets.snapshots import read_snapshots, snapshot_folders
from data_service.readers.splits import find_split_folders
from data_service.readers.syntax.files import find_file
from data_service.store.periods import cut_by_period, hold_out
from data_service.store.store import Store
from data_service.store.views import View, ViewSettings

DEMO = "demo"
WHOLE = ViewSettings()


def open_data(source: Url, kind: Kind, view: ViewSettings = WHOLE) -> Store | Graph:
    """Return the store that `source` names or, for plain files, their checked content."""
    needed = "events" if view.period else kind
    name = source.casefold() if isinstance(source, str) else None
    if name == DEMO:
        return demo_events() if needed == "events" else demo_snapshots()
    found: Entry | Store | Graph
    if name in catalogue():
        found = catalogue()[name]
    else:
        place = Folder.at(source)
        found = Store.find(place) or read_files(place, needed)
    if found.kind != needed:
        remedy = (
            " data.period=month, or another period, cuts them." if needed == "snapshots" else ""
        )
        needs = "data.period cuts" if view.period else "this learner needs"
        raise InputError(f"{source} holds {found.kind}, and {needs} {needed}.{remedy}")
    return _catalogue_store(found) if isinstance(found, Entry) else found


def select(data: Store | Graph, kind: Kind, view: ViewSettings) -> FactSource:
    """Return what a learner of `kind` gets of the data, under the `data.*` settings."""
    given = set(view.model_dump(exclude_defaults=True))
    allowed = {"valid_from", "test_from"} if kind == "events" else {"held_out"}
    if data.kind == "events":
        allowed |= {"since", "until", "min_count"}
    if data.kind != kind:
        allowed.add("period")
    if unfit := given - allowed:
        raise InputError(f"data.{min(unfit)} has no meaning when {data.kind} are read as {kind}.")
    if view.period:
        of_all_actors = View.of(data, view.model_copy(update={"min_count": 1}), split=False)
        return cut_by_period(of_all_actors, view.period, view.held_out, view.min_count)
    if view.held_out is not None:
        return hold_out(data.graph() if isinstance(data, Store) else data, view.held_out)
    is_ingested = isinstance(data, Store) and data.is_ingested
    return View.of(data, view) if given or is_ingested else data


def read_files(place: Folder, expected: Kind | None = None) -> Graph:
    """Read files in either benchmark layout. `expected` decides where their names do not."""
    if place.is_file():
        if expected == "events":
            raise InputError(f"{place} is a file. {INGEST_FIRST}")
        return read_snapshots(place)
    present = place.names()
    if not present:
        entries = [entry for entry in catalogue().values() if expected in (entry.kind, None)]
        names = [DEMO, *(entry.name for entry in entries)]
        hint = did_you_mean(place.name, names) if place.is_local else ""
        raise InputError(
            f"{place} is not a folder with files in it, nor one of {', '.join(names)}.{hint}"
        )
    if not find_file(place, "train.txt", present) and snapshot_folders(place):
        return read_snapshots(place)
    has_layout = any(find_file(place, name, present) for name in (*FILES, "removed.txt"))
    if not (has_layout or find_split_folders(present)):
        raise InputError(f"{place} is no store, and has no train.txt. {INGEST_FIRST}")
    is_events = expected == "events" or find_file(place, "entity2id.txt", present)
    return read_benchmark(place) if is_events else read_snapshots(place)


def _catalogue_store(entry: Entry) -> Store:
    """Return the entry's store, which is downloaded on first use."""
    folder = default_storage() / "data" / entry.name
    if store := Store.find(folder):
        return store
    with TemporaryDirectory() as downloads:
        download(entry, Path(downloads))
        return Store.create(folder, read_files(Folder.at(downloads)))
