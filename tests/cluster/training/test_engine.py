import copy
from itertools import product

import pytest
import torch
from torch import nn

from cluster.common.settings import ClusterSettings
from cluster.training.engine import Engine
from cluster.training.ranks import Ranks


class Regression(nn.Module):
    def __init__(self, outputs=3, inputs=5):
        super().__init__()
        self.layer = nn.Linear(inputs, outputs)

    def forward(self, rows):
        output = self.layer(rows)
        self.output_dtype = output.dtype
        return {"error": (output.float() - 1).square().sum()}


@pytest.mark.parametrize(
    ("zero_stage", "offload"), [*product(range(4), [False]), *product(range(1, 4), [True])]
)
@pytest.mark.parametrize("optimizer_type", [torch.optim.AdamW, torch.optim.Adagrad])
def test_accumulated_clipped_steps_equal_plain_torch(alone, zero_stage, offload, optimizer_type):
    torch.manual_seed(0)
    # Growing gradients: with steady ones, these optimizers would hide whether they are clipped.
    plain, batches = Regression(), [size * torch.randn(6, 5) for size in (0.1, 1, 10, 3)]
    model = copy.deepcopy(plain)
    settings = ClusterSettings(zero_stage=zero_stage, offload=offload)
    engine = Engine(model, optimizer_type, settings, Ranks(), 2, clip=0.5)
    optimizer = optimizer_type(plain.parameters(), lr=0.05)
    for rows in batches:
        loss = plain(rows)["error"]
        loss.backward()
        nn.utils.clip_grad_norm_(plain.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
        torch.testing.assert_close(engine.step(rows.chunk(2), 0.05)["error"], loss.detach())
    torch.testing.assert_close(engine.weights(), dict(plain.state_dict()))
    engine.close()


@pytest.mark.parametrize("zero_stage", range(1, 4))
def test_zero_takes_an_odd_count_of_parameters(alone, zero_stage):
    model, rows = Regression(outputs=205, inputs=4), torch.randn(4, 4)  # Above MIN_BUCKET_SIZE.
    assert sum(parameter.numel() for parameter in model.parameters()) == 1025
    settings = ClusterSettings(zero_stage=zero_stage)
    engine = Engine(model, torch.optim.Adam, settings, Ranks())
    first, second = (engine.step([rows], 0.01)["error"] for _ in range(2))
    assert second < first
    assert nn.functional.linear is torch._C._nn.linear
    engine.close()


@pytest.mark.parametrize("zero_stage", range(4))
def test_bf16_computes_in_bf16_and_keeps_fp32_weights(alone, zero_stage):
    model, rows = Regression(), torch.randn(4, 5)
    settings = ClusterSettings(precision="bf16", zero_stage=zero_stage)
    engine = Engine(model, torch.optim.Adam, settings, Ranks())
    losses = [engine.step([rows], 0.05)["error"] for _ in range(10)]
    assert model.output_dtype == torch.bfloat16
    assert losses[-1] < losses[0]
    assert {weight.dtype for weight in engine.weights().values()} == {torch.float32}
    engine.close()


@pytest.mark.parametrize("zero_stage", [0, 2, 3])
def test_a_restored_optimizer_takes_the_same_next_step(alone, zero_stage):
    def engine_of(model, zero_stage):
        settings = ClusterSettings(zero_stage=zero_stage)
        return Engine(model, torch.optim.Adam, settings, Ranks())

    torch.manual_seed(0)
    *earlier, last = torch.randn(4, 6, 5)
    original = engine_of(Regression(), zero_stage=0)
    for rows in earlier:
        original.step([rows], 0.05)
    model = Regression()
    model.load_state_dict(original.weights())
    restored = engine_of(model, zero_stage)
    restored.restore_optimizer(original.optimizer_state(), len(earlier), [last])
    for engine in (original, restored):
        engine.step([last], 0.05)
    torch.testing.assert_close(restored.weights(), original.weights())
    torch.testing.assert_close(restored.optimizer_state(), original.optimizer_state())
    original.close()
    restored.close()
