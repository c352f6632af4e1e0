"""The layout of the continual-embedding benchmarks: numbered folders of named triples."""

import unicodedata
from typing import cast

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Folder
from data_service.core.graph import Graph
from data_service.core.growth import ANY, Snapshot, SnapshotBuilder, Triple
from data_service.readers.syntax.files import find_file
from data_service.readers.tables import read_table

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
    """Read a folder with any of the PARTS as .txt files, or one file of training facts."""
    if place.is_file():
        return Snapshot(train=_triples(place.parent, place.name))
    present = [name for name in place.names() if not name.startswith(".")]
    files = {part: find_file(place, f"{part}.txt", present) for part in PARTS}
    if present and not files["train"] and not files["removed"]:
        raise InputError(f"{place / 'train.txt'} is missing. The folder holds {present[0]}.")
    parts = {
        part: _triples(place, file, are_patterns=part == "removed")
        for part, file in files.items()
        if file
    }
    return Snapshot(**parts)


def _triples(folder: Folder, file: str, are_patterns: bool = False) -> list[Triple]:
    table = read_table(folder, file, ("subject", "relation", "object"))
    triples = cast(list[Triple], table.rows())
    everything = (ANY, ANY, ANY)
    if are_patterns and everything in triples:
        table.refuse(triples.index(everything), "this would remove every fact.")
    return triples
