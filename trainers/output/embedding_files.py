"""Named vectors for other tools: Parquet, and the TSV pair of TensorBoard's projector."""

import io
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cluster.storage.folder import Folder
from data_service.store.parquet import parquet_bytes


@dataclass(frozen=True)
class NamedRows:
    """An embedding table, with the name of each id."""

    names: list[str]
    rows: np.ndarray | None
    """None if the model has no such table. Then only the names are written."""
    in_use: np.ndarray | None = None
    """Marks the ids to write. None stands for all."""

    @property
    def ids(self) -> np.ndarray:
        return np.arange(len(self.names)) if self.in_use is None else np.flatnonzero(self.in_use)


def write_embeddings(folder: Folder, entities: NamedRows, relations: NamedRows) -> list[str]:
    """Write the four files, and return their URLs. Relation r has row 2r, its inverse 2r + 1."""
    assert entities.rows is not None
    relation_columns = {}
    if relations.rows is not None:
        relation_columns["embedding"] = relations.rows[::2]
        relation_columns["inverse_embedding"] = relations.rows[1::2]
    vectors = io.BytesIO()
    np.savetxt(vectors, entities.rows[entities.ids], fmt="%.6g", delimiter="\t")
    labels = [_as_label(entities.names[entity]) for entity in entities.ids]
    files = {
        "entities.parquet": _as_parquet(entities, {"embedding": entities.rows}),
        "relations.parquet": _as_parquet(relations, relation_columns),
        "vectors.tsv": vectors.getvalue(),
        # The projector takes a file of one column to have no header.
        "metadata.tsv": "".join(f"{label}\n" for label in labels).encode(),
    }
    for name, content in files.items():
        folder.write(name, content)
    return [str(folder / name) for name in files]


def _as_parquet(table: NamedRows, vector_columns: dict[str, np.ndarray]) -> bytes:
    ids = table.ids
    columns = {"id": ids, "name": pa.array(table.names).take(ids)}
    for name, rows in vector_columns.items():
        columns[name] = pa.FixedSizeListArray.from_arrays(rows[ids].ravel(), rows.shape[1])
    return parquet_bytes(pa.table(columns))


def _as_label(name: str) -> str:
    """Make the name one TSV cell, which a spreadsheet would not take for a formula."""
    label = re.sub(r"\s", " ", name)
    return f"'{label}" if label.lstrip('" ').startswith(("=", "+", "-", "@")) else label
