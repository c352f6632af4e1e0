"""Small cases worked out from the paper's equations, and the fast paths against plain ones."""

import math

import pytest
import torch

from data_service.history.counts import Counts
from data_service.history.index import PairCounts
from tests.trainers.diffutkg.model.plain_denoiser import PlainDenoiser, plain_layer
from trainers.diffutkg.model.denoiser import ROWS_AT_ONCE, Denoiser, attend
from trainers.diffutkg.model.diffusion import Schedule
from trainers.diffutkg.model.member import interval_bucket, uncertainty_loss
from trainers.diffutkg.model.refinement import refine
from trainers.diffutkg.settings import DiffusionSettings, DiffuTKGSettings


def schedule(kind, steps, scale):
    return Schedule(DiffusionSettings(schedule=kind, steps=steps, scale=scale))


def test_the_released_schedule_multiplies_one_minus_beta():
    # β = 10 · (0.0001, 0.01005, 0.02)
    expected = [1, 0.999, 0.999 * 0.8995, 0.999 * 0.8995 * 0.8]
    assert schedule("released", 3, 10).signal.tolist() == pytest.approx(expected)


def test_heads_padded_for_a_fused_kernel_attend_as_they_did():
    query, key, value = torch.randn(3, 2, 4, 5, 50, generator=torch.Generator().manual_seed(0))
    present = torch.tensor([[True] * 5, [True] * 2 + [False] * 3])
    weights = (query @ key.mT / 50**0.5).masked_fill(~present[:, None, None], -torch.inf).softmax(3)
    torch.testing.assert_close(attend(query, key, value, present, 8), weights @ value)


def test_equation_3_is_linear_in_the_noise():
    assert schedule("equation_3", 3, 10).signal.tolist() == pytest.approx([1, 0.999, 0.8995, 0.8])


@pytest.mark.parametrize("kind", ["released", "equation_3"])
def test_training_reaches_the_pure_noise_that_inference_starts_from(kind):
    assert schedule(kind, 200, 50).signal[-1] == 0


def test_the_forward_process_mixes_target_and_noise():
    clean, noise = torch.tensor([[2.0], [2.0]]), torch.tensor([[1.0], [1.0]])
    noisy = schedule("equation_3", 3, 18).corrupt(clean, torch.tensor([3, 0]), noise)  # ᾱ₃ = 0.64
    assert noisy.flatten().tolist() == pytest.approx([0.8 * 2 + 0.6 * 1, 2])


@pytest.mark.parametrize(("step", "to"), [(20, 19), (30, 10), (200, 25)])
def test_a_reverse_step_with_the_true_target_has_the_forward_distribution(step, to):
    torch.manual_seed(0)
    chain, clean = schedule("released", 200, 50), torch.full((100_000, 1), 2.0)
    noisy = chain.corrupt(clean, torch.tensor([step]), torch.randn_like(clean))
    back = chain.step_back(noisy, clean, step, to, torch.randn_like(clean))
    assert float(back.mean()) == pytest.approx(2 * float(chain.signal[to]) ** 0.5, abs=0.01)
    assert float(back.var()) == pytest.approx(1 - float(chain.signal[to]), abs=0.01)


def test_the_chain_runs_from_the_last_step_down():
    chain = schedule("released", 200, 50).chain
    assert (chain(1), chain(4), chain(200)) == ([200], [200, 150, 100, 50], [*range(200, 0, -1)])


def test_the_uncertainty_loss_is_the_seen_mean_plus_the_unseen_mean():
    logits = torch.tensor([0.0, math.log(3), -math.log(3), math.log(3)])  # p = 1/2, 3/4, 1/4, 3/4
    seen = torch.tensor([True, True, True, False])
    expected = -math.log(1 / 2 * 3 / 4 * 1 / 4) / 3 - math.log(1 / 4)
    assert float(uncertainty_loss(logits, seen, 0.75).mean()) == pytest.approx(expected)


def test_refinement_raises_seen_answers_by_frequency_and_lowers_the_rest():
    counts = Counts(torch.tensor([1, 3]), None, None, None)
    answers = PairCounts(torch.tensor([0, 0]), torch.tensor([0, 2]), counts)
    refined = refine(torch.ones(2, 3), answers, torch.tensor([0.5, 0.25]), strength=4)
    rare = 1 / (1 + math.e**2)
    assert refined[0].tolist() == pytest.approx([1 + 2 * rare, -1, 1 + 2 * (1 - rare)])
    assert refined[1].tolist() == [0, 0, 0]


def test_every_gap_has_a_bucket():
    gaps = torch.tensor([0, 1, 15, 16, 31, 32, 64, 10**12])
    assert interval_bucket(gaps).tolist() == [0, 1, 15, 16, 19, 20, 24, 63]


@pytest.mark.parametrize("kind", ["encoder", "target_only"])
def test_the_denoiser_equals_torchs_transformer_layers(kind):
    torch.manual_seed(0)
    sizes = {"width": 8, "heads": 2, "feed_forward": 12, "layers": 3, "dropout": 0}
    denoiser = Denoiser(
        DiffuTKGSettings.load("paper", {"model": {**sizes, "denoiser": kind}}).model
    )
    # Several groups of rows, of which the last has no history at all.
    lengths = torch.tensor([5, 0, 2, 0, 0] * ROWS_AT_ONCE)
    tokens = torch.randn(len(lengths), 6, 8, requires_grad=True)
    present = torch.arange(6) <= lengths[:, None]
    given = tokens[:, 0], tokens[:, 1:], present[:, 1:]

    if kind == "encoder":
        plain, _ = PlainDenoiser(denoiser)(*given)
    else:
        plain = tokens[:, 0]
        for layer in denoiser.layers:
            together = torch.cat([plain[:, None], tokens[:, 1:]], dim=1)
            plain = plain_layer(layer)(together, src_key_padding_mask=~present)[:, 0]
    fast, attention = denoiser(*given)

    torch.testing.assert_close(fast, plain)
    assert torch.equal(attention.sum(1) > 0, present[:, 1:])
    direction = torch.randn_like(fast)
    torch.testing.assert_close(*(torch.autograd.grad(y, tokens, direction) for y in (fast, plain)))
