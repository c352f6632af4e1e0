"""A shard with its opening summary answers every lookup as the whole history does."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cluster.storage.folder import Folder
from data_service.core.facts import TIME
from data_service.core.graph import event_graph
from data_service.core.layouts import Timeline
from data_service.history.index import History
from data_service.history.shards import EventShards
from data_service.history.summary import Needs
from data_service.store import writing
from data_service.store.store import Store

ENTITIES, RELATIONS = 7, 2
NEEDS = Needs(half_lives=(1.0, 5.0), events_per_entity=3, events_per_pair=2, latest_events=3)


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(writing, "SHARD_EVENTS", 12)


def graph_of(seed, size=130):
    """Entity 0 is a hub, some events are between an entity and itself, and some steps are empty."""
    chance = np.random.default_rng(seed)
    ends = (ENTITIES + 1) ** chance.random((2, size))
    subjects, objects = ends.astype(np.int64) - 1
    times = 24 * chance.choice(np.flatnonzero(chance.random(40) < 0.7), size) + 6
    events = np.column_stack([subjects, chance.integers(RELATIONS, size=size), objects, times])
    return event_graph(events, [f"e{n}" for n in range(ENTITIES)], ["p", "q"], 700, 800)


def shards_of(graph, folder, build=True):
    store = Store.create(Folder.at(folder / graph.fingerprint), graph)
    shards = EventShards(store, NEEDS)
    if build:
        shards.build()
    return shards


def index(timeline, events, opening=None):
    opening = opening and opening.in_steps(timeline, slice(None))
    steps = timeline.in_steps(events)
    return History(steps, ENTITIES, RELATIONS, NEEDS.half_lives, opening=opening)


def lookups(history, now, subjects=range(ENTITIES)):
    """Everything that the forecaster can ask about these subjects."""

    def values(counts):
        return [counts.count, counts.decayed, counts.gap]

    asked = torch.tensor(subjects)
    s, r, o = torch.cartesian_prod(asked, torch.arange(2 * RELATIONS), torch.arange(ENTITIES)).T
    answers, partners = history.answers(s, r, now), history.partners(asked, now)
    owners = asked[partners.query]
    return {
        "window": list(history.window(asked, now, NEEDS.events_per_entity)),
        "meetings": list(history.meetings(s, o, now, NEEDS.events_per_pair)),
        "latest": list(history.latest(now, 2 * NEEDS.latest_events)),
        "activity": values(history.activity(torch.arange(ENTITIES), now)),
        "occurrences": values(history.occurrences(s, r, o, now)),
        "answers": [answers.query, answers.entity, *values(answers.counts)],
        "partners": [partners.query, partners.entity, *values(partners.counts)],
        "last relation": history.last_relation(owners, partners.counts),
        "last meetings": history.last_meetings(owners, partners.counts, NEEDS.events_per_pair),
    }


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_every_lookup_equals_the_whole_historys(tmp_path, seed):
    graph = graph_of(seed)
    shards, timeline = shards_of(graph, tmp_path), graph.timeline
    whole = index(timeline, graph.facts)
    assert len(shards) >= 6
    for number in range(len(shards)):
        shard = shards.read(number)
        own = index(timeline, shard.events, shard.opening)
        for now in range(45):
            if shards.number_at(timeline.time_of(now)) == number:
                assert_same(lookups(own, now), lookups(whole, now))


@pytest.mark.parametrize("seed", range(4))
def test_late_events_and_an_opening_for_some_subjects_are_exact_too(tmp_path, seed):
    graph = graph_of(seed)
    is_late = np.random.default_rng(seed).random(len(graph.facts)) < 0.15
    shards = shards_of(replace(graph, facts=graph.facts[~is_late]), tmp_path)
    last = shards.read(len(shards) - 1, subjects=np.array([2, 5]))
    assert len(last.opening.triples) < len(shards.read(len(shards) - 1).opening.triples)

    events = np.unique(np.concatenate([last.events, graph.facts[is_late]]), axis=0)
    own, whole = index(graph.timeline, events, last.opening), index(graph.timeline, graph.facts)
    assert_same(lookups(own, 41, [2, 5]), lookups(whole, 41, [2, 5]))


def test_a_summary_stops_growing_once_the_triples_repeat(tmp_path):
    events = np.array([[s, 0, s + 1, day] for day in range(64) for s in range(4)])
    shards = shards_of(event_graph(events, list("abcde"), ["p"], 60, 62), tmp_path)
    sizes = {len(shards.read(number).opening.triples) for number in range(1, len(shards))}
    assert sizes == {4 * NEEDS.events_per_pair}


def test_only_the_summaries_of_changed_shards_are_built_again(tmp_path):
    events = np.array([[s, 0, s + 1, day] for day in range(27) for s in range(4)])  # Nine shards.

    def missing(events):
        graph = event_graph(events, list("abcde"), ["p"], 10, 12)
        shards = shards_of(graph, tmp_path, build=False)
        shards.copy_summaries(built.store.summaries, shards.store.summaries)
        return shards.missing_nodes()

    built = shards_of(event_graph(events[:84], list("abcde"), ["p"], 10, 12), tmp_path)
    assert missing(events[:84]) == []
    assert missing(events) == [7, 8]
    assert missing(np.concatenate([events[:84], [[0, 0, 0, 7]]])) == [3, 4]


def test_a_deleted_cache_changes_no_summary(tmp_path):
    shards = shards_of(graph_of(0), tmp_path)
    cached = shards.read(5).opening
    shards.store.summaries.remove_all()
    np.testing.assert_equal(vars(shards.read(5).opening.triples), vars(cached.triples))


@pytest.mark.parametrize("time", [0, 300, 701, 2000])
def test_distinct_triples_are_counted_across_shards(tmp_path, time):
    graph = graph_of(1)
    earlier = graph.facts[graph.facts[:, TIME] < time, :TIME]
    assert shards_of(graph, tmp_path).distinct_triples_before(time) == len(
        np.unique(earlier, axis=0)
    )


@given(st.lists(st.integers(0, 20), min_size=1, max_size=12), st.lists(st.integers(0, 150)))
def test_shards_end_with_the_step_that_fills_them_however_events_arrive(by_step, cuts):
    times = np.repeat(np.arange(len(by_step) + 1), [1, *by_step])
    # A step is 7 long, and its later events lie off its start.
    off_grid = np.minimum(np.arange(len(times)) - np.searchsorted(times, times), 6)
    events = np.column_stack([np.arange(len(times))] * 3 + [7 * times + off_grid])
    timeline = Timeline(origin=0, step=7, valid_from=0, test_from=0)
    expected = [0]
    for count in np.unique(times, return_counts=True)[1]:
        if expected[-1] >= writing.SHARD_EVENTS:
            expected.append(0)
        expected[-1] += count
    shards = list(writing.cut_into_shards(np.split(events, sorted(cuts)), timeline))
    assert list(map(len, shards)) == expected
    assert np.array_equal(np.concatenate(shards), events)
