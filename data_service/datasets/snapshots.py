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
    """The numbered folders, in order; none if the layout is another."""
    numbered: dict[int, str] = {}
    for name in folder.names():
        if name.isdecimal() and (first := numbered.setdefault(int(name), name)) != name:
            raise InputError(f"{folder} holds snapshot {int(name)} twice: as {first} and {name}.")
    for number in range(len(numbered)):
        if number not in numbered:
            raise InputError(
                f"{folder / str(number)} is missing, though snapshot {max(numbered)} is there. "
                "Snapshots are numbered from 0, without gaps."
            )
    return [folder / numbered[number] for number in range(len(numbered))]


def read_snapshots(place: Folder) -> Graph:
    """Numbered snapshots or, as the only one, a folder or a plain file of triples."""
    growth = SnapshotBuilder()
    if not sum(growth.add(read_snapshot(one)) for one in snapshot_folders(place) or [place]):
        raise InputError(f"{place} holds no facts.")
    graph = growth.graph()
    warn_of_lookalikes(graph.entities, graph.relations)
    return graph


def warn_of_lookalikes(*vocabularies: list[str]) -> None:
    """Names are exact text, but a difference of case or a full stop is often a slip."""
    for names in vocabularies:
        first: dict[str, str] = {}
        folded = (unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in names)
        pairs = [(first.setdefault(key, n), n) for key, n in zip(folded, names, strict=True)]
        if alike := [pair for pair in pairs if pair[0] != pair[1]]:
            more = f", and so are {len(alike) - 1:,} more such pairs" if alike[1:] else ""
            say(f"Warning: {alike[0][0]!r} and {alike[0][1]!r} are kept as two names{more}.")


def read_snapshot(place: Folder) -> Snapshot:
    """A folder with any of the PARTS as .txt files, or one file of training facts."""
    if place.is_file():
        return Snapshot(train=_triples(place.parent, place.name))
    present = [name for name in place.names() if not name.startswith(".")]
    files = {part: file for part in PARTS if (file := find_file(place, f"{part}.txt", present))}
    if present and not files.keys() & {"train", "removed"}:
        raise InputError(f"{place / 'train.txt'} is missing. The folder holds {present[0]}.")
    return Snapshot(
        **{part: _triples(place, file, part == "removed") for part, file in files.items()}
    )


def _triples(folder: Folder, file: str, patterns: bool = False) -> list[Triple]:
    table = read_table(folder, file, ("subject", "relation", "object"))
    triples = cast(list[Triple], table.rows())
    everything = (ANY, ANY, ANY)
    if patterns and everything in triples:
        table.refuse(triples.index(everything), "this would remove every fact.")
    return triples
