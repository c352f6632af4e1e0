"""A published model at work: answering by name, and handing its vectors to other tools."""

from typing import Any

import numpy as np
import torch

from cluster.common.errors import InputError
from cluster.storage.folder import Folder, Url
from data_service.core.facts import OBJECT, RELATION, SUBJECT, Facts
from data_service.readers.vocabulary import Vocabulary
from data_service.store.graph_state import GraphState
from trainers.clkge.model.network import CLKGE
from trainers.clkge.settings import CLKGESettings
from trainers.output.embedding_files import NamedRows, write_embeddings
from trainers.runs.saved_model import SavedModel


class Embeddings:
    """One version of a model, on the CPU. `trainers.clkge.load` makes one."""

    def __init__(self, saved: SavedModel) -> None:
        store = saved.store
        self.version = saved.version
        self.synthetic = store.synthetic
        self._entities = Vocabulary(store.entities, "entity")
        self._relations = Vocabulary(store.relations, "relation")
        entity_count, relation_count = len(self._entities.names), len(self._relations.names)
        self._graph = GraphState(store, store.snapshots.count - 1)
        self._entity_in_use = self._graph.entity_in_use
        self._relation_in_use = self._graph.relation_in_use
        settings = CLKGESettings.of(saved.manifest.settings)
        self._model = CLKGE(settings, entity_count, relation_count)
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
        """Return the best answers to (head, relation, ?) or (?, relation, tail).

        Each has `rank`, `entity`, `score`, and `known`: whether the graph holds that fact.
        """
        asks_head = head is None
        entity = tail if asks_head else head
        if entity is None or (head is not None and tail is not None):
            raise InputError("Give a head or a tail, and not both. The other one is predicted.")
        if top < 1:
            raise InputError(f"top is {top}, and must be at least 1.")
        entity_id = self._entities.id_of(entity)
        relation_id = self._relations.id_of(relation)
        if not self._entity_in_use[entity_id]:
            raise _removed(entity)
        if not self._relation_in_use[relation_id]:
            raise _removed(relation)

        is_known = self._known_answers(entity_id, relation_id, asks_head)
        directed_relation = 2 * relation_id + 1 if asks_head else 2 * relation_id
        scores = self._model.scores(
            torch.tensor([entity_id]), torch.tensor([directed_relation]), len(is_known)
        )[0].numpy()
        is_candidate = self._entity_in_use & ~is_known if hide_known else self._entity_in_use
        candidates = np.flatnonzero(is_candidate)
        best = candidates[np.argsort(-scores[candidates], kind="stable")[:top]]
        return [
            {
                "rank": rank,
                "entity": self._entities.names[answer],
                "score": float(scores[answer]),
                "known": bool(is_known[answer]),
            }
            for rank, answer in enumerate(best, 1)
        ]

    def export(self, to: Url) -> list[str]:
        """Write the vectors of all that has not been removed, and return the files' URLs."""
        entity_rows = self._model.entities.rows.numpy()
        relation_rows = self._model.relations.rows.numpy()
        return write_embeddings(
            Folder.for_results(to),
            entities=NamedRows(self._entities.names, entity_rows, self._entity_in_use),
            relations=NamedRows(self._relations.names, relation_rows, self._relation_in_use),
        )

    def _known_answers(self, entity_id: int, relation_id: int, asks_head: bool) -> np.ndarray:
        """Mark the entities that complete the question to a fact of the graph."""
        given_column, answer_column = (OBJECT, SUBJECT) if asks_head else (SUBJECT, OBJECT)

        def matches(facts: Facts) -> np.ndarray:
            return (facts[:, given_column] == entity_id) & (facts[:, RELATION] == relation_id)

        is_known = np.zeros_like(self._entity_in_use)
        is_known[self._graph.stated_where(matches)[:, answer_column]] = True
        return is_known


def _removed(name: str) -> InputError:
    return InputError(f"{name!r} was removed from the graph, with all its facts.")
