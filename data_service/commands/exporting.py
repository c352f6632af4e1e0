"""A store in a benchmark's layout, so that other tools can be compared on the same facts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Folder, Url
from cluster.storage.versions import outlasts_clean
from data_service.core.clock import time_label
from data_service.core.facts import COLUMNS, OBJECT, RELATION, SPLITS, SUBJECT, TIME, Facts
from data_service.core.graph import FactSource, Graph
from data_service.core.growth import REMOVED, ROLE, SNAPSHOT
from data_service.datasets.snapshots import PARTS
from data_service.datasets.sources import select
from data_service.readers.syntax.columns import Column, tidy
from data_service.readers.syntax.layout import MISSING
from data_service.store.store import Store, open_store
from data_service.store.views import ViewSettings


@outlasts_clean
def export(url: Url, to: Url, **view: Any) -> dict[str, Any]:
    """Write the facts that a run with the settings `data.<view>` would learn from.

    Returns the folder as `to`, and the number of rows of each file as `files`.
    """
    store = open_store(url)
    folder = Folder.for_results(to)
    settings = ViewSettings.checked(view)
    if present := [name for name in folder.names() if not name.startswith(".")]:
        raise InputError(f"{folder} is not empty: it holds {present[0]}. Choose another place.")
    selected = select(store, "snapshots" if settings.period else store.kind, settings)
    data = selected.graph() if isinstance(selected, Store) else selected
    if isinstance(data, Graph) and data.kind == "snapshots":
        files = _snapshot_files(data)
    else:
        files = _event_files(data)
    for name, content in files.items():
        folder.write(name, content)
    return {"to": folder.url, "files": {name: text.count(b"\n") for name, text in files.items()}}


def _event_files(data: FactSource) -> dict[str, bytes]:
    timeline = data.timeline
    shift = timeline.origin if timeline.clock else 0  # Other tools expect steps from 0.
    pieces: dict[str, list[bytes]] = defaultdict(list)
    times: set[int] = set()
    for facts in data.chunks():
        splits = np.digitize(facts[:, TIME], [timeline.valid_from, timeline.test_from])
        times.update(np.unique(facts[:, TIME]).tolist())
        for number, split in enumerate(SPLITS):
            shifted = facts[splits == number] - [0, 0, 0, shift]
            pieces[f"{split}.txt"].append(_integer_lines(shifted))
    files = {name: b"".join(parts) for name, parts in pieces.items()}

    for file, names in (("entity2id.txt", data.entities), ("relation2id.txt", data.relations)):
        files[file] = _lines((cell, number) for number, cell in enumerate(_as_cells(names)))
    if timeline.clock:
        labels = ((time_label(time, timeline.clock), time - shift) for time in sorted(times))
        files["time2id.txt"] = _lines(labels)
    files["stat.txt"] = _lines([(len(data.entities), len(data.relations), 0)])
    return files


def _snapshot_files(graph: Graph) -> dict[str, bytes]:
    entities, relations = _as_cells(graph.entities), _as_cells(graph.relations)
    triples: dict[str, list[tuple[str, str, str]]] = {
        f"{snapshot}/{split}.txt": []
        for snapshot in range(graph.snapshots.count)
        for split in SPLITS
    }
    for fact in graph.facts.tolist():
        part = PARTS[min(fact[ROLE], REMOVED)]  # A withdrawn fact is listed as removed.
        triple = entities[fact[SUBJECT]], relations[fact[RELATION]], entities[fact[OBJECT]]
        triples.setdefault(f"{fact[SNAPSHOT]}/{part}.txt", []).append(triple)
    return {file: _lines(rows) for file, rows in triples.items()}


def _as_cells(names: list[str]) -> list[str]:
    """Spell each name so that it is read back unchanged, and warn of those that cannot be."""
    # A name that looks quoted would lose its quotes when it is read, so it gets a second pair.
    tidied = tidy(pa.array(names, "str")).to_pylist()
    cells = [
        _quoted(name) if name.startswith('"') and name != tidy_name else name
        for name, tidy_name in zip(names, tidied, strict=True)
    ]
    read_back = Column.of(pa.array(cells, "str"), MISSING).texts()
    if lost := [name for name, text in zip(names, read_back, strict=True) if name != text]:
        say(f"Warning: the name {lost[0]!r} will not be read back as it is ({len(lost):,} in all).")
    return cells


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _integer_lines(facts: Facts) -> bytes:
    sink = pa.BufferOutputStream()
    table = pa.table(list(facts.T), names=COLUMNS["events"])
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
    pyarrow.csv.write_csv(table, sink, options)
    return sink.getvalue().to_pybytes()


def _lines(rows: Iterable[Sequence[object]]) -> bytes:
    return "".join("\t".join(map(str, row)) + "\n" for row in rows).encode()
