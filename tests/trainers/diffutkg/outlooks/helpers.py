"""Small graphs in which pairs differ in how often they meet."""

import numpy as np

from data_service.core.facts import no_events
from data_service.core.graph import event_graph
from data_service.store.extended import ExtendedEvents
from tests.trainers.diffutkg.forecasting.helpers import add
from trainers.diffutkg.outlooks.features import FeatureBuilder
from trainers.diffutkg.outlooks.neighbourhood import Lexicon, most_common
from trainers.diffutkg.outlooks.past import Chronicle

ACTORS = [f"{role} ({land})" for land in ("Benin", "Togo", "Chad") for role in ("Police", "Court")]
ACTORS += ["=cmd|<b>", "Hermit"]
RELATIONS = ["visits (042)", "marches against (141)", "riots against (145)"]


def random_events(days, seed=0):
    """Rows of ids, with repeats. Actor 0 often meets actor 1, and the last meets only itself."""
    rates = np.random.default_rng(0).gamma(0.15, 0.6, (len(ACTORS), len(RELATIONS), len(ACTORS)))
    rates[-1] = rates[:, :, -1] = 0
    rates[0, 0, 1], rates[2, 0, 2], rates[-1, 0, -1] = 3, 4, 0.2
    rows = []
    for day in days:
        counts = np.random.default_rng([seed, day]).poisson(rates)
        rows += [[*cell, day] for cell in np.argwhere(counts) for _ in range(counts[tuple(cell)])]
    return np.array(rows)


def graph_of(events, valid_from=30, test_from=40):
    return event_graph(events, ACTORS, RELATIONS, valid_from, test_from)


def chronicle_of(store, events, gaps=()):
    """`events` are the rows that the store was made of, whose repeats it has dropped."""
    repeats = np.column_stack(np.unique(events, axis=0, return_counts=True))
    graph = ExtendedEvents(store, no_events(), store.entities, store.relations, store.timeline)
    return Chronicle(graph, list(gaps), lambda first, last: repeats, window=7)


LEXICON = Lexicon.of(ACTORS, most_common(np.arange(len(RELATIONS))))


def builder_at(chronicle, origin):
    return FeatureBuilder(chronicle.past(origin), LEXICON)


def date_of(day):
    return str(np.datetime64("2025-01-01") + day)


def named_events(days):
    return [
        [ACTORS[s], RELATIONS[r], ACTORS[o], date_of(day)] for s, r, o, day in random_events(days)
    ]


def ingest_days(store, days):
    return add(store, named_events(days))
