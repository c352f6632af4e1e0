"""A store in a benchmark's layout, so that other tools can be compared on the same facts."""

from collections import defaultdict
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.csv

from cluster.common.errors import InputError
from cluster.storage.folder import Folder, Url
from data_service.core.clock import time_label
from data_service.core.facts import SPLITS, TIME, Facts
from data_service.core.graph import FactSource, Graph
from data_service.core.growth import REMOVED, ROLE, SNAPSHOT
from data_service.datasets.snapshots import PARTS
from data_service.datasets.sources import select
from data_service.readers.syntax.headers import QUOTED
from data_service.store.store import Store, open_store
from data_service.store.views import ViewSettings


def export(url: Url, to: Url, **view: Any) -> dict[str, Any]:
    """Write the facts that a run with the settings `data.<view>` would learn from.

    Returns the folder as `to`, and the number of rows of each file as `files`.
    """
    store, folder, settings = open_store(url), Folder.for_results(to), ViewSettings.checked(view)
    if held := [name for name in folder.names() if not name.startswith(".")]:
        raise InputError(f"{folder} is not empty: it holds {held[0]}. Choose another place.")
    data = select(store, "snapshots" if settings.period else store.kind, settings)
    data = data.graph() if isinstance(data, Store) else data
    is_growing = isinstance(data, Graph) and data.kind == "snapshots"
    files = _snapshots(cast(Graph, data)) if is_growing else _events(data)
    for name, content in files.items():
        folder.write(name, content)
    return {"to": folder.url, "files": {name: text.count(b"\n") for name, text in files.items()}}


def _events(data: FactSource) -> dict[str, bytes]:
    timeline, clock = data.timeline, data.timeline.clock
    shift = timeline.origin if clock else 0  # Other tools expect steps from 0.
    parts: dict[str, list[bytes]] = defaultdict(list)
    times: set[int] = set()
    for facts in data.chunks():
        splits = np.digitize(facts[:, TIME], [timeline.valid_from, timeline.test_from])
        times.update(np.unique(facts[:, TIME]).tolist())
        for number, split in enumerate(SPLITS):
            parts[f"{split}.txt"].append(_numbers(facts[splits == number] - [0, 0, 0, shift]))
    files = {name: b"".join(pieces) for name, pieces in parts.items()}
    entities, relations = data.entities, data.relations
    for name, names in (("entity2id.txt", entities), ("relation2id.txt", relations)):
        files[name] = _lines([[text, str(number)] for number, text in enumerate(names)])
    if clock:
        files["time2id.txt"] = _lines(
            [[str(time_label(t, clock)), str(t - shift)] for t in sorted(times)]
        )
    return files | {"stat.txt": _lines([[str(len(entities)), str(len(relations)), "0"]])}


def _snapshots(graph: Graph) -> dict[str, bytes]:
    rows: dict[str, list[list[str]]] = {
        f"{snapshot}/{split}.txt": []
        for snapshot in range(graph.snapshots.count)
        for split in SPLITS
    }
    for fact in graph.facts.tolist():
        names = [graph.entities[fact[0]], graph.relations[fact[1]], graph.entities[fact[2]]]
        rows.setdefault(f"{fact[SNAPSHOT]}/{PARTS[min(fact[ROLE], REMOVED)]}.txt", []).append(names)
    return {name: _lines(triples) for name, triples in rows.items()}


def _numbers(facts: Facts) -> bytes:
    sink, options = pa.BufferOutputStream(), {"include_header": False, "delimiter": "\t"}
    table = pa.table(list(facts.T), names=list("srot"))
    pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(**options))
    return sink.getvalue().to_pybytes()


def _lines(rows: list[list[str]]) -> bytes:
    def cell(text: str) -> str:  # A name that looks quoted would lose its quotes when it is read.
        return '"{}"'.format(text.replace('"', '""')) if QUOTED.fullmatch(text) else text

    return "".join("\t".join(map(cell, row)) + "\n" for row in rows).encode()
