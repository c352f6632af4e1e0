"""The longer paths, against products of dense matrices."""

import pytest
import torch
from torch.nn import functional

from data_service.tensors.padding import Padding
from tests.trainers.diffutkg.features.small_history import (
    HISTORY,
    NOW,
    PAST,
    RELATIONS,
    SIZE,
    SUBJECTS,
    WORDS,
)
from trainers.diffutkg.features import paths
from trainers.diffutkg.features.candidates import Candidates


def decayed(events, half_life):
    counts = torch.zeros(SIZE, 6, SIZE)
    for s, r, o, t in events:
        counts[s, r, o] += 2 ** ((t - NOW) / half_life)
    return counts


def shares(events):
    ties = decayed(events, 100).sum(1).sqrt()
    return ties / (ties.sum(1, keepdim=True) + 0.1)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("events", [120, 10_000])
def test_the_features_are_products_of_dense_matrices(monkeypatch, events, fixed):
    monkeypatch.setattr(paths, "EVENTS_PER_RELATION", 15)
    recent = PAST[-events:]
    walk, others = shares(recent), 1 - torch.eye(SIZE)
    is_node = walk.sum(1) > 0
    assert is_node.all() == (events > len(PAST))
    partners = shares(PAST) * is_node
    words = torch.zeros(SIZE, WORDS.vocabulary)
    words[WORDS.entity, WORDS.word] = WORDS.rarity
    words *= words[is_node].any(0)
    unit = functional.normalize
    cosines = unit(unit(words) + unit(partners @ words)) @ unit(words).T * is_node
    peers = ((cosines + cosines @ walk.T) / 2).square() * others
    two_hops = partners @ walk * others
    by_subject = [two_hops, two_hops @ walk, peers @ walk, peers @ decayed(recent, 2).sum(1)]
    last_of_each = [e for r in range(6) for e in [e for e in recent if e[1] == r][-15:]]
    answers = decayed(last_of_each, 100)[:, RELATIONS]
    expected = [weights[SUBJECTS] for weights in by_subject]
    expected += [torch.einsum("qs,sqo->qo", w[SUBJECTS], answers) for w in (partners, peers)]

    padding = Padding(fixed)
    subjects, subject_of_row = padding.distinct(SUBJECTS, SIZE)
    found = paths.PathGraph(HISTORY, WORDS, NOW, events, padding).features(
        subjects,
        HISTORY.partners(subjects, NOW, padding, HISTORY.partner_bound(SUBJECTS.numpy())),
        subject_of_row,
        RELATIONS,
        Candidates.all_entities(SIZE, WORDS),
    )
    for feature, weights, gain in zip(found, expected, paths.GAINS, strict=True):
        assert weights.any()
        torch.testing.assert_close(feature, functional.pad((gain * weights).log1p(), (0, 1)).T)
