import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_service.core.facts import with_inverses
from data_service.history import index as history_module
from data_service.history.index import History
from tests.data_service.tensors.test_padding import FIXED, padded

ENTITIES, RELATIONS, HALF_LIVES = 4, 2, (1.0, 3.0, 50.0)
entity = st.integers(0, ENTITIES - 1)
events = st.lists(
    st.tuples(entity, st.integers(0, RELATIONS - 1), entity, st.integers(0, 12)),
    min_size=1,
    max_size=50,
)
time_steps = st.integers(0, 20)


def index(facts):
    return History(np.array(facts), ENTITIES, RELATIONS, HALF_LIVES)


def earlier(facts, now):
    """Both directions of the facts before `now`, oldest first."""
    past = sorted((fact for fact in facts if fact[3] < now), key=lambda fact: fact[3])
    return [e for s, r, o, t in past for e in ((s, 2 * r, o, t), (o, 2 * r + 1, s, t))]


def assert_counts(counts, row, times, now):
    assert counts.count[row] == len(times)
    assert counts.gap[row] == (now - max(times) if times else math.inf)
    decayed = [sum(2 ** ((t - now) / half_life) for t in times) for half_life in HALF_LIVES]
    assert counts.decayed[row].tolist() == pytest.approx(decayed, rel=1e-4)


def test_inverses_interleave_with_their_facts():
    assert with_inverses(np.array([[1, 3, 2, 9]])).tolist() == [[1, 6, 2, 9], [2, 7, 1, 9]]


@given(events, time_steps, st.integers(1, 8))
def test_the_window_is_the_subjects_last_events(facts, now, length):
    window = index(facts).window(torch.arange(ENTITIES), now, length)
    for subject in range(ENTITIES):
        expected = [(o, r, now - t) for s, r, o, t in earlier(facts, now) if s == subject]
        found = torch.stack([window.objects, window.relations, window.gaps], 2)[subject]
        assert list(map(tuple, found[window.present[subject]].tolist())) == expected[::-1][:length]
        assert not found[~window.present[subject]].any()


@given(events, time_steps)
def test_counts_agree_with_a_scan(facts, now):
    history, past = index(facts), earlier(facts, now)
    triples = torch.cartesian_prod(*map(torch.arange, (ENTITIES, 2 * RELATIONS, ENTITIES)))
    occurrences = history.occurrences(*triples.T, now)
    for row, triple in enumerate(triples.tolist()):
        assert_counts(occurrences, row, [e[3] for e in past if list(e[:3]) == triple], now)
    activity = history.activity(torch.arange(ENTITIES), now)
    for subject in range(ENTITIES):
        assert_counts(activity, subject, [e[3] for e in past if e[0] == subject], now)


@given(events, time_steps)
def test_past_answers_and_partners_agree_with_a_scan(facts, now):
    history, past = index(facts), earlier(facts, now)
    questions = torch.cartesian_prod(torch.arange(ENTITIES), torch.arange(2 * RELATIONS))
    partners = history.partners(questions[:, 0], now)
    for found, width in ((history.answers(*questions.T, now), 2), (partners, 1)):
        expected = {}
        for query, question in enumerate(questions.tolist()):
            for event in past:
                if list(event[:width]) == question[:width]:
                    expected.setdefault((query, event[2]), []).append(event)
        pairs = list(zip(found.query.tolist(), found.entity.tolist(), strict=True))
        assert pairs == sorted(expected)
        for row, pair in enumerate(pairs):
            assert_counts(found.counts, row, [event[3] for event in expected[pair]], now)
    last_relations = history.last_relation(questions[partners.query, 0], partners.counts).tolist()
    assert last_relations == [expected[pair][-1][1] for pair in pairs]


@given(events, time_steps, st.integers(1, 30))
def test_the_latest_events_end_before_now(facts, now, count):
    history = index(facts)
    found = torch.stack(history.latest(now, count), 1)
    assert list(map(tuple, found.tolist())) == earlier(facts, now)[-count:]


@given(events, time_steps, st.lists(entity, min_size=1, max_size=5), st.integers(1, 30))
def test_the_historys_lookups_fit_the_hosts_bound(facts, now, subjects, count):
    history, subject_ids, step = index(facts), torch.tensor(subjects), torch.tensor(now)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history_module, "SMALLEST_BOUND", 1)
        bound = history.partner_bound(np.array(subjects))
    for look_up, given_ids in (
        (history.partners, [subject_ids]),
        (history.answers, [subject_ids, subject_ids % 4]),
    ):
        exact, fixed = look_up(*given_ids, now), look_up(*given_ids, step, FIXED, bound)
        assert fixed.query.tolist() == padded(exact.query.tolist(), bound, len(subjects))
        assert fixed.entity.tolist() == padded(exact.entity.tolist(), bound, ENTITIES)
        assert fixed.counts.weight.tolist() == padded(exact.counts.weight.tolist(), bound, 0)

    exact = torch.stack(history.latest(now, count), 1)
    fixed = torch.stack(history.latest(step, count, FIXED), 1)
    assert len(fixed) == min(count, 2 * len(facts))
    assert torch.equal(fixed[: len(exact)], exact)
    assert (fixed[len(exact) :, [0, 2]] == ENTITIES).all()


def test_counts_do_not_depend_on_the_chunks_that_they_were_computed_in(monkeypatch):
    monkeypatch.setattr("data_service.history.counts.EVENTS_AT_ONCE", 4)
    facts = [(t % 2, 0, 2 + t % 3 // 2, t) for t in range(11)]
    activity = index(facts).activity(torch.arange(ENTITIES), 11)
    for subject in range(ENTITIES):
        times = [t for s, _, _, t in earlier(facts, 11) if s == subject]
        assert_counts(activity, subject, times, 11)
