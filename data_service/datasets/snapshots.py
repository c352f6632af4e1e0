"""The layout of the continual-embedding benchmarks: numbered folders of named triples."""

import unicodedata
from typing import cast

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Folder
from data_service.core.graph import Graph
from data_service.core.growth import ANY, Snapshot, SnapshotBuilder, Triple
from data_service.datasets.benchmark import INGEST_FIRST
from data_service.readers.splits import find_split_folders, split_named
from data_service.readers.syntax.files import find_file
from data_service.readers.tables import TRIPLE, check_order, read_table

PARTS = ("train", "valid", "test", "removed")


def snapshot_folders(folder: Folder) -> list[Folder]:
    """Return the numbered folders in order, or none if the layout is another."""
    numbered: dict[int, str] = {}
    for name in filter(str.isdecimal, folder.names()):
        number = int(name)
        if number in numbered:
            raise InputError(
                f"{folder} holds snapshot {number} twice: as {numbered[number]} and {name}."
            )
        numbered[number] = name
    for number in range(len(numbered)):
        if number not in numbered:
            raise InputError(
                f"{folder / str(number)} is missing, though snapshot {max(numbered)} is there. "
                "Snapshots are numbered from 0, without gaps."
            )
    return [folder / numbered[number] for number in range(len(numbered))]


def read_snapshots(place: Folder) -> Graph:
    """Read numbered snapshots or, as the only one, a folder or a plain file of triples."""
    growth = SnapshotBuilder()
    places = snapshot_folders(place) or [place]
    rows_added = sum(growth.add(read_snapshot(snapshot)) for snapshot in places)
    if not rows_added:
        raise InputError(f"{place} holds no facts.")
    graph = growth.graph()
    warn_of_lookalikes(graph.entities, graph.relations)
    return graph


def warn_of_lookalikes(*vocabularies: list[str]) -> None:
    """Warn of names that differ only in case or a full stop, which is often a slip."""
    for names in vocabularies:
        first_spelling: dict[str, str] = {}
        pairs = []
        for name in names:
            folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
            if first_spelling.setdefault(folded, name) != name:
                pairs.append((first_spelling[folded], name))
        if pairs:
            first, second = pairs[0]
            more = f", and so are {len(pairs) - 1:,} more such pairs" if len(pairs) > 1 else ""
            say(f"Warning: {first!r} and {second!r} are kept as two names{more}.")


def read_snapshot(place: Folder) -> Snapshot:
    """Read a folder with files for any of the PARTS, or one file of training facts."""
    if place.is_file():
        if split_named(place.name) in ("valid", "test"):
            say(f"Warning: {place} is trained on, whatever its name says.")
        return Snapshot(train=_triples(place.parent, place.name, "train"))
    present = [name for name in place.names() if not name.startswith(".")]
    files = {file: part for part in PARTS if (file := find_file(place, f"{part}.txt", present))}
    folder = next(iter(find_split_folders(present)), None)
    files |= folder.splits if folder else {}
    if present and not {"train", "removed"} & set(files.values()):
        raise InputError(f"{place / 'train.txt'} is missing. The folder holds {present[0]}.")
    if folder and folder.is_openke:
        raise InputError(f"{place} has OpenKE's layout. {INGEST_FIRST}")

    snapshot = Snapshot()
    for file, part in files.items():
        getattr(snapshot, part).extend(_triples(place, file, part))
    has_ids = snapshot.train and all(map(str.isdecimal, snapshot.train[0]))
    if folder and folder.maps and has_ids and "train.txt" not in files:
        raise InputError(f"{place} has ids, whose names are in other files. {INGEST_FIRST}")
    return snapshot


def _triples(folder: Folder, file: str, part: str) -> list[Triple]:
    table = read_table(folder, file, TRIPLE)
    if part == "train":
        check_order(table)
    triples = cast(list[Triple], table.rows())
    everything = (ANY, ANY, ANY)
    if part == "removed" and everything in triples:
        table.refuse(triples.index(everything), "this would remove every fact.")
    return triples
