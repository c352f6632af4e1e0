"""What a run's store holds by now, in the ids of the run's model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cluster.common.errors import InputError
from cluster.storage.folder import Url
from data_service.core.clock import time_of
from data_service.core.graph import (
    OBJECT,
    RELATION,
    SUBJECT,
    TIME,
    Facts,
    Graph,
    row_keys,
    time_keys,
)
from data_service.store.store import Store, names_digest, open_store
from data_service.store.views import ViewSettings, is_whole
from trainers.config.settings import PINNED, section
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel


@dataclass(frozen=True)
class NewEvents:
    graph: Graph
    """The model's events and the new ones. The model's names come first."""
    new: Facts
    held_back: int = 0
    """Events of a last step that is not complete."""
    warning: str = ""


def known_names(run: RunFolder, saved: SavedModel) -> dict[str, Any]:
    """The `store` that the model last learned from, and the record of that store's names."""
    pinned = _pinned(run)
    first = (pinned.get("names") or saved.store.names_record()) | {"store": pinned.get("store")}
    followed = saved.store.manifest.get("followed", first)
    return followed | {"store": pinned.get("store") or followed["store"]}


def store_of(run: RunFolder, saved: SavedModel, data: Url | None) -> Store:
    """The store that the run follows: `data`, or the last one that it was given."""
    known = known_names(run, saved)
    if not (url := data or known["store"]):
        raise InputError(
            f"{run.folder} was not trained on a store. Ingest its data, and give --data."
        )
    try:
        store = open_store(url)
        names = store.entities()[: known["entities"]], store.relations()[: known["relations"]]
        if store.kind != "events" or names_digest(*names) != known["digest"]:
            raise InputError(f"{store.folder} has other ids than the store that the model learned.")
        if store.clock != saved.store.clock:
            raise InputError(f"{store.folder} has another time step than this model.")
    except InputError as error:
        if data:
            raise
        raise InputError(f"{error} If the run's store has moved, give --data.") from None
    return store


def history_of(run: RunFolder, saved: SavedModel, data: Url | None) -> NewEvents:
    """To forecast from: the store's events or, failing that, the model's own."""
    if not data and not known_names(run, saved)["store"]:
        return news_of(run, saved, None)
    try:
        store = store_of(run, saved, data)
    except InputError as error:
        if data:
            raise
        return replace(
            news_of(run, saved, None), warning=f"The model's own history is used. {error}"
        )
    return news_of(run, saved, store)


def news_of(
    run: RunFolder, saved: SavedModel, store: Store | None, whole_steps_only: bool = False
) -> NewEvents:
    """Whatever the model lacks, found by comparing facts: late events are then no special case."""
    own = saved.store.graph()
    view = ViewSettings.checked(section(saved.manifest["settings"], "data"))
    if store is None:
        return NewEvents(own, own.facts[:0])
    is_as_trained = store.fingerprint == _pinned(run).get("store_fingerprint", own.fingerprint)
    if is_as_trained and view.until is None and "followed" not in saved.store.manifest:
        return _no_news(own, store, 0)
    first = -np.inf if view.since is None else time_of(view.since, store.clock)
    facts = np.concatenate([own.facts[:0], *store.chunks(first)])
    facts, held_back = facts[facts[:, TIME] >= first], 0
    last = int(facts[-1, TIME]) if len(facts) else 0
    if whole_steps_only and not is_whole(store, last):
        held_back, facts = int((facts[:, TIME] == last).sum()), facts[facts[:, TIME] < last]

    names = store.entities()
    trained = own.entities[: own.layout.get("trained_entities")]
    if view.min_count > 1:
        since = np.where(
            _ids_in(trained, names) >= 0, -np.inf, _reaching(facts, view.min_count, len(names))
        )
        facts = facts[facts[:, TIME] >= since[facts[:, [SUBJECT, OBJECT]]].max(1)]
    entities = _renumber(facts, [SUBJECT, OBJECT], names, own.entities)
    relations = _renumber(facts, [RELATION], store.relations(), own.relations)

    keys = row_keys(np.concatenate([own.facts, facts]))
    new = facts[~np.isin(keys[len(own.facts) :], keys[: len(own.facts)])]
    if not len(new):
        return _no_news(own, store, held_back)
    merged = np.concatenate([own.facts, new])
    merged = merged[time_keys(merged).argsort()]
    as_trained = {"trained_entities": len(trained), "held_out_until": int(own.facts[-1, TIME])}
    layout, step = as_trained | own.layout, own.layout["step"]
    layout["origin"] += min(int(merged[0, TIME]) - layout["origin"], 0) // step * step
    layout |= _ending(store, merged)
    graph = Graph("events", merged, entities, relations, layout, synthetic=own.synthetic)
    return NewEvents(graph, new[time_keys(new).argsort()], held_back)


def _reaching(facts: Facts, count: int, entities: int) -> np.ndarray:
    """When each entity has its `count`th fact. A newcomer's facts count from then on, so that no
    later event decides what was known earlier."""
    ends = facts[:, [SUBJECT, OBJECT]].ravel()
    sizes, order = np.bincount(ends, minlength=entities), ends.argsort(kind="stable")
    times, enough = np.full(entities, np.inf), sizes >= count
    times[enough] = facts[order[(sizes.cumsum() - sizes)[enough] + count - 1] // 2, TIME]
    return times


def _no_news(own: Graph, store: Store, held_back: int) -> NewEvents:
    return NewEvents(
        replace(own, layout=own.layout | _ending(store, own.facts)), own.facts[:0], held_back
    )


def _ending(store: Store, facts: Facts) -> dict[str, bool]:
    return {"last_step_is_whole": is_whole(store, facts[-1, TIME])} if store.clock else {}


def _pinned(run: RunFolder) -> dict[str, Any]:
    return (run.config() or {}).get(PINNED, {}).get("data", {})


def _ids_in(known: list[str], names: list[str]) -> np.ndarray:
    """Of each of `names`; -1 for one that is not known."""
    ids = {name: at for at, name in enumerate(known)}
    return np.array([ids.get(name, -1) for name in names], np.int64)


def _renumber(facts: Facts, columns: list[int], names: list[str], known: list[str]) -> list[str]:
    """From ids in `names` to ids in the list that is returned, which starts with `known`."""
    ids, used = _ids_in(known, names), np.unique(facts[:, columns])
    added = used[ids[used] < 0]
    ids[added] = len(known) + np.arange(len(added))
    facts[:, columns] = ids[facts[:, columns]]
    return [*known, *(names[at] for at in added)]
