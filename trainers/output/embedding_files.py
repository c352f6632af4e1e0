"""Named vectors for other tools: Parquet, and the TSV pair of TensorBoard's projector."""

import io
import re

import numpy as np
import pyarrow as pa

from cluster.storage.folder import Folder
from data_service.store.parquet import parquet_bytes


def write_embeddings(
    folder: Folder,
    entities: tuple[list[str], np.ndarray],
    relations: tuple[list[str], np.ndarray | None],
    alive: tuple[np.ndarray, np.ndarray] | None = None,
) -> list[str]:
    """Each of the pairs holds names and rows; row 2r + 1 of the relations is r's inverse."""
    (names, rows), (kinds, directed) = entities, relations
    ids, kind_ids = map(np.flatnonzero, alive or (np.ones(len(names)), np.ones(len(kinds))))
    vectors = io.BytesIO()
    np.savetxt(vectors, rows[ids], fmt="%.6g", delimiter="\t")
    both = (
        {}
        if directed is None
        else {"embedding": directed[::2], "inverse_embedding": directed[1::2]}
    )
    files = {
        "entities.parquet": _named(names, ids, embedding=rows),
        "relations.parquet": _named(kinds, kind_ids, **both),
        "vectors.tsv": vectors.getvalue(),
        "metadata.tsv": "".join(f"{_as_label(names[at])}\n" for at in ids).encode(),  # No header.
    }
    for name, content in files.items():
        folder.write(name, content)
    return [str(folder / name) for name in files]


def _named(names: list[str], ids: np.ndarray, **tables: np.ndarray) -> bytes:
    vectors = {
        column: pa.FixedSizeListArray.from_arrays(rows[ids].ravel(), rows.shape[1])
        for column, rows in tables.items()
    }
    return parquet_bytes(pa.table({"id": ids, "name": pa.array(names).take(ids), **vectors}))


def _as_label(name: str) -> str:
    """One TSV cell, which a spreadsheet would not take for a formula."""
    label = re.sub(r"\s", " ", name)
    return f"'{label}" if label.lstrip('" ').startswith(("=", "+", "-", "@")) else label
