"""What the prior reads, against plain versions."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cluster.training.ranks import Ranks
from data_service.core.graph import event_graph
from data_service.history.index import History
from data_service.tensors.padding import EXACT
from tests.support import TINY, store_of
from tests.trainers.diffutkg.features.small_history import (
    HISTORY,
    NOW,
    PAST,
    RELATIONS,
    SIZE,
    SUBJECTS,
    WORDS,
    settings_with,
)
from trainers.diffutkg.features import time_step
from trainers.diffutkg.features.candidates import Candidates
from trainers.diffutkg.features.context import QueryContextBuilder, TrainingInputs
from trainers.diffutkg.features.names import NameWords
from trainers.diffutkg.features.pair_history import AGE_BUCKETS, AGE_LIMITS
from trainers.diffutkg.features.shortlist import (
    relevant_partners,
    strict_top_k_mask,
    top_k_by_query,
)
from trainers.diffutkg.scoring.baseline import HALF_LIVES
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.ops.randomness import key_of


def evidence_with(**changes):
    builder = QueryContextBuilder(HISTORY, WORDS, settings_with(**changes, **{"loss.negatives": 0}))
    return builder(SUBJECTS, RELATIONS, NOW, TrainingInputs(SUBJECTS, key_of(0))).prior_inputs


def listed(prior_inputs, row):
    return prior_inputs.shortlist[row][prior_inputs.is_listed[row] > 0].tolist()


def dense_features(prior_inputs):
    """Return the propagated features as [features, candidates, rows]."""
    return prior_inputs.propagation.gather(torch.arange(SIZE).expand(len(SUBJECTS), -1)).permute(
        2, 1, 0
    )


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(0, 1e6, width=32))), st.integers(1, 4))
def test_the_most_relevant_partners_are_kept(pairs, k):
    pairs = sorted(((query, abs(value)) for query, value in pairs), key=lambda pair: pair[0])
    query = torch.tensor([query for query, _ in pairs], dtype=torch.int64)
    expected = []
    for wanted in range(4):
        positions = [i for i, (query, _) in enumerate(pairs) if query == wanted]
        best = sorted(positions, key=lambda i: -pairs[i][1])
        expected.append((best + [len(pairs)] * k)[:k])
    assert top_k_by_query(query, torch.tensor([v for _, v in pairs]), 4, k).tolist() == expected


@given(st.lists(st.integers(0, 4), max_size=8), st.integers(1, 9))
def test_the_strict_top_k_drops_zeros_and_ties_at_the_cut(values, k):
    expected = [i for i, v in enumerate(values) if v and sum(w >= v for w in values) <= k]
    mask = strict_top_k_mask(torch.tensor([values]).float(), k)
    assert mask.nonzero()[:, 1].tolist() == expected


def test_the_shortlist_loses_none_of_the_most_relevant_partners():
    answers = HISTORY.answers(SUBJECTS, RELATIONS, NOW)
    distinct_subjects, subject_of_row = SUBJECTS.unique(return_inverse=True)
    partners = HISTORY.partners(distinct_subjects, NOW)
    found = relevant_partners(partners, subject_of_row, answers, SIZE, 4, EXACT)
    past = HISTORY.partners(SUBJECTS, NOW)
    same = HISTORY.occurrences(SUBJECTS[past.query], RELATIONS[past.query], past.entity, NOW)
    relevance = past.counts.decayed.sum(1) + 4 * same.decayed.sum(1)
    kept = top_k_by_query(past.query, relevance, len(SUBJECTS), 4)
    assert kept.numel() < len(past.query) / 2
    assert torch.equal(partners.entity[found], past.entity[kept])


def test_a_slots_features_are_the_historys_counts():
    found = evidence_with(**{"prior.prospects": 3, "prior.recent_events": 300})
    rows, slots = found.is_listed.nonzero().T
    s, r, o = SUBJECTS[rows], RELATIONS[rows], found.shortlist[rows, slots]
    met = HISTORY._by_pair.before(s * SIZE + o, NOW)
    counts = [*(HISTORY.occurrences(s, relation, o, NOW) for relation in (r, r ^ 1)), met]
    expected = [*map(time_step.count_features, [*counts, HISTORY.activity(o, NOW)])]
    assert torch.equal(found.features[rows, slots, :20], torch.cat(expected, dim=1))
    last = HISTORY.last_relation(s, met) * (met.count > 0)
    assert torch.equal(found.last_relation[rows, slots], last)
    assert {0, 1} <= set(met.count[slots >= 4].tolist())  # Prospects, of whom some have been met.

    window = HISTORY.window(SUBJECTS, NOW, 6)
    for row, objects in enumerate(window.objects.tolist()):
        partners = found.shortlist[row, :4].tolist()
        assert found.token_is_listed[row].tolist() == [one in partners for one in objects]
    named = found.shortlist.flatten()[found.token_slots]
    assert torch.equal(named[found.token_is_listed], window.objects[found.token_is_listed])


def test_propagated_features_and_profiles_are_products_of_dense_matrices():
    short, middle, long = decayed = torch.zeros(3, SIZE, 6, SIZE)
    for s, r, o, t in PAST:
        decayed[:, s, r, o] += 2 ** ((t - NOW) / torch.tensor(HALF_LIVES))
    close = (middle + 0.1 * long).sum(1)[SUBJECTS]
    latest = (short + 0.02 * middle).sum(1)[SUBJECTS] + 4 * short[SUBJECTS, RELATIONS]
    close, latest = (weights / (weights.sum(1, keepdim=True) + 0.1) for weights in (close, latest))
    words = torch.zeros(SIZE, WORDS.vocabulary)
    words[WORDS.entity, WORDS.word] = 1
    similar, events = words / words.sum(0).sqrt() @ words.T, middle.sum(1)
    expected = [middle.sum(0)[RELATIONS], close @ events, similar[SUBJECTS] @ events]
    expected += [close @ similar, similar[SUBJECTS], latest @ similar, latest @ short.sum(1)]

    found = evidence_with(**{"prior.partners": SIZE, "prior.recent_events": len(PAST)})
    torch.testing.assert_close(dense_features(found), (10 * torch.stack(expected).mT).log1p())
    torch.testing.assert_close((found.profiles @ torch.eye(6))[:-1], middle.sum(0).T.log1p())


def test_prospects_are_the_busy_strangers_with_the_most_propagated_weight():
    recent = {"prior.recent_events": 300}
    without, found = (evidence_with(**recent, **{"prior.prospects": n}) for n in (0, 3))
    propagated = sum(dense_features(found)).T
    is_busy = (found.profiles @ torch.eye(6))[:-1].any(1)
    assert not is_busy.all()
    for row, subject in enumerate(SUBJECTS.tolist()):
        partners = listed(without, row)
        others = [e for e in range(SIZE) if is_busy[e] and e not in [subject, *partners]]
        others.sort(key=lambda entity: -propagated[row, entity])
        best = [entity for entity in others if propagated[row, entity] > propagated[row, others[3]]]
        assert sorted(listed(found, row)) == sorted(partners + best)
    assert found.is_listed.sum() > without.is_listed.sum() + 2 * len(SUBJECTS)


def age_bucket(age):
    return sum(age > limit for limit in AGE_LIMITS)


def test_meetings_are_each_pairs_last_events():
    found = evidence_with(**{"prior.meetings": 2})
    matrix, lengths = found.meetings.events, set()
    bags = matrix.columns.tensor_split(matrix.starts[1:])
    bag_weights = matrix.weights.tensor_split(matrix.starts[1:])
    for query, slot in found.is_listed.nonzero().tolist():
        ends = int(SUBJECTS[query]), int(found.shortlist[query, slot])
        events = [(r, NOW - t) for s, r, o, t in PAST if (s, o) == ends]
        columns = [r * AGE_BUCKETS + age_bucket(age) for r, age in events[-2:]]
        assert bags[found.meetings.pair[query, slot]].tolist() == columns
        weights = bag_weights[found.meetings.pair[query, slot]].tolist()
        assert weights == pytest.approx([len(columns) ** -0.5 for _ in columns])
        lengths.add(len(events))
    assert lengths >= {0, 1, 3}


def test_the_sampled_softmax_has_the_whole_denominator_on_average():
    terms, required = torch.arange(SIZE).float(), [torch.tensor([3, 80])]
    samples = [Candidates.sample(SIZE, WORDS, required, 20, key_of(n), EXACT) for n in range(1000)]
    assert all({3, 80} <= set(sample.ids.tolist()) and len(sample.ids) <= 22 for sample in samples)
    totals = torch.stack([terms[sample.ids] @ sample.offsets.exp() for sample in samples])
    assert float(totals.mean()) == pytest.approx(float(terms.sum()), rel=0.02)


def test_names_share_their_words():
    words = NameWords.of(["Police_(Peru)", "police (Chad)", "Oman", "Peru"])
    assert (words.entity.tolist(), words.word.tolist()) == ([0, 0, 1, 3], [0, 1, 0, 1])


def test_names_added_after_training_change_no_word():
    words = NameWords.of(["Army (Peru)", "Court (Peru)", "Army (Chad)", "Peru"], trained=2)
    assert (words.entity.tolist(), words.word.tolist()) == ([0, 1, 3], [0, 0, 0])
    assert words.rarity.tolist() == pytest.approx([2**-0.5] * 3)


def test_a_name_that_only_test_has_makes_no_word(tmp_path):
    def weight_count(held_out_name):
        names = ["Army (Peru)", "Court (Peru)", held_out_name]
        events = np.array([[0, 0, 1, 0], [0, 0, 1, 1], [0, 0, 2, 2]])
        store = store_of(event_graph(events, names, ["visits"], 1, 2), tmp_path / held_out_name)
        model = DiffuTKGLearner(DiffuTKGSettings.load("default", TINY), store, Ranks()).build(0, {})
        return sum(parameter.numel() for parameter in model.parameters())

    assert weight_count("Army (Chad)") == weight_count("Oman")


def test_the_summary_describes_the_past_answers_and_the_subjects_events():
    facts = np.array([[0, 0, 1, 0], [0, 0, 2, 0], [0, 0, 1, 1], [0, 0, 3, 1], [0, 1, 1, 4]])
    build = QueryContextBuilder(History(facts, SIZE, 3, HALF_LIVES), WORDS, settings_with())
    summary = build(torch.tensor([0]), torch.tensor([0]), 5).summary[0].tolist()

    def decayed(*ages):
        return [sum(2 ** (-age / half_life) for age in ages) for half_life in HALF_LIVES]

    # Four events have three distinct answers, of which two occurred once.
    answers = [*np.log1p([4, *decayed(5, 5, 4, 4), 3, 2]), 4**-0.5]
    subject = [*np.log1p([5, *decayed(5, 5, 4, 4, 1)]), 1]
    assert summary == pytest.approx(answers + subject)


def test_a_builder_does_not_reuse_the_lookups_of_another_time_step():
    used, fresh = (QueryContextBuilder(HISTORY, WORDS, settings_with()) for _ in range(2))
    used(SUBJECTS, RELATIONS, NOW)
    found, expected = (build(SUBJECTS, RELATIONS, 3).prior_inputs for build in (used, fresh))
    assert torch.equal(found.features, expected.features)
