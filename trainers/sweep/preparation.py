"""The data of a sweep: one store for each view of it, which all its trials share."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service.core.facts import SUBJECT, TIME, name_hashes, row_hashes
from data_service.core.graph import FactSource, Graph
from data_service.core.growth import ROLE, VALID
from data_service.datasets.sources import open_data, select
from data_service.store.store import Store
from data_service.store.views import ViewSettings
from trainers.config.recipes import section
from trainers.sweep.settings import Sweep


@dataclass(frozen=True)
class Prepared:
    store: Store
    origin: Store | None
    queries: str
    """Equal only if the validation queries are, by name."""


def views_of(sweep: Sweep) -> list[ViewSettings]:
    base = sweep.spec.settings.recipe(sweep.base)
    parts = (section(base | sweep.changes(values), "data") for values in sweep.data_choices())
    return list(dict.fromkeys(map(ViewSettings.checked, parts)))


def open_source(sweep: Sweep) -> Store | Graph:
    return open_data(sweep.data, sweep.spec.kind, views_of(sweep)[0])


def selections(
    sweep: Sweep, source: Store | Graph, stored: Sequence[Store] = ()
) -> dict[ViewSettings, FactSource]:
    """`stored` has the facts of each view, if the sweep has them already."""
    views = views_of(sweep)
    if len(stored) == len(views):
        return dict(zip(views, stored, strict=True))
    return {view: select(source, sweep.spec.kind, view) for view in views}


def prepare(
    sweep: Sweep,
    source: Store | Graph,
    selected: dict[ViewSettings, FactSource],
    folder: Folder,
    has_begun: bool = False,
) -> dict[ViewSettings, Prepared]:
    prepared = {}
    for view, data in selected.items():
        place = folder / data.fingerprint
        # Earlier releases read a store's facts where they were. Such a sweep goes on doing that.
        if isinstance(data, Store) and has_begun and not Store.find(place):
            store = data
        else:
            store = Store.create(place, data)
        prepared[view] = Prepared(
            store, source if isinstance(source, Store) else None, _queries(store)
        )
    if len({one.queries for one in prepared.values()}) > 1 and (
        sweep.asha or sweep.search != "random"
    ):
        raise InputError(
            "These trials have different validation queries, so asha and Optuna cannot compare "
            "them. Fix data.valid_from and data.test_from by date, or turn both off."
        )
    return prepared


def _queries(store: Store) -> str:
    """A digest of the validation facts, by their names."""
    if store.kind == "events":
        timeline = store.timeline
        facts = np.concatenate(list(store.between(timeline.valid_from, timeline.test_from - 1)))
    else:
        facts = np.concatenate([chunk[chunk[:, ROLE] == VALID] for chunk in store.chunks()])
    if not len(facts):
        raise InputError("This data has no validation facts to choose on. Set data.held_out.")
    entities, relations = name_hashes(store.entities), name_hashes(store.relations)
    subject, relation, target, time = facts.T[SUBJECT : TIME + 1]
    hashes = np.sort(row_hashes(entities[subject], relations[relation], entities[target], time))
    return hashlib.sha256(hashes.data).hexdigest()[:8]
