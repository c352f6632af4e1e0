"""A published model at work: answering by name, and handing its vectors to other tools."""

from typing import Any

import numpy as np
import torch

from cluster.common.errors import InputError
from cluster.storage.folder import Folder, Url
from data_service.core.facts import OBJECT, RELATION, SUBJECT
from data_service.core.growth import FactLifetimes, in_use
from data_service.readers.vocabulary import Vocabulary
from trainers.clkge.model.network import CLKGE
from trainers.clkge.settings import CLKGESettings
from trainers.output.embedding_files import write_embeddings
from trainers.runs.saved_model import SavedModel


class Embeddings:
    """One version of a model, on the CPU. `trainers.clkge.load` makes one."""

    def __init__(self, saved: SavedModel) -> None:
        store = saved.store
        self.version, self.synthetic = saved.version, store.synthetic
        self._entities = Vocabulary(store.entities, "entity")
        self._relations = Vocabulary(store.relations, "relation")
        sizes = len(self._entities.names), len(self._relations.names)
        facts = store.facts()
        self._facts = facts[FactLifetimes(facts).holds(store.snapshots.count - 1)]
        self._entity_alive, self._relation_alive = in_use(self._facts, *sizes)
        self._model = CLKGE(CLKGESettings.of(saved.manifest.settings), *sizes)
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
        entities = self._entities.names, self._model.entities.rows.numpy()
        relations = self._relations.names, self._model.relations.rows.numpy()
        alive = self._entity_alive, self._relation_alive
        return write_embeddings(Folder.for_results(to), entities, relations, alive)
