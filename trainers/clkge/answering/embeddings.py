"""A published model at work: answering by name, and handing its vectors to other tools."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from cluster.common.errors import InputError
from cluster.common.shell import say, say_warnings
from cluster.storage.folder import Folder, Url
from data_service.core.facts import OBJECT, SUBJECT
from data_service.core.growth import ROLE, TRAIN
from data_service.lookup.refreshing import Refreshable, of_one_version
from data_service.readers.labels import read_labels
from data_service.readers.queries import EMPTY, UNKNOWN, QueryRows
from data_service.readers.vocabulary import Vocabulary
from data_service.store.graph_state import GraphState
from trainers.clkge.answering.answers import Answers
from trainers.clkge.answering.link_prediction import Options, best_answers
from trainers.clkge.model.network import CLKGE
from trainers.clkge.settings import CLKGESettings
from trainers.output.embedding_files import NamedRows, write_embeddings
from trainers.runs.saved_model import SavedModel

MOST_ROWS = 10**7
MOST_WARNINGS = 20
UNTRAINED = "No training fact names {}, so its vector says little."
ONE_END = "a head or a tail, and not both. The other one is predicted."


class Embeddings(Refreshable):
    """One version of a model, on the CPU. `trainers.clkge.load` makes one."""

    def __init__(self, saved: SavedModel, labels: Url | None = None) -> None:
        store = saved.store
        self.saved = saved
        self.version = saved.version
        self.synthetic = store.synthetic
        self._labels_url = None if labels is None else Folder.at(labels).url
        self._labels = read_labels(labels, store.entities, store.relations)
        self._entities = Vocabulary(store.entities, "entity", labels=self._labels)
        self._relations = Vocabulary(store.relations, "relation", labels=self._labels)
        self._graph = GraphState(store, store.snapshots.count - 1)
        settings = CLKGESettings.of(saved.manifest.settings)
        self._model = CLKGE(settings, len(store.entities), len(store.relations))
        self._model.load_state_dict(saved.weights())
        self._model.eval().requires_grad_(False)

    @of_one_version
    def predict(
        self,
        *,
        relation: str,
        head: str | None = None,
        tail: str | None = None,
        top: int = 10,
        hide_known: bool = False,
        seen_only: bool = False,
    ) -> Answers:
        """Return the best answers to (head, relation, ?) or (?, relation, tail).

        Each has `rank`, `entity`, `score`, and `known`: whether the graph holds that fact. With
        `seen_only`, an answer must have had its place in some fact of that relation.
        """
        asks_head = head is None
        entity = tail if asks_head else head
        if entity is None or (head is not None and tail is not None):
            raise InputError(f"Give {ONE_END}")
        _check_top(top)
        entity_id, relation_id = self._entity_id(entity), self._relation_id(relation)
        query = np.array([entity_id]), np.array([2 * relation_id + asks_head])
        best = best_answers(self._model, self._graph, *query, Options(top, hide_known, seen_only))
        name = self._entities.names[entity_id]
        question = {
            "head": None if asks_head else name,
            "relation": self._relations.names[relation_id],
            "tail": name if asks_head else None,
        }
        rows = self._named(best).drop_columns("query").to_pylist()
        return Answers(rows, self._about(question, [entity_id]))

    @of_one_version
    def predict_many(
        self,
        queries: Any,
        *,
        top: int = 10,
        hide_known: bool = False,
        seen_only: bool = False,
        skip_unknown: bool = False,
    ) -> pa.Table:
        """Answer a file or a table of `head`, `relation` and `tail`. Warnings are printed.

        The result has `query` (the row, from 0), the question, the columns of `predict` and a
        `warning`. `skip_unknown` passes over the rows with a name that cannot be found.
        """
        _check_top(top)
        table = QueryRows.read(queries, ("subject", "relation", "object"), needed=("relation",))
        if len(table.row_numbers) * min(top, len(self._entities.names)) > MOST_ROWS:
            raise InputError(f"That may give over {MOST_ROWS:,} answers. Ask for fewer at once.")

        def ids(role: str, id_of: Callable[[str, bool], int]) -> np.ndarray:
            def look_up(name: str) -> int:
                return id_of(name, len(table.unknown) < MOST_WARNINGS)

            return table.ids(role, look_up, skip_unknown)

        heads, tails = ids("subject", self._entity_id), ids("object", self._entity_id)
        relations = ids("relation", self._relation_id)
        table.refuse(relations == EMPTY, "the relation is empty.")
        asks_head = heads == EMPTY
        table.refuse(asks_head == (tails == EMPTY), f"give {ONE_END}")
        entities = np.where(asks_head, tails, heads)
        kept = np.flatnonzero((entities != UNKNOWN) & (relations != UNKNOWN))
        if not len(kept):
            raise InputError(f"No query is left to answer. {next(iter(table.unknown.values()))}")

        encoded = entities[kept], (2 * relations + asks_head)[kept]
        options = Options(top, hide_known, seen_only)
        best = best_answers(self._model, self._graph, *encoded, options)
        rows = kept[best.pop("query")]
        question = {
            "query": rows,
            "head": self._entity_names.take(pa.array(heads[rows], mask=asks_head[rows])),
            "relation": pa.array(self._relations.names).take(relations[rows]),
            "tail": self._entity_names.take(pa.array(tails[rows], mask=~asks_head[rows])),
        }
        about = self._about({}, np.unique(entities[kept]).tolist())
        about |= {
            "queries": len(entities),
            "skipped": len(entities) - len(kept),
            "unknown": list(table.unknown),
            "warnings": [f"Skipped: {why}" for why in table.unknown.values()] + about["warnings"],
        }
        _say_warnings(about["warnings"])
        warning = pa.array([None, UNTRAINED.format("the given entity")])
        warnings = warning.take((~self._is_trained[entities[rows]]).astype(np.int8))
        answers = self._named(question | best | {"warning": warnings})
        return answers.replace_schema_metadata({"about": json.dumps(about)})

    @of_one_version
    def neighbours(self, *, entity: str, top: int = 10) -> Answers:
        """Return the entities whose vectors have the highest cosine `similarity` to this one's."""
        _check_top(top)
        entity_id = self._entity_id(entity)
        rows, lengths = self._model.entities.rows.numpy(), self._lengths
        similarities = (rows @ rows[entity_id] / (lengths * lengths[entity_id])).clip(-1, 1)
        others = np.flatnonzero(self._is_trained)
        others = others[others != entity_id]
        best = others[np.argsort(-similarities[others], kind="stable")[:top]]
        columns = {
            "rank": np.arange(len(best)) + 1,
            "entity": best,
            "similarity": similarities[best],
        }
        about = self._about({"entity": self._entities.names[entity_id]}, [entity_id])
        return Answers(self._named(columns).to_pylist(), about)

    @of_one_version
    def vectors(
        self, *, entity: str | Sequence[str] = (), relation: str | Sequence[str] = ()
    ) -> Answers:
        """Return a row for each name, entities first, with its `kind`, `name` and `embedding`.

        A relation also has an `inverse_embedding`.
        """
        entity_ids = [self._entity_id(name) for name in _as_list(entity)]
        relation_ids = [self._relation_id(name) for name in _as_list(relation)]
        if not (entity_ids or relation_ids):
            raise InputError("Name an entity or a relation. `export` writes all the vectors.")

        def row(kind: str, name: str, **vectors: Any) -> dict[str, Any]:
            label = {"label": self._labels.get(name)} if self._labels else {}
            lists = {key: vector.tolist() for key, vector in vectors.items()}
            return {"kind": kind, "name": name, **label, **lists}

        entities, relations = self._model.entities.rows, self._model.relations.rows
        rows = [
            row("entity", self._entities.names[at], embedding=entities[at]) for at in entity_ids
        ]
        for at in relation_ids:
            both = {"embedding": relations[2 * at], "inverse_embedding": relations[2 * at + 1]}
            rows.append(row("relation", self._relations.names[at], **both))
        return Answers(rows, self._about({}, entity_ids))

    @of_one_version
    def export(self, to: Url) -> list[str]:
        """Write the vectors of all that has not been removed, and return the files' URLs."""
        entity_rows = self._model.entities.rows.numpy()
        relation_rows = self._model.relations.rows.numpy()
        return write_embeddings(
            Folder.for_results(to),
            entities=NamedRows(self._entities.names, entity_rows, self._graph.entity_in_use),
            relations=NamedRows(self._relations.names, relation_rows, self._graph.relation_in_use),
        )

    def is_outdated(self) -> bool:
        return self.saved.versions.latest() != self.version

    def _newest(self) -> "Embeddings":
        saved = SavedModel.open(self.saved.folder, CLKGESettings.learner)
        return Embeddings(saved, self._labels_url)

    def _entity_id(self, name: str, suggest: bool = True) -> int:
        return _id_in_use(name, self._entities, self._graph.entity_in_use, suggest)

    def _relation_id(self, name: str, suggest: bool = True) -> int:
        return _id_in_use(name, self._relations, self._graph.relation_in_use, suggest)

    def _named(self, columns: dict[str, Any]) -> pa.Table:
        """Put names in place of the ids in `entity`, and their labels beside them."""
        table, ids = pa.table(columns), columns["entity"]
        position = table.column_names.index("entity")
        table = table.set_column(position, "entity", self._entity_names.take(ids))
        if self._labels:
            table = table.add_column(position + 1, "label", self._entity_labels.take(ids))
        return table

    def _about(self, question: dict[str, str | None], entity_ids: list[int]) -> dict[str, Any]:
        untrained = [self._entities.names[at] for at in entity_ids if not self._is_trained[at]]
        return {
            **question,
            "labels": {
                name: self._labels[name] for name in question.values() if name in self._labels
            },
            "model_version": self.version,
            "synthetic": self.synthetic,
            "warnings": [UNTRAINED.format(repr(name)) for name in untrained],
        }

    @cached_property
    def _entity_names(self) -> pa.Array:
        return pa.array(self._entities.names, "str")

    @cached_property
    def _entity_labels(self) -> pa.Array:
        return pa.array(map(self._labels.get, self._entities.names), "str")

    @cached_property
    def _lengths(self) -> np.ndarray:
        return self._model.entities.rows.norm(dim=1).clamp(min=1e-12).numpy()

    @cached_property
    def _is_trained(self) -> np.ndarray:
        is_trained = np.zeros_like(self._graph.entity_in_use)
        for facts in self._graph.stated():
            is_trained[facts[facts[:, ROLE] == TRAIN][:, [SUBJECT, OBJECT]]] = True
        return is_trained


def _id_in_use(name: str, vocabulary: Vocabulary, in_use: np.ndarray, suggest: bool) -> int:
    id_ = vocabulary.id_of(name, suggest)
    if not in_use[id_]:
        raise InputError(f"{name!r} was removed from the graph, with all its facts.")
    return id_


def _check_top(top: int) -> None:
    if top < 1:
        raise InputError(f"top is {top}, and must be at least 1.")


def _as_list(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _say_warnings(warnings: list[str]) -> None:
    say_warnings(warnings[:MOST_WARNINGS])
    if len(warnings) > MOST_WARNINGS:
        say(f"Warning: there are {len(warnings) - MOST_WARNINGS:,} more. --json lists them all.")
