"""Random numbers that are a function of a key."""

import pytest
import torch

from trainers.ops import randomness


def test_keyed_noise_is_standard_normal_and_uncorrelated():
    noise = randomness.normal(randomness.key_of(3, torch.arange(4000)), 50)
    assert noise.mean().abs() < 0.01
    assert noise.std() == pytest.approx(1, abs=0.01)
    assert (noise.T.corrcoef() - torch.eye(50)).abs().max() < 0.08
    assert (noise[1:] * noise[:-1]).mean().abs() < 0.01


def test_keyed_integers_cover_their_range_evenly():
    counts = randomness.integers(randomness.key_of(torch.arange(7000)), 10, 7).flatten().bincount()
    assert counts.tolist() == pytest.approx([10_000] * 7, rel=0.04)
