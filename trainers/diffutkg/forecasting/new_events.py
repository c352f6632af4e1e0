"""The events that a run's store has gained or lost since training, in its model's ids."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from cluster.common.errors import InputError
from cluster.storage.errors import StorageError
from cluster.storage.folder import Url
from cluster.storage.versions import outlasts_clean
from data_service.core.clock import time_of
from data_service.core.facts import (
    OBJECT,
    RELATION,
    SUBJECT,
    TIME,
    Facts,
    are_among,
    in_order,
    no_events,
)
from data_service.core.layouts import Timeline
from data_service.provenance.aliases import Aliases
from data_service.store.extended import ExtendedEvents
from data_service.store.manifest import EARLIEST, LATEST, FollowedStore
from data_service.store.store import Store, open_store
from data_service.store.views import ViewSettings, admission_times, is_whole
from trainers.config.recipes import section
from trainers.diffutkg.outlooks.reports import ids_in
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel


@dataclass(frozen=True)
class NewEvents:
    graph: ExtendedEvents
    """The model's events and the new ones. The model's names keep their ids."""
    held_back: int = 0
    """How many events were left out, because the last time step is not complete."""
    warning: str = ""
    joined: dict[str, str] = field(default_factory=dict)
    """The name that each of some entities has been merged into."""
    source: Store | None = None
    """The store that was read, which knows the events' sources and the time that they cover."""
    given: str | None = None
    """The URL of that store, if it was named in place of the one that the run follows."""

    @property
    def new(self) -> Facts:
        return self.graph.new


def last_followed(run: RunFolder, saved: SavedModel) -> FollowedStore:
    """Where the store is that the model last learned from, and which names it had then."""
    pinned = run.pinned()
    url = pinned.data.store if pinned else None
    if followed := saved.manifest.data.followed:
        return followed.replace(store=url or followed.store)
    names = (pinned.data.names if pinned else None) or saved.store.names_digest()
    version = pinned.data.version if pinned and url else 0
    return FollowedStore(**dict(names), store=url, version=version)


def followed_store(run: RunFolder, saved: SavedModel, data: Url | None) -> Store:
    """The store to take new events from: `data`, or the last one that the run was given."""
    followed = last_followed(run, saved)
    if not (url := data or followed.store):
        raise InputError(
            f"{run.folder} was not trained on a store. Ingest its data, and give --data."
        )
    try:
        return _open_matching(url, followed, saved.store.clock)
    except InputError as error:
        if data:
            raise
        raise InputError(f"{error} If the run's store has moved, give --data.") from None


@outlasts_clean
def _open_matching(url: Url, followed: FollowedStore, clock: str | None) -> Store:
    store = open_store(url)
    if store.kind != "events" or not store.starts_with(followed):
        raise InputError(f"{store.folder} has other ids than the store that the model learned.")
    if store.clock != clock:
        raise InputError(f"{store.folder} has another time step than this model.")
    return store


def events_to_forecast_from(run: RunFolder, saved: SavedModel, data: Url | None) -> NewEvents:
    """The followed store's events or, if there is no such store, the model's own."""
    warning = ""
    if data or last_followed(run, saved).store:
        try:
            store = followed_store(run, saved, data)
        except (InputError, StorageError) as error:
            if data:
                raise
            warning = f"The model's own history is used. {error}"
        else:
            events = find_new_events(run, saved, store)
            return replace(events, given=store.folder.url) if data else events
    return own_events(saved, warning)


def own_events(saved: SavedModel, warning: str = "") -> NewEvents:
    return NewEvents(_unextended(saved.store), warning=warning)


def find_new_events(
    run: RunFolder, saved: SavedModel, store: Store, whole_steps_only: bool = False
) -> NewEvents:
    """Compare the store's facts with the model's. So a late event needs no special case."""
    own, last_own = saved.store, int(saved.store.times()[0][-1])
    view = ViewSettings.checked(section(saved.manifest.settings, "data"))
    graph, held_back = _unextended(own), 0
    is_corrected = _is_corrected_since(last_followed(run, saved), store)
    if view.until is not None or not _is_as_trained(run, saved, store):
        first = EARLIEST if view.since is None else time_of(view.since, store.clock)
        last = LATEST
        times, counts = store.times()
        if whole_steps_only and times[-1] >= first and not is_whole(store, times[-1]):
            last, held_back = int(times[-1]) - 1, int(counts[-1])
        chunks = store.between(first, last)
        if view.min_count > 1:
            trained = own.entities[: own.timeline.trained_entities]
            is_trained = ids_in(trained, store.entities) >= 0
            chunks = _without_rare_newcomers(chunks, is_trained, view.min_count)
        elif own.manifest.times_files and not is_corrected and _is_later_version(run, store):
            chunks = _changed_steps(own, store, first, last)
        new = _absent_from(own, store, chunks)
        withdrawn = _absent_from(store, own, own.chunks()) if is_corrected else no_events()
        if len(new) or len(withdrawn):
            entities = _renumber(new, [SUBJECT, OBJECT], store.entities, own.entities)
            relations = _renumber(new, [RELATION], store.relations, own.relations)
            timeline = _extended(own, last_own, int(new[:, TIME].min(initial=last_own)))
            graph = ExtendedEvents(own, in_order(new), entities, relations, timeline, {}, withdrawn)
    if not len(times := graph.times().times):
        raise InputError(f"Every event that the model could use was retracted from {store.folder}.")
    if store.clock:
        timeline = graph.layout.replace(last_step_is_whole=is_whole(store, int(times[-1])))
        graph = replace(graph, layout=timeline)
    joined = Aliases.of(store).renamed(graph.entities) if store.manifest.last_correction else {}
    return NewEvents(graph, held_back, joined=joined, source=store)


def _is_corrected_since(followed: FollowedStore, store: Store) -> bool:
    """Whether the store may have lost events that the model has."""
    # A store at another place may be a copy, whose versions have gone their own way.
    seen = followed.version if followed.store == str(store.folder) else 0
    return (store.manifest.last_correction or 0) > seen


def _absent_from(own: Store, store: Store, chunks: Iterator[Facts]) -> Facts:
    """Those of the store's events in `chunks` that `own` lacks, in the store's ids."""
    entity_ids = ids_in(own.entities, store.entities)
    relation_ids = ids_in(own.relations, store.relations)
    events_of = lru_cache(maxsize=1)(own.events_of)  # Many chunks may lie within one of its parts.
    absent = [no_events()]
    for events in chunks:
        if len(events):
            translated = events.copy()  # An unknown name becomes -1, so its events match none.
            translated[:, [SUBJECT, OBJECT]] = entity_ids[events[:, [SUBJECT, OBJECT]]]
            translated[:, RELATION] = relation_ids[events[:, RELATION]]
            first, last, known = events[0, TIME], events[-1, TIME], [no_events()]
            for part in own.parts:
                if part.first <= last and part.last >= first:
                    of_part = events_of(part)
                    known.append(of_part[(of_part[:, TIME] >= first) & (of_part[:, TIME] <= last)])
            absent.append(events[~are_among(translated, np.concatenate(known))])
    return np.concatenate(absent)


def _changed_steps(own: Store, store: Store, first: int, last: int) -> Iterator[Facts]:
    """The store's events of the time steps that have gained some.

    Without a correction events are only added, so a step with as many as the model has is the same.
    """
    own_counts = dict(zip(*(column.tolist() for column in own.times()), strict=True))
    counts = zip(*(column.tolist() for column in store.times()), strict=True)
    changed = np.array([time for time, count in counts if own_counts.get(time) != count], np.int64)
    changed = changed[(changed >= first) & (changed <= last)]
    for part in store.parts:
        if ((changed >= part.first) & (changed <= part.last)).any():
            events = store.events_of(part)
            yield events[np.isin(events[:, TIME], changed)]


def _is_later_version(run: RunFolder, store: Store) -> bool:
    """Whether the store has grown out of the very version that the run began on."""
    pinned = run.pinned()
    if pinned is None:
        return False
    return run.as_pinned(store).fingerprint == pinned.data.store_fingerprint


def _is_as_trained(run: RunFolder, saved: SavedModel, store: Store) -> bool:
    """Whether the model was never updated, and the store is the version that it was trained on."""
    pinned = run.pinned()
    trained_on = (pinned.data.store_fingerprint if pinned else None) or saved.store.fingerprint
    return saved.manifest.data.followed is None and store.fingerprint == trained_on


def _without_rare_newcomers(
    chunks: Iterator[Facts], is_trained: np.ndarray, min_count: int
) -> Iterator[Facts]:
    """Keep a newcomer's events from the time step of its `min_count`th on.

    Its earlier ones stay out, so that no later event decides what was known earlier.
    """
    for events, admitted_at in admission_times(chunks, np.where(is_trained, 0, min_count)):
        yield events[events[:, TIME] >= admitted_at[events[:, [SUBJECT, OBJECT]]].max(1)]


def _extended(own: Store, last_own: int, first_new: int) -> Timeline:
    """The model's timeline, once it has events that it was not trained on."""
    timeline = own.timeline
    if timeline.trained_entities is None:
        timeline = timeline.replace(trained_entities=len(own.entities), held_out_until=last_own)
    # A late event may lie before the origin, which then moves back by whole steps.
    return timeline.replace(origin=timeline.time_of(min(timeline.step_of(first_new), 0)))


def _unextended(own: Store) -> ExtendedEvents:
    return ExtendedEvents(own, no_events(), own.entities, own.relations, own.timeline, own.dropped)


def _renumber(facts: Facts, columns: list[int], names: list[str], known: list[str]) -> list[str]:
    """Change ids in `names`, in place, to ids in the returned list, which starts with `known`."""
    ids, used = ids_in(known, names), np.unique(facts[:, columns])
    added = used[ids[used] < 0]
    ids[added] = len(known) + np.arange(len(added))
    facts[:, columns] = ids[facts[:, columns]]
    return [*known, *(names[at] for at in added)]
