"""The events that a run's store has gained since training, in the ids of the run's model."""

from dataclasses import dataclass, replace

import numpy as np

from cluster.common.errors import InputError
from cluster.storage.folder import Url
from data_service.core.clock import time_of
from data_service.core.facts import OBJECT, RELATION, SUBJECT, TIME, Facts, row_keys, time_keys
from data_service.core.graph import Graph
from data_service.core.layouts import Timeline
from data_service.store.manifest import EARLIEST, FollowedStore
from data_service.store.store import Store, open_store
from data_service.store.views import ViewSettings, is_whole
from trainers.config.recipes import section
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel


@dataclass(frozen=True)
class NewEvents:
    graph: Graph
    """The model's events and the new ones. The model's names keep their ids."""
    new: Facts
    held_back: int = 0
    """How many events were left out, because the last time step is not complete."""
    warning: str = ""


def last_followed(run: RunFolder, saved: SavedModel) -> FollowedStore:
    """Where the store is that the model last learned from, and which names it had then."""
    pinned = run.pinned()
    url = pinned.data.store if pinned else None
    if followed := saved.manifest.data.followed:
        return followed.replace(store=url or followed.store)
    names = (pinned.data.names if pinned else None) or saved.store.names_digest()
    return FollowedStore(**dict(names), store=url)


def followed_store(run: RunFolder, saved: SavedModel, data: Url | None) -> Store:
    """The store to take new events from: `data`, or the last one that the run was given."""
    followed = last_followed(run, saved)
    if not (url := data or followed.store):
        raise InputError(
            f"{run.folder} was not trained on a store. Ingest its data, and give --data."
        )
    try:
        store = open_store(url)
        if store.kind != "events" or not store.starts_with(followed):
            raise InputError(f"{store.folder} has other ids than the store that the model learned.")
        if store.clock != saved.store.clock:
            raise InputError(f"{store.folder} has another time step than this model.")
    except InputError as error:
        if data:
            raise
        raise InputError(f"{error} If the run's store has moved, give --data.") from None
    return store


def events_to_forecast_from(run: RunFolder, saved: SavedModel, data: Url | None) -> NewEvents:
    """The followed store's events or, if there is no such store, the model's own."""
    warning = ""
    if data or last_followed(run, saved).store:
        try:
            store = followed_store(run, saved, data)
        except InputError as error:
            if data:
                raise
            warning = f"The model's own history is used. {error}"
        else:
            return find_new_events(run, saved, store)
    own = saved.store.graph()
    return NewEvents(own, own.facts[:0], warning=warning)


def find_new_events(
    run: RunFolder, saved: SavedModel, store: Store, whole_steps_only: bool = False
) -> NewEvents:
    """Compare the store's facts with the model's. So a late event needs no special case."""
    own = saved.store.graph()
    view = ViewSettings.checked(section(saved.manifest.settings, "data"))
    if view.until is None and _is_as_trained(run, saved, store):
        return _nothing_new(own, store, held_back=0)

    first = EARLIEST if view.since is None else time_of(view.since, store.clock)
    facts = np.concatenate([own.facts[:0], *store.chunks(first)])
    facts, held_back = facts[facts[:, TIME] >= first], 0
    if whole_steps_only and len(facts) and not is_whole(store, facts[-1, TIME]):
        is_earlier = facts[:, TIME] < facts[-1, TIME]
        facts, held_back = facts[is_earlier], int((~is_earlier).sum())
    if view.min_count > 1:
        trained = own.entities[: own.timeline.trained_entities]
        facts = _without_rare_newcomers(facts, store.entities, trained, view.min_count)

    entities = _renumber(facts, [SUBJECT, OBJECT], store.entities, own.entities)
    relations = _renumber(facts, [RELATION], store.relations, own.relations)
    own_keys, keys = np.split(row_keys(np.concatenate([own.facts, facts])), [len(own.facts)])
    new = facts[~np.isin(keys, own_keys)]
    if not len(new):
        return _nothing_new(own, store, held_back)

    merged = np.concatenate([own.facts, new])
    merged = merged[time_keys(merged).argsort()]
    timeline = _with_last_step(_extended(own, int(merged[0, TIME])), store, merged)
    graph = Graph("events", merged, entities, relations, timeline, synthetic=own.synthetic)
    return NewEvents(graph, new[time_keys(new).argsort()], held_back)


def _is_as_trained(run: RunFolder, saved: SavedModel, store: Store) -> bool:
    """Whether the model was never updated, and the store is the version that it was trained on."""
    pinned = run.pinned()
    trained_on = (pinned.data.store_fingerprint if pinned else None) or saved.store.fingerprint
    return saved.manifest.data.followed is None and store.fingerprint == trained_on


def _without_rare_newcomers(
    facts: Facts, names: list[str], trained: list[str], min_count: int
) -> Facts:
    """Keep a newcomer's events from its `min_count`th on.

    Its earlier ones stay out, so that no later event decides what was known earlier.
    """
    ends = facts[:, [SUBJECT, OBJECT]].ravel()  # Entries 2i and 2i + 1 are from fact i.
    counts = np.bincount(ends, minlength=len(names))
    by_entity, starts = ends.argsort(kind="stable"), counts.cumsum() - counts
    has_enough = counts >= min_count
    admitting_facts = by_entity[starts[has_enough] + min_count - 1] // 2
    admitted_at = np.full(len(names), np.inf)
    admitted_at[has_enough] = facts[admitting_facts, TIME]
    admitted_at[_ids_in(trained, names) >= 0] = -np.inf
    return facts[facts[:, TIME] >= admitted_at[facts[:, [SUBJECT, OBJECT]]].max(1)]


def _extended(own: Graph, first_time: int) -> Timeline:
    """The model's timeline, once it has events that it was not trained on."""
    timeline = own.timeline
    if timeline.trained_entities is None:
        last_time = int(own.facts[-1, TIME])
        timeline = timeline.replace(trained_entities=len(own.entities), held_out_until=last_time)
    # A late event may lie before the origin, which then moves back by whole steps.
    return timeline.replace(origin=timeline.time_of(min(timeline.step_of(first_time), 0)))


def _nothing_new(own: Graph, store: Store, held_back: int) -> NewEvents:
    timeline = _with_last_step(own.timeline, store, own.facts)
    return NewEvents(replace(own, layout=timeline), own.facts[:0], held_back)


def _with_last_step(timeline: Timeline, store: Store, facts: Facts) -> Timeline:
    if not store.clock:
        return timeline
    return timeline.replace(last_step_is_whole=is_whole(store, facts[-1, TIME]))


def _ids_in(known: list[str], names: list[str]) -> np.ndarray:
    """The position in `known` of each of `names`, or -1."""
    ids = {name: at for at, name in enumerate(known)}
    return np.array([ids.get(name, -1) for name in names], np.int64)


def _renumber(facts: Facts, columns: list[int], names: list[str], known: list[str]) -> list[str]:
    """Change ids in `names`, in place, to ids in the returned list, which starts with `known`."""
    ids, used = _ids_in(known, names), np.unique(facts[:, columns])
    added = used[ids[used] < 0]
    ids[added] = len(known) + np.arange(len(added))
    facts[:, columns] = ids[facts[:, columns]]
    return [*known, *(names[at] for at in added)]
