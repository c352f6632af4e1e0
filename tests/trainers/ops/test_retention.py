"""L2 retention and the energy model, against the paper's equations."""

import torch

from trainers.ops import randomness
from trainers.ops.retention import DriftEnergy, EnergyRetention, l2_retention


def test_l2_retention_has_the_value_and_gradient_of_equation_25():
    rows = torch.randn(3, 4, requires_grad=True)
    previous, weights = torch.randn(3, 4), torch.rand(3)
    fast, plain = l2_retention(rows, previous, weights), weights @ (rows - previous).square().sum(1)
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss, rows) for loss in (fast, plain)))


def test_a_langevin_step_follows_equation_7():
    torch.manual_seed(0)
    retention, keys = EnergyRetention(4, langevin_steps=1, step_size=0.04), torch.arange(3)
    rows = torch.randn(3, 4, requires_grad=True)
    (gradient,) = torch.autograd.grad(retention.energy(rows).sum(), rows)
    noise = randomness.normal(randomness.key_of(keys, 0), 4)
    torch.testing.assert_close(retention.sample(rows, keys), rows - 0.02 * gradient + 0.2 * noise)


def test_the_energy_learns_where_the_previous_rows_lie_and_pulls_the_current_ones_there():
    torch.manual_seed(0)
    retention = EnergyRetention(4, langevin_steps=2, step_size=1e-4)
    previous, keys = 0.1 * torch.randn(50, 4), torch.arange(50)
    rows = (previous + 1).requires_grad_()
    optimizer = torch.optim.Adam(retention.parameters(), lr=0.01)
    for _ in range(100):
        optimizer.zero_grad()
        retention(rows, previous, keys, keys >= 0)[1].backward()
        optimizer.step()
    assert retention.energy(previous).max() < 0 < retention.energy(rows).min()
    (gradient,) = torch.autograd.grad(retention(rows, previous, keys, keys >= 0)[0], rows)
    assert ((gradient * (rows - previous)).sum(1) > 0).all()


def test_the_energy_of_a_drift_is_a_tilted_square_and_its_sampler_follows_it():
    torch.manual_seed(0)
    retention, ids = DriftEnergy(4, langevin_steps=1, step_size=0.04, tilt=0.3), torch.arange(3)
    drift, weights = torch.randn(3, 4, requires_grad=True), torch.rand(3)
    learned = retention.energy(drift) - retention.energy(torch.zeros(4))
    energies = drift.square().sum(1) + 0.3 * learned
    fast, plain = retention(drift, weights, ids, ids[0])[0], weights @ energies
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, drift, retain_graph=True) for loss in (fast, plain))
    )
    (gradient,) = torch.autograd.grad(energies.sum(), drift)
    noise = randomness.normal(randomness.key_of(ids, 0), 4)
    torch.testing.assert_close(retention.sample(drift, ids), drift - 0.02 * gradient + 0.2 * noise)


def test_the_tilt_learns_to_oppose_the_drift_that_old_rows_share():
    torch.manual_seed(0)
    retention, ids = DriftEnergy(4, langevin_steps=2, step_size=1e-4, tilt=1), torch.arange(60)
    is_old, shared = ids < 20, torch.tensor([0.5, 0, 0, 0])
    drift = 0.05 * torch.randn(60, 4) + torch.where(is_old[:, None], shared, -shared)
    optimizer = torch.optim.Adam(retention.parameters(), lr=0.01)
    for step in torch.arange(100):
        optimizer.zero_grad()
        retention(drift, is_old.float(), ids, step)[1].backward()
        optimizer.step()
    along, none, against = retention.energy(torch.stack([shared, 0 * shared, -shared]))
    assert against < none < along - 3
