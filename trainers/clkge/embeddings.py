"""A published model at work: answering by name, and handing its vectors to other tools."""

import io
import re
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from cluster.errors import InputError
from cluster.storage import Folder, Url
from data_service.graph import OBJECT, RELATION, SUBJECT
from data_service.growth import Lifetimes, in_use
from data_service.store import parquet_bytes
from trainers.clkge.model import CLKGE
from trainers.clkge.settings import CLKGESettings
from trainers.saved_model import SavedModel
from trainers.vocabulary import Vocabulary


class Embeddings:
    """One version of a model, on the CPU. `trainers.clkge.load` makes one."""

    def __init__(self, saved: SavedModel) -> None:
        store = saved.store
        self.version, self.synthetic = saved.version, store.synthetic
        self._entities = Vocabulary(store.entities(), "entity")
        self._relations = Vocabulary(store.relations(), "relation")
        sizes = len(self._entities.names), len(self._relations.names)
        facts = store.facts()
        self._facts = facts[Lifetimes(facts).holds(len(store.layout["entities"]) - 1)]
        self._entity_alive, self._relation_alive = in_use(self._facts, *sizes)
        self._model = CLKGE(CLKGESettings.of(saved.manifest["settings"]), *sizes)
        self._model.load_state_dict(saved.weights())
        self._model.eval().requires_grad_(False)

    def predict(
        self,
        *,
        relation: str,
        head: str | None = None,
        tail: str | None = None,
        top: int = 10,
        hide_known: bool = False,
    ) -> list[dict[str, Any]]:
        """The best answers to (head, relation, ?) or (?, relation, tail).

        Each has `rank`, `entity`, `score`, and `known`: whether the graph holds that fact.
        """
        given = tail if head is None else head
        if given is None or None not in (head, tail):
            raise InputError("Give a head or a tail, and not both. The other one is predicted.")
        if top < 1:
            raise InputError(f"top is {top}, and must be at least 1.")
        entity, relation_id = self._entities.id_of(given), self._relations.id_of(relation)
        for name, alive in (
            (given, self._entity_alive[entity]),
            (relation, self._relation_alive[relation_id]),
        ):
            if not alive:
                raise InputError(f"{name!r} was removed from the graph, with all its facts.")

        asked, answered = (OBJECT, SUBJECT) if head is None else (SUBJECT, OBJECT)
        fitting = (self._facts[:, asked] == entity) & (self._facts[:, RELATION] == relation_id)
        known = np.zeros_like(self._entity_alive)
        known[self._facts[fitting, answered]] = True
        query = torch.tensor([entity]), torch.tensor([2 * relation_id + (head is None)])
        scores = self._model.scores(*query, len(known))[0].numpy()
        candidates = np.flatnonzero(self._entity_alive & ~(known & hide_known))
        best = candidates[np.argsort(-scores[candidates], kind="stable")[:top]]
        return [
            {
                "rank": rank,
                "entity": self._entities.names[at],
                "score": float(scores[at]),
                "known": bool(known[at]),
            }
            for rank, at in enumerate(best, 1)
        ]

    def export(self, to: Url) -> list[str]:
        """Write the vectors of all that has not been removed, and return the files' URLs."""
        entities, relations = self._model.entities.rows.numpy(), self._model.relations.rows.numpy()
        alive = self._entity_alive
        vectors = io.BytesIO()
        np.savetxt(vectors, entities[alive], fmt="%.6g", delimiter="\t")
        labels = (_as_label(self._entities.names[at]) for at in np.flatnonzero(alive))
        files = {
            "entities.parquet": _named(self._entities, alive, embedding=entities),
            "relations.parquet": _named(
                self._relations,
                self._relation_alive,
                embedding=relations[0::2],
                inverse_embedding=relations[1::2],
            ),
            "vectors.tsv": vectors.getvalue(),
            "metadata.tsv": "".join(
                f"{label}\n" for label in labels
            ).encode(),  # One column, no header.
        }
        folder = Folder.for_results(to)
        for name, content in files.items():
            folder.write(name, content)
        return [str(folder / name) for name in files]


def _named(vocabulary: Vocabulary, alive: np.ndarray, **tables: np.ndarray) -> bytes:
    ids = np.flatnonzero(alive)
    vectors = {
        column: pa.FixedSizeListArray.from_arrays(rows[ids].ravel(), rows.shape[1])
        for column, rows in tables.items()
    }
    return parquet_bytes(
        pa.table({"id": ids, "name": pa.array(vocabulary.names).take(ids), **vectors})
    )


def _as_label(name: str) -> str:
    """One TSV cell, which a spreadsheet would not take for a formula."""
    label = re.sub(r"\s", " ", name)
    return f"'{label}" if label.lstrip('" ').startswith(("=", "+", "-", "@")) else label
