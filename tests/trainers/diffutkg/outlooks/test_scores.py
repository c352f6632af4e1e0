"""The distribution, the baselines and the scores, against plain versions."""

import numpy as np
import pytest
import torch

from trainers.diffutkg.outlooks.baselines import Assessment, HalfLifeBaseline, resampled
from trainers.diffutkg.outlooks.distribution import NegativeBinomial
from trainers.diffutkg.outlooks.scoring import histogram_of, scores_of


def test_the_distribution_is_torchs_and_its_interval_holds_its_quantiles():
    means, shapes = torch.tensor([1e-6, 0.2, 3, 40, 900]), torch.tensor([1e-3, 0.5, 7, 1e4])
    mean, shape = torch.cartesian_prod(means, shapes).double().T
    counts = torch.arange(4000).double()
    plain = torch.distributions.NegativeBinomial(
        shape[:, None], logits=(mean / shape).log()[:, None]
    )
    logs, own = plain.log_prob(counts), NegativeBinomial(mean, shape)
    wide = NegativeBinomial(mean[:, None], shape[:, None])
    torch.testing.assert_close(wide.log_likelihood(counts), logs)
    torch.testing.assert_close(own.probability(), 1 - logs[:, 0].exp())
    reached = logs.exp().cumsum(1)
    assert own.interval().T.tolist() == [(reached < level).sum(1).tolist() for level in (0.1, 0.9)]


def test_scores_from_the_histogram_are_those_of_the_cells():
    generator = torch.Generator().manual_seed(0)
    mean = torch.randn(3000, generator=generator).double().mul(1.5).exp()
    counts = torch.poisson(0.7 * mean, generator=generator)
    stated = Assessment.of(NegativeBinomial(mean, torch.full_like(mean, 5)), counts)
    halves = [Assessment(*(one[rows] for one in stated)) for rows in (slice(900), slice(900, None))]
    scores = scores_of(
        histogram_of(halves[0], counts[:900]) + histogram_of(halves[1], counts[900:])
    )

    chance, happened, (low, high) = (
        stated.probability.numpy(),
        counts.numpy() > 0,
        stated.interval.T,
    )
    in_order = happened[np.argsort(-chance)]
    precisions = in_order.cumsum() / np.arange(1, len(chance) + 1)
    errors = np.bincount((chance * 20).astype(int), chance - happened)
    assert scores.brier == pytest.approx(np.mean((chance - happened) ** 2))
    assert scores.log_loss == pytest.approx(-float(stated.log_likelihood.mean()))
    assert scores.average_precision == pytest.approx(precisions[in_order].mean(), abs=1e-3)
    assert scores.calibration_error == pytest.approx(np.abs(errors).sum() / len(chance), abs=1e-3)
    assert scores.coverage == pytest.approx(
        float(((low <= counts) & (counts <= high)).sum()) / 3000
    )


def test_the_half_life_baseline_finds_the_rate_that_made_the_counts():
    generator = np.random.default_rng(0)
    rates = generator.gamma(0.5, 0.5, (5000, 3)).astype(np.float32)
    counts = generator.negative_binomial(2, 2 / (2 + 7 * (0.05 + 0.6 * rates[:, 1])))
    steps = torch.full((5000,), 7.0)
    fit = HalfLifeBaseline.best(torch.from_numpy(rates), steps, torch.from_numpy(counts).double())
    assert fit.column == 1
    assert (fit.slope, fit.floor, fit.shape) == pytest.approx((0.6, 0.05, 2), rel=0.15)


def test_the_resampled_past_is_a_distribution_around_the_earlier_counts():
    earlier, counts = torch.tensor([[0.0, 0, 2, 5]]).double().expand(200, -1), torch.arange(200.0)
    stated = resampled(earlier, counts.double(), floor=0.25)
    chances = stated.log_likelihood.exp()
    assert float(chances.sum()) == pytest.approx(1)
    assert float(chances[0]) == pytest.approx((2 + 1 / 3) / 5)
    assert float(stated.probability[0]) == pytest.approx(1 - float(chances[0]))
    assert stated.interval[0].tolist() == [0, 5]
