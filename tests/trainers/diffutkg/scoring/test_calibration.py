"""Calibrated probabilities, and the measures of their reliability."""

import json

import numpy as np
import pytest
import torch

from trainers.diffutkg.scoring.calibration import MEMORY, Calibration
from trainers.diffutkg.scoring.reliability import assess, auroc, reliability


def test_calibration_recovers_a_known_temperature_and_reaches_its_coverage():
    torch.manual_seed(0)
    logits, seen_logits = 2.5 * torch.randn(12_000, 60), 2 * torch.randn(12_000)
    answers = logits.softmax(1).multinomial(1)[:, 0]
    is_seen = torch.bernoulli((0.5 * seen_logits + 1).sigmoid()).bool().numpy()
    scores, calibration = 1.5 * logits, Calibration()
    for rows in torch.arange(8000).split(4000):
        observed = Calibration.observe(scores[rows], answers[rows]).numpy()
        calibration = calibration.learn(observed, seen_logits[rows].numpy(), is_seen[rows])
    calibration = Calibration(**json.loads(json.dumps(calibration.as_json())))
    plain = min(
        np.linspace(1, 2, 101),
        key=lambda t: torch.nn.functional.cross_entropy(scores[:8000] / t, answers[:8000]),
    )
    assert (
        1 / calibration.inverse_temperature
        == pytest.approx(plain, abs=0.01)
        == pytest.approx(1.5, abs=0.05)
    )
    assert calibration.chance_of_new(torch.tensor([0.0, 2.0])).tolist() == pytest.approx(
        [0.269, 0.119], abs=0.02
    )

    found = reliability(assess(calibration, scores[8000:], answers[8000:]).numpy()).as_json()
    assert (
        found["ece"] < 0.03 < 0.1 < reliability(assess(Calibration(), scores, answers).numpy()).ece
    )
    assert [one["coverage"] for one in found["sets"][1:]] == pytest.approx([0.8, 0.9], abs=0.02)


def test_old_queries_fade_only_once_the_memory_is_full():
    def learn(calibration, count, is_seen):
        observed = Calibration.observe(torch.tensor([[1.0, 0.0]]), torch.tensor([1])).numpy()
        return calibration.learn(
            observed.repeat(count, 0), np.zeros(count), np.full(count, is_seen)
        )

    full = learn(learn(Calibration(), MEMORY // 2, False), MEMORY // 2, False)
    assert (full.queries, sum(full.new), sum(full.seen)) == (MEMORY, MEMORY, 0)
    faded = learn(full, MEMORY // 4, True)
    assert (faded.queries, sum(faded.new), sum(faded.seen)) == (MEMORY, 0.75 * MEMORY, MEMORY / 4)


def test_auroc_against_all_pairs():
    generator = np.random.default_rng(0)
    scores, is_positive = generator.integers(5, size=60), generator.random(60) < 0.4
    pairs = np.sign(scores[is_positive, None] - scores[~is_positive])
    assert auroc(scores, is_positive) == pytest.approx((pairs.mean() + 1) / 2)
