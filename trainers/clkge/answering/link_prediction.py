"""The best answers to many queries at once, by their ids."""

from dataclasses import dataclass

import numpy as np
import torch

from data_service.core.facts import OBJECT, RELATION, SUBJECT, with_inverses
from data_service.store.graph_state import GraphState
from trainers.clkge.model.network import CLKGE

SCORES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Options:
    top: int
    hide_known: bool
    seen_only: bool


def best_answers(
    model: CLKGE, graph: GraphState, entities: np.ndarray, relations: np.ndarray, options: Options
) -> dict[str, np.ndarray]:
    """Answer each (entity, directed relation, ?). The columns are in order of query and rank."""
    size = len(graph.entity_in_use)
    known, seen = _known_and_seen(graph, entities, relations, options.seen_only)
    chunk_size, parts = max(1, SCORES_AT_ONCE // size), []
    for start in range(0, len(entities), chunk_size):
        heads, asked = entities[start : start + chunk_size], relations[start : start + chunk_size]
        is_known = _marked(known, asked * size + heads, size)
        is_hidden = np.tile(~graph.entity_in_use, (len(heads), 1))
        if options.hide_known:
            is_hidden |= is_known
        if options.seen_only:
            is_hidden |= ~_marked(seen, asked, size)
        scores = model.scores(torch.tensor(heads), torch.tensor(asked), size)
        best = scores.masked_fill_(torch.from_numpy(is_hidden), -torch.inf).topk(
            min(options.top, size)
        )
        query, rank = np.nonzero(~np.take_along_axis(is_hidden, best.indices.numpy(), axis=1))
        answers = best.indices.numpy()[query, rank]
        parts.append(
            {
                "query": start + query,
                "rank": rank + 1,
                "entity": answers,
                "score": best.values.double().numpy()[query, rank],
                "known": is_known[query, answers],
            }
        )
    return {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}


def _known_and_seen(
    graph: GraphState, entities: np.ndarray, relations: np.ndarray, with_seen: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Collect, in one pass, the graph's answers to the queries, and to their relations at all.

    Both are rows of (key, answer) in order of the keys: a query's, and a directed relation.
    """
    size = len(graph.entity_in_use)
    known, seen = [np.zeros((0, 2), np.int64)], np.zeros(0, np.int64)
    for facts in graph.stated():
        facts = with_inverses(facts[np.isin(facts[:, RELATION], relations // 2)].astype(np.int64))
        facts = facts[np.isin(facts[:, RELATION], relations)]
        keys = facts[:, RELATION] * size + facts[:, SUBJECT]
        is_asked = np.isin(keys, relations * size + entities)
        known.append(np.column_stack([keys[is_asked], facts[is_asked, OBJECT]]))
        if with_seen:
            seen = np.union1d(seen, facts[:, RELATION] * size + facts[:, OBJECT])
    pairs = np.concatenate(known)
    return pairs[pairs[:, 0].argsort()], np.column_stack(np.divmod(seen, size))


def _marked(pairs: np.ndarray, keys: np.ndarray, size: int) -> np.ndarray:
    """Mark in [keys, entities] the answers that the sorted `pairs` have for each key."""
    is_marked = np.zeros((len(keys), size), bool)
    starts, stops = pairs[:, 0].searchsorted([keys, keys + 1])
    for row, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        is_marked[row, pairs[start:stop, 1]] = True
    return is_marked
